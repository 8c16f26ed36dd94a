//! From a run's rows to its result: the rules of validity, in their order, and then the statistic and the decision.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use lantern_base::durable;
use rusqlite::Connection;

use super::answers::Answers;
use super::criteria;
use super::entry::Marks;
use super::measured::{Counts, Measured};
use super::result::Scoring;
use super::spot::Sources;
use super::{Spec, external};
use crate::headline::{Headline, Statistic};
use crate::period::Period;
use crate::rows::{self, Location, Source};

/// The version of the result's layout, and of the method behind its seeded figures.
const FORMAT: u32 = 2;

#[derive(Debug, Clone, PartialEq)]
pub enum Scored {
    /// There is no headline only when an external scorer gave neither `score` nor `estimate`.
    Valid { summary: String, result: Scoring, headline: Option<Headline> },
    /// `too_few_rows` means that a longer period may help.
    Void { reason: String, result: Scoring, too_few_rows: bool },
}

/// Scores what the program left in `out`, or runs `sql` on `database` and saves its rows there.
/// A copy of the baseline is kept there too. An error is a failed run.
pub fn score(
    spec: &Spec,
    home: &Path,
    out: &Path,
    database: Option<&Connection>,
    period: Period,
) -> anyhow::Result<Scored> {
    let has_rows = ["rows.csv", "rows.jsonl"].iter().any(|name| out.join(name).exists());
    let wants_file = spec.sql.is_none() && (has_rows || spec.statistic != Statistic::External);
    let file = wants_file.then(|| rows::written_in(out)).transpose()?;
    let run = match &spec.sql {
        Some(text) => Some(Source::Query { connection: database.context("`sql` needs a snapshot")?, text, period }),
        None => file.as_deref().map(Source::File),
    };
    score_any(spec, home, out, run, Marks::Columns)
}

/// The same for rows from anywhere, whatever the spec's `run` and `sql` say.
pub fn score_source(
    spec: &Spec,
    home: &Path,
    out: &Path,
    source: Source<'_>,
    marks: Marks<'_>,
) -> anyhow::Result<Scored> {
    let is_labelled = matches!(marks, Marks::Labels(_));
    ensure!(!is_labelled || spec.metrics.len() < 2, "labels give one metric, and `metrics` names several");
    score_any(spec, home, out, Some(source), marks)
}

/// Only an external scorer may have no rows.
fn score_any(
    spec: &Spec,
    home: &Path,
    out: &Path,
    run: Option<Source<'_>>,
    marks: Marks<'_>,
) -> anyhow::Result<Scored> {
    // An external scorer reads its own baseline, in whatever form.
    let baseline = match &spec.baseline {
        Some(path) if spec.statistic != Statistic::External => Some(path.locate(home)?),
        _ => None,
    };
    let mut answers = Answers::new(spec, Sources { baseline: baseline.as_deref().map(Source::File), run });
    answers.read_baseline()?;
    if let Some(baseline) = &baseline {
        keep_copy(baseline, out)?;
    }
    if let Err(error) = answers.read_run(marks, out)
        && !stopped_mid_row(spec, answers.run.rows, &error)
    {
        return Err(error);
    }
    let counts = match run {
        Some(_) => Counts { rows: Some(answers.run.rows), unscorable: Some(answers.unscorable()) },
        None => external::counts(spec, out)?,
    };
    let mut result = Scoring {
        rows: counts.rows,
        unscorable: counts.unscorable,
        baseline_rows: answers.baseline.rows,
        ..unscored(spec)
    };
    if let Some((reason, too_few_rows)) = miscount(spec, counts.rows) {
        return Ok(Scored::Void { reason, result, too_few_rows });
    }
    if let Some(reason) = flaw(spec, counts, &mut answers) {
        return Ok(Scored::Void { reason, result, too_few_rows: false });
    }
    let Some(measured) = answers.measure(out)? else {
        let reason =
            "no data: too many answers are unscorable or do not apply to compute anything from the rest".to_owned();
        return Ok(Scored::Void { reason, result, too_few_rows: false });
    };
    let headline = Some(measured.headline).filter(|headline| headline.plotted().is_some());
    let summary = conclude(spec, counts, measured, &mut result)?;
    Ok(Scored::Valid { summary, result, headline })
}

/// A result that has no figures yet.
pub(super) fn unscored(spec: &Spec) -> Scoring {
    Scoring { statistic: spec.statistic, format: FORMAT, ..Scoring::default() }
}

/// The baseline may be edited and frozen again, and the result must still be open to recomputing. Gives the copy's name.
pub(super) fn keep_copy(baseline: &Path, out: &Path) -> anyhow::Result<PathBuf> {
    let name = Path::new("frozen-baseline").with_extension(baseline.extension().unwrap_or_default());
    durable::write_with(&out.join(&name), durable::PRIVATE, |file| {
        Ok(std::io::copy(&mut File::open(baseline)?, file)?)
    })?;
    Ok(name)
}

/// Whether the fault is only that the file breaks off inside a row, well short of `expect_rows`.
pub fn stopped_mid_row(spec: &Spec, whole_rows: u64, error: &anyhow::Error) -> bool {
    let Some(Location { file: Some(file), line }) = error.downcast_ref() else { return false };
    let is_unfinished = || -> std::io::Result<bool> {
        let mut lines = BufReader::new(File::open(file)?);
        (1..*line).try_for_each(|_| lines.skip_until(b'\n').map(drop))?;
        let mut rest = lines.bytes().peekable();
        Ok(rest.peek().is_some() && rest.all(|byte| byte.is_ok_and(|byte| byte != b'\n' && byte != b'\r')))
    };
    whole_rows > 0 && spec.expect_rows.is_some_and(|rows| whole_rows + 1 < rows) && is_unfinished().unwrap_or(false)
}

/// Why the number of rows is wrong, and whether that is for want of time. This comes before every other rule, because
/// missing rows also leave families in one phase and groups empty, and those would be the wrong thing to report.
pub fn miscount(spec: &Spec, rows: Option<u64>) -> Option<(String, bool)> {
    let rows = rows?;
    let counted = lantern_base::text::counted(rows, "row");
    match (spec.min_rows, spec.expect_rows) {
        (Some(least), _) if rows < least => Some((format!("too few rows: {counted}, and min_rows is {least}"), true)),
        (_, Some(expected)) if rows != expected => Some((format!("{counted}, and expect_rows is {expected}"), false)),
        _ if rows == 0 => Some(("no data: there are 0 rows".to_owned(), true)),
        _ => None,
    }
}

fn flaw(spec: &Spec, counts: Counts, answers: &mut Answers<'_>) -> Option<String> {
    answers.flaw().or_else(|| answers.unpaired()).or_else(|| {
        let count = counts.unscorable.filter(|count| *count > spec.max_unscorable)?;
        Some(format!("the scorer counts {count} unscorable answers, and max_unscorable is {}", spec.max_unscorable))
    })
}

/// Decides, fills in the result, and returns its summary.
fn conclude(spec: &Spec, counts: Counts, measured: Measured, result: &mut Scoring) -> anyhow::Result<String> {
    let Measured { headline, mut summary, mut figures, details, notes } = measured;
    let Headline { estimate, low, high, score, .. } = headline;
    *result = Scoring { estimate, low, high, score, ..std::mem::take(result) };
    for (name, value) in [("estimate", estimate), ("low", low), ("high", high), ("score", score)] {
        // A criterion on a figure that the scorer never wrote is a fault, and must not pass for inconclusive.
        if spec.statistic != Statistic::External {
            figures.insert(name.to_owned(), value);
        }
    }
    for (name, count) in [("rows", counts.rows), ("unscorable", counts.unscorable)] {
        if let Some(count) = count {
            figures.entry(name.to_owned()).or_insert(Some(count as f64));
        }
    }
    let (decision, outcomes) = criteria::decide(spec, &figures)?;
    if let Some(count @ 1..) = counts.unscorable {
        summary += &format!("; {count} unscorable, counted apart");
    }
    if let Some(decision) = decision {
        summary += &format!("; decision: {}", decision.as_str());
    }
    for note in &notes {
        summary += &format!("; {note}");
    }
    result.decision = decision;
    result.details = Some(details);
    result.criteria = Some(outcomes);
    result.notes = Some(notes);
    Ok(summary)
}
