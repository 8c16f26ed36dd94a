//! How changes bear on each other: which still stand, which are undone, and whose timers run.

use anyhow::ensure;
use indexmap::IndexMap;
use lantern_base::names::ChangeId;
use lantern_jobs::change::ChangeKind;

use super::Changes;
use super::detail::{Entry, Target};
use crate::journal::Records;

pub const TIMER_ENDED: &str = "a later change of the flag ended the timer";

/// The sets whose revert is still to come.
pub fn timers(records: &Records) -> anyhow::Result<Vec<Entry>> {
    Ok(Entry::among(records.open_ones()?).into_iter().filter(|entry| entry.change.revert_at.is_some()).collect())
}

/// A `--for`, and then those that it extended, which end with it.
pub fn with_extended(records: &Records, newest: Entry) -> anyhow::Result<Vec<Entry>> {
    let mut chain = vec![newest];
    while let Some(id) = chain.last().and_then(|entry| entry.detail.extends.as_ref()) {
        chain.push(Entry::load(records, id)?);
    }
    Ok(chain)
}

/// The latest set that stands, with those that it only repeated or extended; and the set before them.
pub fn to_restore(changes: &Changes, target: &Target) -> anyhow::Result<(Vec<Entry>, Option<ChangeId>)> {
    let joined = |later: &Entry, earlier: &Entry| {
        let repeats = (later.flag_edit().zip(earlier.flag_edit()))
            .is_some_and(|(later, earlier)| !later.changes_bytes() && later.after.value == earlier.after.value);
        repeats || later.detail.extends.as_ref() == Some(&earlier.change.id)
    };
    let mut sets: Vec<Entry> = Vec::new();
    for id in changes.standing.lock().newest_first(target) {
        let set = Entry::load(&changes.records, id)?;
        if sets.last().is_some_and(|later| !joined(later, &set)) {
            return Ok((sets, Some(set.change.id)));
        }
        sets.push(set);
    }
    ensure!(!sets.is_empty(), "no `flag set` of {} still stands, so there is nothing to restore", target.name);
    Ok((sets, None))
}

/// Saves a change that has succeeded, and all that follows from it for others, in one transaction.
pub fn commit(changes: &Changes, entry: &mut Entry) -> anyhow::Result<()> {
    let _amending = changes.amending.lock();
    let mut others = Amended { records: &changes.records, entries: IndexMap::new() };
    others.mark_undone(entry)?;
    others.end_timers(entry)?;
    others.resume_timers(entry)?;
    let mut standing = changes.standing.lock();
    Entry::save_all(&changes.records, others.entries.values_mut().chain([&mut *entry]))?;
    others.entries.values().chain([&*entry]).for_each(|saved| standing.note(saved));
    Ok(())
}

/// Saves a revert that can never happen, and ends the timer behind it.
pub fn abandon_timer(changes: &Changes, revert: &mut Entry) -> anyhow::Result<()> {
    let _amending = changes.amending.lock();
    let mut original = revert.change.undoes.as_ref().map(|id| Entry::load(&changes.records, id)).transpose()?;
    original.iter_mut().for_each(|original| original.change.revert_at = None);
    Entry::save_all(&changes.records, original.iter_mut().chain([revert]))
}

struct Amended<'a> {
    records: &'a Records,
    entries: IndexMap<ChangeId, Entry>,
}

impl Amended<'_> {
    fn get(&mut self, id: &ChangeId) -> anyhow::Result<&mut Entry> {
        Ok(match self.entries.entry(id.clone()) {
            indexmap::map::Entry::Occupied(known) => known.into_mut(),
            indexmap::map::Entry::Vacant(slot) => slot.insert(Entry::load(self.records, id)?),
        })
    }

    /// Undoing an undo makes what that undid stand again, and so on down.
    fn mark_undone(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let mut marks: Vec<_> =
            entry.detail.reverses.iter().map(|id| (id.clone(), Some(entry.change.id.clone()))).collect();
        while let Some((id, undone_by)) = marks.pop() {
            let other = self.get(&id)?;
            let below = undone_by.is_none().then_some(id);
            marks.extend(other.detail.reverses.iter().map(|id| (id.clone(), below.clone())));
            other.change.undone_by = undone_by;
        }
        Ok(())
    }

    /// A flag has one timer at most: that of the last word on it.
    fn end_timers(&mut self, entry: &mut Entry) -> anyhow::Result<()> {
        let Some(edit) = entry.flag_edit().cloned() else { return Ok(()) };
        let redoes = self.entries.len() > entry.detail.reverses.len();
        let last_word = entry.change.kind == ChangeKind::Flag || edit.changes_bytes() || redoes;
        for timer in timers(self.records)? {
            let id = &timer.change.id;
            let overruled = last_word && timer.flag_edit().is_some_and(|theirs| theirs.same_flag(&edit));
            if overruled || entry.detail.reverses.contains(id) {
                self.get(id)?.change.revert_at = None;
                // A timer that has run its course does not come back with an undo.
                if entry.change.kind != ChangeKind::Revert {
                    entry.detail.ended_timers.push(id.clone());
                    entry.change.outcome += &format!("; this ends the timer of change {id}");
                }
            }
        }
        Ok(())
    }

    /// A value that was set for a while comes back with its timer, and so never becomes permanent by accident.
    fn resume_timers(&mut self, entry: &mut Entry) -> anyhow::Result<()> {
        let Some(value) = entry.flag_edit().map(|edit| edit.after.value.clone()) else { return Ok(()) };
        for reversed in &entry.detail.reverses {
            for id in self.get(reversed)?.detail.ended_timers.clone() {
                let set = self.get(&id)?;
                if set.change.undone_by.is_none() && set.flag_edit().is_some_and(|edit| edit.after.value == value) {
                    set.change.revert_at = set.detail.deadline.as_ref().map(|deadline| deadline.wall);
                    entry.change.outcome += &format!("; the timer of change {id} runs again");
                }
            }
        }
        Ok(())
    }
}
