//! A report's sentences and tables as plain text, so that its three forms say the same.

use jiff::Timestamp;
use lantern_base::span::Span;
use lantern_base::text::{counted, excerpt};
use serde_json::Value;

use super::Report;
use super::figures::{Agreement, Counts, Family, Rate};
use super::sections::Section;
use crate::judged::Rated;
use crate::markdown::one_line;

const FAMILIES_IN_THE_FINDING: usize = 3;
const WHY_CHARS: usize = 500;
/// With more different severities than this, numbers are summed up and not listed.
const LISTED_SEVERITIES: usize = 5;

pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// For each column, whether it holds only numbers.
    pub numeric: Vec<bool>,
    /// What was left out, and where it is.
    pub note: Option<String>,
}

/// Two significant digits, and more where it would otherwise read as 100.
pub fn percent(fraction: f64) -> String {
    let value = fraction * 100.0;
    let decimals = match value {
        ..=0.0 | 100.0.. => 0.0,
        99.5.. => -(100.0 - value).log10().floor(),
        _ => 1.0 - value.log10().floor(),
    };
    let text = format!("{value:.*}", decimals.clamp(0.0, 9.0) as usize);
    format!("{}%", if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

/// Such as `6 repeats in 799 chances`.
pub fn count(rate: &Rate) -> String {
    match rate.chances {
        0 => "no data".to_owned(),
        chances => format!("{} in {}", counted(rate.repeats, "repeat"), counted(chances, "chance")),
    }
}

pub fn interval(rate: &Rate) -> Option<String> {
    Some(format!("{} to {}", percent(rate.low?), percent(rate.high?)))
}

/// Such as `0.75% (6 of 799; 0.34% to 1.6%)`.
pub fn in_full(rate: Option<Rate>) -> String {
    let full = |rate: Rate| {
        Some(format!("{} ({} of {}; {})", percent(rate.rate?), rate.repeats, rate.chances, interval(&rate)?))
    };
    rate.and_then(full).unwrap_or_else(|| "no data".to_owned())
}

/// The headline, the families behind it, and whether the audit is incomplete.
pub fn finding(report: &Report) -> String {
    let (headline, families) = headline(report);
    let families = families.map(|families| format!(" ({families})")).unwrap_or_default();
    let is_incomplete = report.audit.as_ref().is_some_and(|audit| audit.incomplete.is_some());
    format!("{headline}{families}{}", if is_incomplete { "; audit incomplete" } else { "" })
}

/// The total, and the families with the most repeats if there are any.
pub fn headline(report: &Report) -> (String, Option<String>) {
    let total = |of: fn(&Family) -> u64| report.families.iter().map(of).sum::<u64>();
    let all = Rate::of(total(|family| family.now.repeats), total(|family| family.now.chances));
    let mut repeating: Vec<&Family> = report.families.iter().filter(|family| family.now.repeats > 0).collect();
    repeating.sort_by_key(|family| std::cmp::Reverse(family.now.repeats));
    let named = repeating.iter().take(FAMILIES_IN_THE_FINDING).map(|family| {
        let name = excerpt(&one_line(&family.family), 40);
        let weak = if family.weak { ", weak" } else { "" };
        format!("{name}: {} of {}{weak}", family.now.repeats, family.now.chances)
    });
    let more = repeating.len().checked_sub(FAMILIES_IN_THE_FINDING).filter(|more| *more > 0);
    let named: Vec<String> = named.chain(more.map(|more| format!("and {more} more"))).collect();
    match (all.chances, all.repeats) {
        (0, _) => ("no data, since no family had a chance".to_owned(), None),
        (chances, 0) => (format!("no repeats in {}", counted(chances, "chance")), None),
        _ => (count(&all), Some(named.join("; "))),
    }
}

/// What the reader must know before trusting the figures.
pub fn warnings(report: &Report) -> Vec<String> {
    let audit = report.audit.as_ref().and_then(|audit| {
        let cause = audit.incomplete.as_ref()?;
        let asked = counted(audit.asked, "row");
        Some(format!("Audit incomplete: {} of {asked} judged. Cause: {cause}", audit.judged))
    });
    let previous = report.previous_fault.iter().map(|fault| format!("Last period's rows cannot be read: {fault}"));
    audit.into_iter().chain(previous).map(|warning| one_line(&warning)).collect()
}

fn time(report: &Report, time: Timestamp) -> String {
    time.to_zoned_datetime(report.job_zone.clone()).strftime("%Y-%m-%d %H:%M %Z").to_string()
}

pub fn period(report: &Report) -> String {
    format!("{} to {}", time(report, report.period.since), time(report, report.period.until))
}

/// Where and when the report looked, and who judged it.
pub fn sources(report: &Report) -> Vec<(&'static str, String)> {
    let snapshots = report.snapshots.iter();
    let snapshots = snapshots
        .map(|source| ("Snapshot", format!("{}, taken {}", one_line(&source.store), time(report, source.taken_at))));
    let audit = report.audit.iter().map(|audit| {
        let cost = audit.cost_usd.filter(|usd| *usd > 0.0).map(|usd| format!(", for ${usd:.4}")).unwrap_or_default();
        let asked = counted(audit.asked, "sampled row");
        let judge =
            one_line(&audit.judge.as_ref().map_or(audit.model.clone(), |name| format!("{name} ({})", audit.model)));
        let basis = if audit.saw_only_why { ". It saw only the recorded `why`, so it is not independent" } else { "" };
        let mut words = format!("{} of {asked} model-labelled by {judge}{cost}", audit.judged);
        if let Some(disputes) = audit.rated.as_ref().and_then(Rated::disputes) {
            words += &format!("; {disputes}");
        }
        if let Some(reviewed @ 1..) = audit.rated.as_ref().map(|rated| rated.reviewed) {
            words += &format!("; the operator decided {}", counted(reviewed, "dispute"));
        }
        ("Audit", words + basis)
    });
    snapshots.chain(audit).collect()
}

/// `up` or `down`, only where the two periods' intervals do not overlap.
fn clear_change(family: &Family) -> Option<&'static str> {
    let now = family.now;
    let before = family.previous?;
    (now.low? > before.high?).then_some("up").or((now.high? < before.low?).then_some("down"))
}

/// `None` if there were no chances.
pub fn rate(rate: &Rate) -> Option<String> {
    Some(format!("{} (95% interval {})", percent(rate.rate?), interval(rate)?))
}

/// All that there is to say about a family beside its rate.
pub fn details(family: &Family) -> Vec<(&'static str, String)> {
    let change = clear_change(family).map(|way| format!(", so clearly {way} now")).unwrap_or_default();
    let previous = (family.previous.is_some() || family.now.chances > 0).then(|| in_full(family.previous) + &change);
    let repeats = counted(family.now.repeats, "repeat");
    let severity = match family.severity_spread {
        Some(spread) if family.severity.len() > LISTED_SEVERITIES => {
            Some(format!("median {}, from {} to {} (of {repeats})", spread.median, spread.least, spread.most))
        }
        _ => listed(&family.severity, &repeats),
    };
    let span = |seconds: f64| Span::roughly((seconds * 1000.0) as i64);
    let between = family.seconds_between_repeats.map(|gaps| match family.now.repeats {
        2 => span(gaps.median).to_string(),
        _ => format!("median {}, from {} to {}", span(gaps.median), span(gaps.least), span(gaps.most)),
    });
    let cases = counted(family.cases(), "case");
    let apart = (family.cases() > family.now.chances)
        .then(|| format!("{} unscorable, {} pending (of {cases})", family.unscorable, family.pending));
    let has_reviewed = family.sample.iter().any(|case| case.is_reviewed);
    let details = [
        ("Last period", previous),
        ("Severity", severity),
        ("Between repeats", between),
        ("Not counted", apart),
        ("Verifier", listed(&family.verifier, &cases)),
        (if has_reviewed { "The models and the operator" } else { "The model" }, family.audit.map(agreement)),
    ];
    details.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
}

fn listed(counts: &Counts, out_of: &str) -> Option<String> {
    let parts: Vec<String> = counts.iter().map(|(word, count)| format!("{} ×{count}", one_line(word))).collect();
    (!parts.is_empty()).then(|| format!("{} (of {out_of})", parts.join(", ")))
}

fn agreement(Agreement { repeats, clean }: Agreement) -> String {
    let judged = [(repeats, "repeat"), (clean, "clean row")].into_iter().filter(|(compared, _)| compared.judged > 0);
    let judged = judged.map(|(compared, noun)| format!("{} of {}", compared.agreed, counted(compared.judged, noun)));
    let sampled = repeats.sampled + clean.sampled;
    let missed = Some(sampled - repeats.judged - clean.judged).filter(|missed| *missed > 0);
    let agreed =
        judged.reduce(|repeats, clean| format!("{repeats} and {clean}")).map(|both| format!("agreed on {both}"));
    let missed = missed.map(|missed| format!("did not judge {missed} of {}", counted(sampled, "sampled row")));
    agreed.into_iter().chain(missed).collect::<Vec<_>>().join("; ")
}

/// The latest repeats, and any other row that the model disputes.
pub fn cases(report: &Report, family: &Family) -> Option<Table> {
    let is_listed = |ordinal| family.latest_repeats.iter().any(|case| case.ordinal == ordinal);
    let disputed = (family.sample.iter().filter(|case| !is_listed(case.ordinal)))
        .filter(|case| case.label.as_deref().is_some_and(|label| label != case.outcome.as_str()));
    let rows = family.latest_repeats.iter().chain(disputed).map(|case| {
        let judged = family.sample.iter().find(|judged| judged.ordinal == case.ordinal);
        let label = |is_reviewed| {
            judged.filter(|judged| judged.is_reviewed == is_reviewed).and_then(|j| j.label.as_deref()).unwrap_or("")
        };
        let cells = [
            &case.id,
            &time(report, case.at),
            case.outcome.as_str(),
            label(false),
            label(true),
            &case.severity,
            &case.why,
        ];
        cells.map(|cell| one_line(&excerpt(cell, WHY_CHARS)))
    });
    let rows: Vec<_> = rows.collect();
    let names = ["Id", "At", "Recorded", "Model's label", "Operator's label", "Severity", "Why"];
    let used: Vec<usize> = (0..names.len()).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
    let listed = family.latest_repeats.len();
    let repeats = family.now.repeats;
    (!rows.is_empty()).then(|| Table {
        columns: used.iter().map(|column| names[*column].to_owned()).collect(),
        rows: rows.iter().map(|row| used.iter().map(|column| row[*column].clone()).collect()).collect(),
        numeric: vec![false; used.len()],
        note: (repeats > listed as u64)
            .then(|| format!("The latest {listed} of {repeats} repeats. All are in chances.csv.")),
    })
}

pub fn section(section: &Section, most_rows: usize) -> Table {
    let text = |cell: &Value| match cell {
        Value::String(text) => one_line(text),
        Value::Null => "–".to_owned(),
        // Hides the last digits of a sum or a share, which are noise.
        Value::Number(number) if number.is_f64() => {
            let rounded = number.as_f64().and_then(|real| format!("{real:.11e}").parse::<f64>().ok());
            rounded.map_or_else(|| number.to_string(), |real| Value::from(real).to_string())
        }
        other => other.to_string(),
    };
    let rows: Vec<Vec<String>> =
        section.shown.iter().take(most_rows).map(|row| row.iter().map(text).collect()).collect();
    let note = match (rows.len(), section.total_rows) {
        (_, 0) => Some("No rows in these snapshots.".to_owned()),
        (shown, total) => {
            (shown < total).then(|| format!("The first {shown} of {total} rows. All are in {}.", section.file_name))
        }
    };
    let numeric = (0..section.columns.len()).map(|column| section.shown.iter().all(|row| !row[column].is_string()));
    Table {
        columns: section.columns.iter().map(|name| one_line(name)).collect(),
        rows,
        numeric: numeric.collect(),
        note,
    }
}
