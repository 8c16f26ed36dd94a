//! One pass of a write-back: label, lock, write, record, commit.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use lantern_jobs::sql;

use super::guard::Reach;
use super::plan::Plan;
use super::record::{Changes, Writer};
use super::session::{Access, Session};
use super::survey::{Survey, statement_name};
use super::{Job, Report, capture};

const MOST_SURVEYS: u32 = 5;

/// Called once the undo record is on disk, before the commit. An error rolls everything back.
pub type Recorded<'a> = &'a mut dyn FnMut(&Changes) -> anyhow::Result<()>;

pub fn pass(job: &Job<'_>, record_path: &Path, recorded: Recorded<'_>) -> anyhow::Result<(Report, Reach)> {
    let session = Session::open(job.target, Access::Write, job.watch)?;
    let (survey, plan, locked_at) = prepare(&session, job)?;
    let shapes = survey.tables.iter().map(|table| table.shape.clone()).collect();
    let mut record = Writer::create(job.scratch.join("record.jsonl"), shapes)?;
    let Some(locked_at) = locked_at else {
        let report =
            Report { changes: record.changes(), tally: plan.map(|plan| plan.tally), lock_ms: 0.0, proof: None };
        return Ok((report, survey.reach));
    };

    let watched = || survey.tables.iter().enumerate().skip(usize::from(survey.labels_alone));
    capture::forbid_deletes(&session, &survey.tables, survey.reach.by_trigger)?;
    watched().try_for_each(|(number, table)| capture::watch(&session, number, table))?;
    let tally = plan.map(|plan| plan.write(&session, survey.labels_alone.then_some(&mut record))).transpose()?;
    for (index, text) in job.spec.sql.iter().enumerate() {
        session.guard.enforce(|| execute(&session, text, job)).with_context(|| statement_name(index, text))?;
    }
    watched().try_for_each(|(number, table)| capture::collect(&session, number, &table.shape, &mut record))?;

    let changes = record.changes();
    check_limit(job, changes.changed)?;
    if changes.changed == 0 {
        session.execute("ROLLBACK")?;
    } else {
        job.watch.check()?;
        record.keep(record_path)?;
        recorded(&changes)?;
        job.watch.check()?;
        session.execute("COMMIT").context("cannot commit")?;
    }
    let lock_ms = locked_at.elapsed().as_micros() as f64 / 1000.0;
    Ok((Report { changes, tally, lock_ms, proof: None }, survey.reach))
}

/// Does all that needs no lock, and then takes the lock, unless there is nothing to write.
///
/// If someone committed meanwhile, the labels may be stale, so it lets go and labels once more. It does not
/// keep on, or label under the lock, since either would let a busy application and lantern starve each other.
/// The second labels are those of one committed state, and a row whose label has moved since is left alone.
fn prepare(session: &Session, job: &Job<'_>) -> anyhow::Result<(Survey, Option<Plan>, Option<Instant>)> {
    for round in 0..MOST_SURVEYS {
        let (data, schema) = (session.version("data_version")?, session.version("schema_version")?);
        // Preparing a statement does not notice a new schema. Running one does.
        session.execute("SELECT 1 FROM main.sqlite_schema WHERE 0")?;
        let survey = Survey::take(session, job)?;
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
                return Ok((survey, plan, None));
            }
        }
        session.execute("BEGIN IMMEDIATE")?;
        let locked_at = Instant::now();
        let stale = round == 0 && plan.is_some() && session.version("data_version")? != data;
        if !stale && session.version("schema_version")? == schema {
            return Ok((survey, plan, Some(locked_at)));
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
