//! Putting back the values in an undo record, under the same guard as the write-back that made it.

mod aftermath;
mod left_alone;
mod locate;
mod migrations;
mod restore;
mod rows;
mod unique;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, bail};
use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::explain;
use serde::{Deserialize, Serialize};

use super::commit::{Journal, commit, repeat_if_blocked};
use super::foreign_keys::{self, Baseline};
use super::guard::Reach;
use super::record::{Entry, Reader, Writer};
use super::safeguards::Safeguards;
use super::session::{Session, explain_failure};
use super::shape::Shape;
use super::target::Target;
use super::watch::Watch;
pub use aftermath::{Commit, was_committed};
use left_alone::LeftAlone;
use locate::{Fate, Locator};
use rows::{Refused, Restorer};

#[derive(Clone, Copy)]
pub struct Undo<'a> {
    pub target: &'a Target,
    /// The record of the change to undo.
    pub record: &'a Path,
    /// Where the values that the undo overwrites are kept, as an undo record.
    pub backup: &'a Path,
    /// Where every row that is left alone is listed, if there is one.
    pub left_alone: &'a Path,
    /// An empty folder on the file system of `backup`.
    pub scratch: &'a Path,
    pub watch: &'a Watch,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Undone {
    pub restored: u64,
    /// Rows that held their old values already.
    pub already_restored: u64,
    pub left_alone: u64,
    /// The first of them: `{table, key, why, now}`.
    pub left_alone_rows: Vec<serde_json::Value>,
}

impl Undo<'_> {
    pub fn run(&self, journal: Journal<'_>) -> anyhow::Result<Undone> {
        let mut run = || {
            Reader::open(self.record)?;
            self.target.store.check_writable()?;
            repeat_if_blocked(self.target, self.watch, journal, |session, journal| self.transact(session, journal))
        };
        run().map_err(|error| explain_failure(error, self.target, self.watch))
    }

    fn transact(&self, session: &Session, journal: Journal<'_>) -> anyhow::Result<Undone> {
        // Foreign keys can be turned on only outside a transaction.
        let shapes = Locator::new(session, self.record)?.shapes();
        if foreign_keys::is_cascade_meant(session, self.target, &reach_of(session, &shapes)?)? {
            session.execute("PRAGMA foreign_keys = ON")?;
        }
        session.begin_writing()?;

        // Every row is judged before any is written, or the undo's own triggers would look like someone's edits.
        let mut record = Reader::open(self.record)?;
        let mut locator = Locator::new(session, self.record)?;
        let shapes = locator.shapes();
        let mut backup = Writer::create(session, self.scratch.join("backup.jsonl"), shapes.clone(), Vec::new())?;
        let mut left_alone = LeftAlone::new(self.left_alone, &shapes)?;
        let mut already_restored = 0;
        while let Some(mut entry) = record.entry()? {
            match locator.find(&mut entry)? {
                Fate::HoldsNew => backup.add(&entry.reversed())?,
                _ if !entry.is_a_change() => {}
                Fate::HoldsOld => already_restored += 1,
                Fate::HoldsOther(now) => left_alone.add(&entry, "changed since", Some(&now))?,
                Fate::Gone => left_alone.add(&entry, "deleted or replaced since", None)?,
                Fate::InDoubt => left_alone.add(&entry, "it cannot be told from other rows", None)?,
            }
        }
        backup.finish(session)?;

        let mut changes = backup.changes();
        if changes.changed > 0 {
            let written: Vec<Shape> = shapes
                .iter()
                .filter(|shape| changes.tables[&shape.table] > 0 || !shape.shared.is_empty())
                .cloned()
                .collect();
            let safeguards =
                Safeguards::plan(session, self.target, &reach_of(session, &written)?, &record.header.unenforced)?;
            let counts = safeguards.arm(session)?;
            let restorer = Restorer::new(session, &shapes)?;
            let refused = restore_within(&safeguards.foreign_keys, &restorer, &backup.draft, left_alone.count == 0)?;
            safeguards.verify_no_row_was_replaced(session, &counts)?;
            for (entry, why) in refused.iter().filter(|(entry, _)| entry.is_a_change()) {
                left_alone.add(entry, why, None)?;
                changes.changed -= 1;
                changes.tables[&shapes[entry.table].table] -= 1;
            }
            if changes.changed > 0 && !refused.is_empty() {
                backup = self.without(session, &backup.draft, &shapes, &refused)?;
            }
        }
        let undone = Undone {
            restored: changes.changed,
            already_restored,
            left_alone: left_alone.count,
            left_alone_rows: left_alone.finish()?,
        };
        if undone.restored > 0 {
            backup.keep(self.backup)?;
            commit(session, self.watch, &changes, journal)?;
        }
        Ok(undone)
    }

    /// The backup without the rows that were not written after all, since recovery reads it to see whether they were.
    fn without(
        &self,
        session: &Session,
        draft: &Path,
        shapes: &[Shape],
        refused: &[Refused],
    ) -> anyhow::Result<Writer> {
        let refused: std::collections::HashSet<_> = refused.iter().map(|(entry, _)| rows::row_of(entry)).collect();
        let mut backup = Writer::create(session, self.scratch.join("written.jsonl"), shapes.to_vec(), Vec::new())?;
        each_entry(draft, &mut |entry| {
            if refused.contains(&rows::row_of(&entry)) { Ok(()) } else { backup.add(&entry) }
        })?;
        backup.finish(session)?;
        Ok(backup)
    }
}

fn each_entry(record: &Path, visit: &mut dyn FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut record = Reader::open(record)?;
    while let Some(entry) = record.entry()? {
        visit(entry)?;
    }
    Ok(())
}

/// Fails unless the policy of the day allows all that restoring these tables could do.
fn reach_of(session: &Session, shapes: &[Shape]) -> anyhow::Result<Reach> {
    let restorer = Restorer::new(session, shapes)?;
    let prepare = || {
        for (shape, table) in shapes.iter().zip(&restorer.tables) {
            let columns: Vec<usize> = (0..shape.columns.len()).collect();
            session.connection.prepare(&rows::update(shape, table, &columns)).map_err(explain)?;
        }
        Ok(())
    };
    Ok(session.guard.enforce(prepare)?.1)
}

/// Restores the rows, but for those whose old value has lost its parent since.
fn restore_within(
    keys: &Baseline,
    restorer: &Restorer<'_>,
    wanted: &Path,
    is_whole: bool,
) -> anyhow::Result<Vec<Refused>> {
    let mut orphans = HashMap::<(String, i64), String>::new();
    loop {
        let why_left = |entry: &Entry| match entry.key[0] {
            Value::Integer(rowid) if !orphans.is_empty() => {
                orphans.get(&(restorer.shapes[entry.table].table.clone(), rowid))
            }
            _ => None,
        };
        let entries = |visit: &mut dyn FnMut(Entry) -> anyhow::Result<()>| {
            each_entry(wanted, &mut |entry| if why_left(&entry).is_some() { Ok(()) } else { visit(entry) })
        };
        let outcome = restorer.session.tentatively(|| {
            let refused = restorer.restore(&entries, is_whole && orphans.is_empty())?;
            Ok(keys.newly_broken(restorer.session)?.map_or(Ok(refused), Err))
        })?;
        match outcome {
            Ok(mut refused) => {
                if !orphans.is_empty() {
                    each_entry(wanted, &mut |entry| {
                        refused.extend(why_left(&entry).map(|why| (entry, why.clone())));
                        Ok(())
                    })?;
                }
                return Ok(refused);
            }
            Err((key, rowids)) => {
                let why = format!("FOREIGN KEY constraint failed: {}", key.name());
                let known = orphans.len();
                orphans.extend(rowids.into_iter().map(|rowid| ((key.child.clone(), rowid), why.clone())));
                if orphans.len() == known {
                    bail!(
                        "rows that the change did not write have come to depend on its values, so nothing was restored: {why}"
                    );
                }
            }
        }
    }
}

/// Undoes the transaction under way from its draft record, and then takes that back. Fails unless every row returned.
pub(super) fn try_out(session: &Session, target: &Target, reach: &Reach, draft: &Path) -> anyhow::Result<()> {
    let header = Reader::open(draft)?.header;
    let restorer = Restorer::new(session, &header.tables)?;
    let entries =
        |visit: &mut dyn FnMut(Entry) -> anyhow::Result<()>| each_entry(draft, &mut |entry| visit(entry.reversed()));
    // Only with foreign keys on could the old values, which the store held a moment ago, be refused for one.
    let keys =
        if session.has_foreign_keys_on()? { Baseline::take(session, target, reach, &[])? } else { Baseline::default() };
    let try_out = || {
        if let Some((entry, why)) = restorer.restore(&entries, true)?.first() {
            let shape = &header.tables[entry.table];
            bail!("{} {}: {why}", shape.table, serde_json::Value::Object(shape.shown_key(&entry.key)));
        }
        if let Some((key, _)) = keys.newly_broken(session)? {
            bail!("the old values of {} break a FOREIGN KEY", key.name());
        }
        Ok(Err::<(), ()>(()))
    };
    session.tentatively(try_out).map(drop).context("refused: it could not be undone")
}
