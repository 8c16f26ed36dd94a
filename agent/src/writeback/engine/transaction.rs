//! One pass of a write-back: label, lock, write, record, commit.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use lantern_jobs::sql;

use super::commit::{Journal, commit, repeat_if_blocked};
use super::guard::Reach;
use super::input::{matches, misfits::Misfits};
use super::plan::Plan;
use super::record::Writer;
use super::session::Session;
use super::survey::{Survey, statement_name};
use super::{Job, Report, capture, undo};

const MOST_SURVEYS: u32 = 5;

/// What is known once the write lock is held, or once it is clear that there is nothing to write.
struct Prepared {
    survey: Survey,
    plan: Option<Plan>,
    unmatched_input: Option<u64>,
    locked_at: Option<Instant>,
}

pub fn pass(job: &Job<'_>, record: &Path, journal: Journal<'_>) -> anyhow::Result<(Report, Reach)> {
    repeat_if_blocked(job.target, job.watch, journal, |session, journal| {
        let Prepared { survey, mut plan, unmatched_input, locked_at } = prepare(session, job)?;
        let mut report = Report { unmatched_input, ..Report::default() };
        match locked_at {
            Some(locked_at) => {
                write(session, job, &survey, plan.as_mut(), record, journal, &mut report)?;
                report.lock_ms = locked_at.elapsed().as_micros() as f64 / 1000.0;
            }
            None => report.changes.tables = survey.tables.iter().map(|table| (table.shape.table.clone(), 0)).collect(),
        }
        report.tally = plan.map(Plan::conclude);
        Ok((report, survey.reach))
    })
}

fn write(
    session: &Session,
    job: &Job<'_>,
    survey: &Survey,
    plan: Option<&mut Plan>,
    record_path: &Path,
    journal: Journal<'_>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let safeguards = &survey.safeguards;
    let shapes = survey.tables.iter().map(|table| table.shape.clone()).collect();
    let unenforced = safeguards.foreign_keys.unenforced.clone();
    let mut record = Writer::create(session, job.scratch.join("record.jsonl"), shapes, unenforced)?;
    let counts = safeguards.arm(session)?;
    let watched = || survey.tables.iter().enumerate().skip(usize::from(survey.labels_alone));
    for (number, table) in watched() {
        capture::watch(session, number, table)?;
    }

    if let Some(plan) = plan {
        plan.write(session, survey.labels_alone.then_some(&mut record))?;
    }
    for (index, text) in job.spec.sql.iter().enumerate() {
        session.guard.enforce(|| execute(session, text, job)).with_context(|| statement_name(index, text))?;
    }

    safeguards.verify_no_row_was_replaced(session, &counts)?;
    safeguards.foreign_keys.verify(session, job.target)?;
    let mut misfits = Misfits::of(job);
    for (number, written) in watched() {
        capture::collect(session, number, &written.shape, |entry| {
            misfits.refuse(&written.table, &written.shape, entry)?;
            record.add(entry)
        })?;
    }
    report.changes = record.changes();
    check_limit(job, report.changes.changed)?;
    if report.changes.changed == 0 {
        return session.execute("ROLLBACK");
    }
    record.finish(session)?;
    if safeguards.is_intricate {
        undo::try_out(session, job.target, &survey.reach, &record.draft)?;
    }
    job.watch.check()?;
    record.keep(record_path)?;
    commit(session, job.watch, &report.changes, journal)
}

/// Does all that needs no lock, and then takes the lock, unless there is nothing to write.
///
/// If someone committed meanwhile, the labels may be stale, so it lets go and labels once more. It does not
/// keep on, or label under the lock, since either would let a busy application and lantern starve each other.
/// The second labels are those of one committed state, and a row whose label has moved since is left alone.
fn prepare(session: &Session, job: &Job<'_>) -> anyhow::Result<Prepared> {
    for round in 0..MOST_SURVEYS {
        let data = session.version("data_version")?;
        let schema = session.version("schema_version")?;
        // Preparing a statement does not notice a new schema. Running one does.
        session.execute("SELECT 1 FROM main.sqlite_schema WHERE 0")?;
        let survey = Survey::take(session, job)?;
        let unmatched_input = matches::count_unmatched(session, job)?;
        let plan = match (&job.spec.outcome, &survey.signals, survey.tables.first()) {
            (Some(outcome), Some(signals), Some(table)) => {
                Some(Plan::make(session, job, outcome, signals, &table.shape)?)
            }
            _ => None,
        };
        let planned = plan.as_ref().map_or(0, |plan| plan.rows);
        if job.spec.sql.is_empty() {
            check_limit(job, planned)?;
            if planned == 0 {
                return Ok(Prepared { survey, plan, unmatched_input, locked_at: None });
            }
        }
        session.begin_writing()?;
        let locked_at = Some(Instant::now());
        let stale = round == 0 && plan.is_some() && session.version("data_version")? != data;
        if !stale && session.version("schema_version")? == schema {
            return Ok(Prepared { survey, plan, unmatched_input, locked_at });
        }
        session.execute("ROLLBACK")?;
    }
    bail!("the schema of the store {} keeps changing, so nothing was written; run the job again", job.target.store.name)
}

fn execute(session: &Session, text: &str, job: &Job<'_>) -> anyhow::Result<()> {
    let mut statement = sql::prepare(&session.connection, text, job.period)?;
    let mut rows = statement.raw_query();
    while rows.next().map_err(sql::explain)?.is_some() {}
    Ok(())
}

fn check_limit(job: &Job<'_>, rows: u64) -> anyhow::Result<()> {
    let most = job.spec.max_changes.unwrap_or(u64::MAX);
    ensure!(
        rows <= most,
        "it would change {rows} rows and `max_changes` is {most}, so nothing was written; check the job, or raise the limit"
    );
    Ok(())
}
