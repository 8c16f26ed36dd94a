//! What keeps a write from harming the store in ways that the authorizer cannot see. Runs and undos share it.

use anyhow::{Context, bail, ensure};
use lantern_jobs::sql::{explain, quote};

use super::computed::{self, Doubts};
use super::foreign_keys::{self, Baseline};
use super::guard::{OWN_PREFIX, Reach};
use super::session::Session;
use super::shape::Shape;
use super::table::Table;
use super::target::Target;

#[derive(Debug)]
pub struct Safeguards {
    /// The tables whose writable columns are updated.
    written: Vec<Written>,
    doubts: Vec<Doubts>,
    pub foreign_keys: Baseline,
    /// More than the values written decides what the rows hold: triggers, cascades or constraints have a say.
    pub is_intricate: bool,
}

#[derive(Debug)]
struct Written {
    name: String,
    /// Why a row may not go.
    refusal: String,
    /// Whether `REPLACE` could delete one of its rows.
    may_replace: bool,
}

/// The number of rows in each table in which `REPLACE` could delete some.
pub struct Counts(Vec<Option<u64>>);

impl Safeguards {
    /// Fails if no row could be written safely. It needs no lock.
    pub fn plan(session: &Session, target: &Target, reach: &Reach, unenforced: &[String]) -> anyhow::Result<Self> {
        let cascades = session.has_foreign_keys_on()?;
        let linked = if cascades { foreign_keys::touched(session, reach)? } else { Vec::new() };
        let mut written = Vec::new();
        let mut doubts = Vec::new();
        let mut is_intricate = !linked.is_empty();
        for name in reach.tables() {
            let updates = reach.updates.get(name).cloned().unwrap_or_default();
            let is_written = updates.values().any(|update| update.writable);
            if !is_written && !session.is_ordinary_table(name)? {
                continue;
            }
            let table = Table::read(&session.connection, name)?;
            let updated: Vec<String> = updates.into_keys().collect();
            let key = updated.iter().find(|column| table.locator.contains(column) || *column == "ROWID");
            let is_rewritten = reach.rewrites.contains(name);
            // SQLite rebuilds a row's entry in every index when its key changes, and for some foreign keys.
            let whole_rows = is_rewritten || key.is_some() || !linked.is_empty();
            doubts.push(computed::examine(&table, (!whole_rows).then_some(&updated))?);
            if !is_written {
                continue;
            }
            check_key_can_be_compared(session, &table)?;
            if let Some(key) = key {
                bail!("refused: it would update {name}.{key}, by which an undo finds the row; a key cannot be written");
            }
            let may_replace = is_rewritten || updated.iter().any(|column| table.may_conflict(column));
            is_intricate |= may_replace || table.has_triggers || table.says("CHECK");
            let refusal = format!(
                "refused: updating {name}.{} would delete a row of {name}, as REPLACE does when a value has to be unique",
                updated.join(&format!(", {name}."))
            );
            written.push(Written { name: name.clone(), refusal, may_replace });
        }
        let foreign_keys = Baseline::take(session, target, reach, unenforced)?;
        Ok(Self { written, doubts, foreign_keys, is_intricate })
    }

    /// Call it under the write lock, before the first write.
    pub fn arm(&self, session: &Session) -> anyhow::Result<Counts> {
        for (number, doubts) in self.doubts.iter().enumerate() {
            doubts.enforce(session, number)?;
        }
        let mut counts = Vec::new();
        for (number, Written { name, refusal, may_replace }) in self.written.iter().enumerate() {
            let table = format!("main.{}", quote(name));
            let refusal = refusal.replace('\'', "''");
            session.execute(&format!(
                "CREATE TEMP TRIGGER {OWN_PREFIX}keep_{number} BEFORE DELETE ON {table} BEGIN SELECT RAISE(ABORT, '{refusal}'); END"
            ))?;
            if *may_replace {
                session.execute(&format!(
                    "CREATE TEMP TABLE {OWN_PREFIX}inserted_{number} (one);
                     CREATE TEMP TRIGGER {OWN_PREFIX}count_{number} AFTER INSERT ON {table} BEGIN
                         INSERT INTO {OWN_PREFIX}inserted_{number} VALUES (1);
                     END"
                ))?;
            }
            counts.push(may_replace.then(|| count_rows(session, &table)).transpose()?);
        }
        Ok(Counts(counts))
    }

    /// `REPLACE` fires no trigger unless triggers may recurse, which the application's are not written for. So the rows
    /// that it deletes are found by counting.
    pub fn verify_no_row_was_replaced(&self, session: &Session, before: &Counts) -> anyhow::Result<()> {
        for (number, (written, before)) in self.written.iter().zip(&before.0).enumerate() {
            let Some(before) = before else { continue };
            let inserted = count_rows(session, &format!("temp.{OWN_PREFIX}inserted_{number}"))?;
            let now = count_rows(session, &format!("main.{}", quote(&written.name)))?;
            ensure!(now == before + inserted, "{}", written.refusal);
        }
        Ok(())
    }
}

/// A table without rowids is searched by its key, in that key's collation.
fn check_key_can_be_compared(session: &Session, table: &Table) -> anyhow::Result<()> {
    let shape = Shape { table: table.name.clone(), locator: table.locator.clone(), ..Shape::default() };
    let prepared = session.connection.prepare(&shape.select(&["1".into()])).map(drop).map_err(explain);
    prepared.with_context(|| {
        format!("refused: it could not be undone, since rows of {} cannot be found by their key", table.name)
    })
}

fn count_rows(session: &Session, table: &str) -> anyhow::Result<u64> {
    session.connection.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).map_err(explain)
}
