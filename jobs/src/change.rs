//! The record of one change on an agent's machine, as both sides keep it.

use jiff::Timestamp;
use lantern_base::names::{ChangeId, JobName, RunId};
use lantern_base::state::State;
use serde::{Deserialize, Serialize};

/// The fact that marks a change as purged.
const PURGED_FACT: &str = "purged";
/// A fact of a set of several flags: those that had their value already.
pub const UNCHANGED: &str = "unchanged";
/// A fact of a timed set whose timer has ended for some of its flags: the others.
pub const STILL_TIMED: &str = "still_timed";
/// A fact of a change that gave way: the later one.
pub const SUPERSEDED_BY: &str = "superseded_by";
/// A fact of the revert that ends a hold: why its service did not come up again.
pub const UNHEALTHY: &str = "unhealthy";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Flag,
    /// `flag restore`.
    Restore,
    /// The end of a `--for` or of a hold, made by the agent alone.
    Revert,
    Install,
    Restart,
    Writeback,
    Undo,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub id: ChangeId,
    pub kind: ChangeKind,
    /// The flags, files, service or store, by their names in `agent.toml`.
    pub names: Vec<String>,
    pub state: State,
    /// Why, in the operator's words.
    pub why: Option<String>,
    /// What happened, or what it is waiting for, in lantern's words.
    pub outcome: String,
    pub by: String,
    pub at: Timestamp,
    /// Absolute paths on the agent's machine.
    pub backups: Vec<String>,
    /// The wait for a safe restart was overridden.
    pub forced: bool,
    /// When a `--for` ends, for as long as the revert is still to come.
    pub revert_at: Option<Timestamp>,
    pub undoes: Option<ChangeId>,
    pub undone_by: Option<ChangeId>,
    /// The write-back that made it.
    pub job: Option<JobName>,
    /// The run that made or ordered it.
    pub run: Option<RunId>,
    /// The dispatch of the experiment whose hold on the flag this set or revert is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_by: Option<String>,
    /// Figures that belong to its kind, such as a flag's old and new value.
    pub facts: serde_json::Map<String, serde_json::Value>,
    /// Rises with each save, so that a late or repeated report never replaces a newer one.
    pub revision: u64,
}

impl Change {
    pub fn new(id: ChangeId, kind: ChangeKind, names: Vec<String>, by: &str) -> Self {
        Self {
            id,
            kind,
            names,
            state: State::Running,
            why: None,
            outcome: String::new(),
            by: by.to_owned(),
            at: lantern_base::moment::now(),
            backups: Vec::new(),
            forced: false,
            revert_at: None,
            undoes: None,
            undone_by: None,
            job: None,
            run: None,
            held_by: None,
            facts: serde_json::Map::new(),
            revision: 0,
        }
    }

    /// Whether `outcome` and `facts` can hold a store's values, as those of a write-back or its undo can.
    pub fn may_quote_a_store(&self) -> bool {
        self.job.is_some()
    }

    /// Whether it is an experiment's arm or the way back from one, and so no news of its own.
    pub fn is_held(&self) -> bool {
        self.held_by.is_some()
    }

    /// Whether it was made and can still be undone. A way back does not count, and nor does an experiment's arm.
    pub fn stands(&self) -> bool {
        self.undoes.is_none() && !self.is_held() && self.undo_obstacle().is_none()
    }

    /// Why it cannot be undone, as far as the record shows.
    pub fn undo_obstacle(&self) -> Option<String> {
        let id = &self.id;
        if let Some(undo) = &self.undone_by {
            return Some(format!("the change {id} has already been undone, by {undo}"));
        }
        match (self.kind, self.state) {
            (ChangeKind::Restart, _) => Some("a restart writes no file, so there is nothing to undo".into()),
            (ChangeKind::Undo, _) if self.job.is_some() => {
                Some("the undo of a write-back cannot be undone; run the job to write the values again".into())
            }
            (_, State::Waiting | State::Running) => Some(format!("the change {id} has not ended; undo it once it has")),
            // What a crash left in doubt is safe to undo.
            (_, State::Succeeded) | (ChangeKind::Writeback, State::Lost) => None,
            (_, state) => Some(format!("the change {id} ended as {state}, so there is nothing to undo")),
        }
    }

    /// Why it cannot be cancelled.
    pub fn withdrawal_obstacle(&self) -> Option<String> {
        if self.state.has_ended() {
            return Some(format!("the change {} has already ended as {}", self.id, self.state));
        }
        match self.kind {
            ChangeKind::Revert => Some(
                "a revert cannot be cancelled, since its value was set only for a time; \
                 to keep that value, set the flag to it again without a duration"
                    .into(),
            ),
            ChangeKind::Writeback => Some("a write-back is stopped by cancelling its run".into()),
            _ => None,
        }
    }

    pub fn was_superseded(&self) -> bool {
        self.facts.contains_key(SUPERSEDED_BY)
    }

    /// When a flag was set or a file installed, if the change really wrote anything. Putting the old bytes back is
    /// not something to follow up, and nor is an experiment's arm.
    pub fn changed_at(&self) -> Option<Timestamp> {
        if self.state != State::Succeeded
            || self.is_held()
            || !matches!(self.kind, ChangeKind::Flag | ChangeKind::Install)
        {
            return None;
        }
        let at: Timestamp = self.facts.get("changed_at")?.as_str()?.parse().ok()?;
        Some(lantern_base::moment::from_ms(at.as_millisecond()))
    }

    /// Of a write-back's undo that left some rows alone: how many are as they were, and how many it had to restore.
    pub fn shortfall(&self) -> Option<(u64, u64)> {
        let count = |fact: &str| self.facts.get(fact).and_then(serde_json::Value::as_u64).unwrap_or(0);
        let back = count("restored").saturating_add(count("already_restored"));
        (count("left_alone") > 0).then(|| (back, back.saturating_add(count("left_alone"))))
    }

    pub fn is_purged(&self) -> bool {
        self.facts.contains_key(PURGED_FACT)
    }

    /// Keeps the counts among its facts, and words the outcome afresh from them.
    pub fn purge(&mut self) {
        // `tables` has a count for each table's name.
        self.facts.retain(|name, fact| fact.is_number() || name == "tables");
        let counts = self.facts.iter().filter(|(_, fact)| fact.is_number());
        let mut parts: Vec<String> =
            counts.map(|(name, count)| format!("{} {count}", name.replace('_', " "))).collect();
        parts.push("the rest was purged".into());
        self.outcome = parts.join("; ");
        self.facts.insert(PURGED_FACT.into(), true.into());
    }

    /// Whether `name` is one of its names, other than a flag that had its value already.
    pub fn affects(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name) && !self.names_in(UNCHANGED).contains(&name)
    }

    /// What a set gave this flag.
    pub fn value_of(&self, flag: &str) -> Option<&str> {
        let of_several = self.facts.get("flags").map(|flags| &flags[flag]["value"]);
        of_several.or(self.facts.get("value"))?.as_str()
    }

    /// The flags whose revert is still to come.
    pub fn timed_flags(&self) -> Vec<&str> {
        match self.revert_at {
            None => Vec::new(),
            Some(_) if self.facts.contains_key(STILL_TIMED) => self.names_in(STILL_TIMED),
            Some(_) => self.names.iter().map(String::as_str).collect(),
        }
    }

    fn names_in(&self, fact: &str) -> Vec<&str> {
        let names = self.facts.get(fact).and_then(serde_json::Value::as_array);
        names.into_iter().flatten().filter_map(serde_json::Value::as_str).collect()
    }
}
