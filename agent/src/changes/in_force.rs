//! Which sets of each flag are still in force, so that a restore reads a few records however long the history is.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use lantern_base::names::ChangeId;
use lantern_base::state::State;
use lantern_jobs::change::ChangeKind;

use super::detail::{Entry, Target};

/// Built from the journal when the agent starts. Each set is known by its ordinal and its id.
#[derive(Debug, Default)]
pub struct SetsInForce(HashMap<(PathBuf, String), BTreeSet<(u64, ChangeId)>>);

impl SetsInForce {
    /// Takes note of an entry as it has been saved.
    pub fn note(&mut self, entry: &Entry) {
        if entry.change.kind != ChangeKind::Flag {
            return;
        }
        for edit in &entry.detail.edits {
            let sets = self.0.entry(flag(&edit.target)).or_default();
            let set = (entry.detail.ordinal, entry.change.id.clone());
            if entry.change.state == State::Succeeded && edit.links.undone_by.is_none() {
                sets.insert(set);
            } else {
                sets.remove(&set);
            }
        }
    }

    pub fn newest_first(&self, target: &Target) -> impl Iterator<Item = &ChangeId> {
        self.0.get(&flag(target)).into_iter().flatten().rev().map(|(_, id)| id)
    }
}

fn flag(target: &Target) -> (PathBuf, String) {
    (target.declared.clone(), target.key_name().unwrap_or_default().to_owned())
}
