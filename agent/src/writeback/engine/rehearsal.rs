//! Replaying a write-back on a copy, and proving from the copy itself that it keeps to its columns and settles.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use lantern_host::run_folder::OUTPUT_BYTES;
use lantern_jobs::kinds::writeback::Proof;
use lantern_jobs::sql::{explain, quote};
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::guard::{Reach, belongs_to};
use super::locks::Patience;
use super::session::Access;
use super::shape::qualified;
use super::table::Table;
use super::target::{Store, Target};
use super::watch::Watch;
use super::{Job, Report, bases, transaction};

const PAGES_PER_STEP: i32 = 1024;
/// Among the run's files.
pub const COPY_NAME: &str = "rehearsal.db";
/// With room for the run's other files.
const LARGEST_KEPT_BYTES: u64 = OUTPUT_BYTES - (24 << 20);

pub fn rehearse(job: &Job<'_>) -> anyhow::Result<Report> {
    if job.spec.keep_copy {
        ensure_can_be_kept(&job.target.store.path)?;
    }
    let folder = tempfile::tempdir_in(job.scratch).context("cannot make a folder for the rehearsal")?;
    let scratch = &folder.path().canonicalize()?;
    let before = copy(&job.target.store, &scratch.join("before.db"), job.watch)?;
    let store = Store { path: scratch.join("after.db"), ..before.clone() };
    std::fs::copy(&before.path, &store.path).with_context(|| job.target.store.cannot("copy"))?;
    // The attached stores are copied too, or the second pass would see whatever was added since the first.
    let attached = job.target.attached.iter().enumerate();
    let attached = attached.map(|(number, other)| copy(other, &scratch.join(format!("{number}.db")), job.watch));
    let target = Target { store, attached: attached.collect::<anyhow::Result<_>>()?, ..job.target.clone() };

    if let Some(outcome) = &job.spec.outcome {
        let [live, copied] = [job.bases, scratch].map(|folder| bases::path(folder, &target.store.name, outcome));
        if live.exists() {
            std::fs::copy(live, copied).context("cannot copy what the labels rest on")?;
        }
    }

    let proved = prove(&Job { target: &target, scratch, bases: scratch, ..*job }, &before);
    // That of a rehearsal which failed is the more worth a look.
    if job.spec.keep_copy && job.watch.check().is_ok() {
        ensure_can_be_kept(&target.store.path)?;
        std::fs::rename(&target.store.path, job.out.join(COPY_NAME)).context("cannot keep the rehearsal's copy")?;
    }
    proved
}

fn ensure_can_be_kept(database: &Path) -> anyhow::Result<()> {
    ensure!(
        database.metadata()?.len() <= LARGEST_KEPT_BYTES,
        "the store is over {} MiB, too large for a run's file; rehearse without keeping the copy",
        LARGEST_KEPT_BYTES >> 20
    );
    Ok(())
}

/// Runs the job twice on its stores, which are copies. `before` is another of the one that it writes.
fn prove(job: &Job<'_>, before: &Store) -> anyhow::Result<Report> {
    let record = job.scratch.join("undo.jsonl");
    let (mut report, reach) = transaction::pass(job, &record, &mut |_| Ok(()))?;
    let before = open_to_compare(before, job.watch)?;
    let after = open_to_compare(&job.target.store, job.watch)?;
    let mut proof = compare(&before, &after, &reach).context("the rehearsal failed")?;
    drop(after);
    let counted = report.changes.changed;
    let found = proof.rows_differing;
    ensure!(
        counted == found || reach.by_trigger,
        "the rehearsal failed: {counted} rows were recorded for the undo, but {found} differ"
    );

    let (again, _) = transaction::pass(&Job { out: job.scratch, ..*job }, &record, &mut |_| Ok(()))
        .context("the rehearsal failed on its second pass")?;
    proof.second_pass_changed = again.changes.changed;
    if proof.second_pass_changed > 0 {
        let example = again.changes.examples.first().cloned().unwrap_or_default();
        bail!(
            "the rehearsal failed: a second pass changed {} rows again, such as {}; \
             write the SQL so that repeating it changes nothing",
            proof.second_pass_changed,
            lantern_base::text::excerpt(&example.to_string(), 400)
        );
    }
    report.proof = Some(proof);
    Ok(report)
}

fn open_to_compare(store: &Store, watch: &Watch) -> anyhow::Result<Connection> {
    let connection = store.connect(Access::Read, watch, &Patience::default())?;
    // Tables are only read from end to end, in their stored order. For that, any collation will do in place of the
    // application's own.
    connection.collation_needed(|connection, name| connection.create_collation(name, str::cmp))?;
    Ok(connection)
}

fn copy(store: &Store, path: &Path, watch: &Watch) -> anyhow::Result<Store> {
    let source = store.connect(Access::Read, watch, &Patience::default())?;
    let copy = || {
        let mut copy = Connection::open(path)?;
        copy.execute_batch("PRAGMA synchronous = OFF")?;
        // Outside one read transaction, each write by the application would start the backup over.
        source.execute_batch("BEGIN").map_err(explain)?;
        source.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(())).map_err(explain)?;
        let backup = Backup::new(&source, &mut copy)?;
        while backup.step(PAGES_PER_STEP).map_err(explain)? != StepResult::Done {
            watch.poll()?;
        }
        drop(backup);
        anyhow::Ok(copy.pragma_update(None, "journal_mode", "DELETE")?)
    };
    copy().with_context(|| store.cannot("copy"))?;
    Ok(Store { path: path.to_owned(), ..store.clone() })
}

/// Fails if anything differs but the columns within `reach`.
pub(super) fn compare(before: &Connection, after: &Connection, reach: &Reach) -> anyhow::Result<Proof> {
    let mut proof = Proof::default();
    let schema = ["type", "name", "sql"].map(|column| (column.to_owned(), false));
    compare_rows([before, after], "sqlite_schema", &["name".into()], &schema, &mut Proof::default())?;
    let names = |condition: &str| -> rusqlite::Result<Vec<String>> {
        let mut query =
            before.prepare(&format!("SELECT name FROM sqlite_schema WHERE type = 'table' AND {condition}"))?;
        query.query_map([], |row| row.get(0))?.collect()
    };
    let mut written_indexes = names("rootpage = 0")?;
    written_indexes.retain(|index| reach.tables().contains(index));
    for name in names("rootpage > 0")? {
        let counts_inserts = name == "sqlite_sequence" && !reach.rewrites.is_empty();
        if reach.rewrites.contains(&name)
            || counts_inserts
            || written_indexes.iter().any(|index| belongs_to(&name, index))
        {
            proof.left_to_triggers.push(name);
            continue;
        }
        let table = Table::read(before, &name)?;
        let mut columns = Vec::new();
        for column in table.plain_columns().map(|column| column.name.clone()) {
            match reach.updates.get(&name).and_then(|updates| updates.get(&column)) {
                Some(update) if !update.writable => proof.left_to_triggers.push(format!("{name}.{column}")),
                writable => columns.push((column, writable.is_some())),
            }
        }
        columns.extend(table.locator.iter().map(|column| (column.clone(), false)));
        compare_rows([before, after], &name, &table.locator, &columns, &mut proof)?;
    }
    Ok(proof)
}

/// Each of `columns` comes with whether it may differ.
fn compare_rows(
    [before, after]: [&Connection; 2],
    table: &str,
    order: &[String],
    columns: &[(String, bool)],
    proof: &mut Proof,
) -> anyhow::Result<()> {
    let names: Vec<String> = columns.iter().map(|(name, _)| name.clone()).collect();
    let selected = qualified("t", &names).join(", ");
    let order = qualified("t", order).join(", ");
    let query = format!("SELECT {selected} FROM {} t ORDER BY {order}", quote(table));
    let mut before = before.prepare(&query).map_err(explain)?;
    let mut after = after.prepare(&query).map_err(explain)?;
    let mut before = before.raw_query();
    let mut after = after.raw_query();
    proof.tables_compared += 1;
    loop {
        let (old, new) = match (before.next().map_err(explain)?, after.next().map_err(explain)?) {
            (Some(old), Some(new)) => (old, new),
            (None, None) => return Ok(()),
            _ => bail!("the number of rows in {table} changed"),
        };
        let mut differs = false;
        for (at, (column, may_differ)) in columns.iter().enumerate() {
            if old.get_ref_unwrap(at) != new.get_ref_unwrap(at) {
                ensure!(*may_differ, "{table}.{column} changed, which the job may not write");
                differs = true;
            }
        }
        proof.rows_compared += 1;
        proof.rows_differing += u64::from(differs);
    }
}
