//! Giving rows their wanted values, whatever triggers, cascades and unique indexes make of each step.

use std::collections::HashSet;

use super::rows::{Refused, Restorer, row_of};
use super::unique;
use crate::writeback::engine::identity::census::digest;
use crate::writeback::engine::record::Entry;

/// Triggers that feed one another settle a level in each round.
const MOST_ROUNDS: usize = 8;

/// Visits the entries to be written, and can be called again.
pub type Entries<'a> = &'a dyn Fn(&mut dyn FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<()>;

impl Restorer<'_> {
    /// Gives each entry's row its new values. `is_whole` says that no row of the change is being left alone.
    pub fn restore(&self, entries: Entries<'_>, is_whole: bool) -> anyhow::Result<Vec<Refused>> {
        // A parent and its children cannot be restored at the same instant.
        self.session.execute("PRAGMA defer_foreign_keys = ON")?;
        let mut refused = Vec::new();
        entries(&mut |entry| {
            refused.extend(self.write_own(&entry)?.map(|why| (entry, why)));
            Ok(())
        })?;
        let mut refused = unique::untangle(self, refused)?;
        if self.tables.iter().any(|table| table.has_triggers) || self.session.has_foreign_keys_on()? {
            let overruled = self.settle(entries, &refused, is_whole && refused.is_empty())?;
            refused.extend(overruled);
        }
        Ok(refused)
    }

    /// Restoring one row can fire a trigger that moves another, such as a count in its parent. So the rows are read
    /// back and corrected until they stay. Returns those that do not.
    fn settle(&self, entries: Entries<'_>, refused: &[Refused], is_whole: bool) -> anyhow::Result<Vec<Refused>> {
        let refused: HashSet<_> = refused.iter().map(|(entry, _)| row_of(entry)).collect();
        let astray = |entry: &Entry| {
            if refused.contains(&row_of(entry)) {
                return Ok(Vec::new());
            }
            let now = self.read(entry, &self.shapes[entry.table].columns)?;
            // While some rows stay as they are, a trigger knows better than the record what its own column should hold.
            let is_triggers_own = |at: usize| !is_whole && self.is_by_triggers(entry, at) && now[at] != entry.old[at];
            let shape = &self.shapes[entry.table];
            let is_owed = |at: usize| entry.old[at] != entry.new[at] || shape.shared.contains(&shape.columns[at]);
            anyhow::Ok(
                (0..now.len()).filter(|&at| is_owed(at) && now[at] != entry.new[at] && !is_triggers_own(at)).collect(),
            )
        };
        let mut corrected_before = None;
        for _ in 0..MOST_ROUNDS {
            let mut corrected = 0_u64;
            entries(&mut |entry| {
                let columns: Vec<usize> = astray(&entry)?;
                if !columns.is_empty() {
                    corrected = corrected.wrapping_add(digest(&entry.key) ^ entry.table as u64);
                    self.write(&entry, &columns, &entry.new)?;
                }
                Ok(())
            })?;
            if corrected == 0 {
                return Ok(Vec::new());
            }
            if corrected_before.replace(corrected) == Some(corrected) {
                break;
            }
        }
        // A trigger may insist on a column of its own, such as the time of the last update.
        let mut overruled = Vec::new();
        entries(&mut |entry| {
            if astray(&entry)?.into_iter().any(|at| !self.is_by_triggers(&entry, at)) {
                overruled.push((entry, "a trigger puts another value in its place".into()));
            }
            Ok(())
        })?;
        Ok(overruled)
    }
}
