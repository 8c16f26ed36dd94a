//! From a goal and the files as they are now, to the bytes to write. Nothing is written here.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use indexmap::IndexMap;
use lantern_base::names::ChangeId;
use lantern_base::span::Span;
use lantern_base::stop::Halt;
use lantern_jobs::change::ChangeKind;

use super::detail::{Edit, Entry, Target, digest};
use super::draft::{Draft, Recipe};
use super::order::{Candidate, Goal, Intent, Setting};
use super::reverse::{self, Conflict, LostBackup, Reversal, shown};
use super::service::Service;
use super::{Changes, history};
use crate::journal::Records;
use crate::symlinks;

#[derive(Default)]
pub struct Plan {
    pub drafts: Vec<Draft>,
    pub lasting: Option<Span>,
    /// It is a set that lasts as long as a hold, and `lasting` is only the most that this can be.
    pub is_held: bool,
    /// To be said after what the drafts do.
    note: Option<String>,
}

/// One flag or file to take back, and the changes of it that go, newest first.
struct Chain {
    edit: Edit,
    entries: Vec<Entry>,
}

impl Plan {
    pub fn of(goal: &Goal, changes: &Changes) -> anyhow::Result<Self> {
        let records = &changes.records;
        match goal {
            Goal::Set { settings, lasting } => set(records, settings, *lasting),
            Goal::Install { files } => install(files),
            Goal::Restart => Ok(Self::default()),
            Goal::Refuse { because } => bail!("{because}"),
            Goal::Restore { target, only } => restore(changes, target, only.as_ref()),
            Goal::Undo { targets, of } => undo(records, targets, of),
            Goal::Revert { targets, of } => revert(records, targets, of),
        }
    }

    /// Those of the intent's services that this calls for a restart of.
    pub fn services(&self, intent: &Intent) -> Vec<Service> {
        let mut changed: Vec<&Target> = Vec::new();
        for draft in &self.drafts {
            if let (Recipe::Reinstate(reversals), [edit]) = (&draft.recipe, &draft.edits[..]) {
                // The service runs on the last arm's value, or on what it has read of an edit by hand.
                let last_arm = reversals.first().map(|reversal| &reversal.edit.after.value);
                if edit.before.value != edit.after.value || last_arm != Some(&edit.after.value) {
                    changed.push(&edit.target);
                }
                continue;
            }
            let edits: Vec<&Edit> = match &draft.recipe {
                // A file that was put back by hand still needs its restart: the service may not have had one.
                Recipe::TakeBack(reversals, _) => reversals.iter().map(|reversal| &reversal.edit).collect(),
                _ => draft.edits.iter().collect(),
            };
            changed.extend(edits.into_iter().filter(|edit| edit.changes_bytes()).map(|edit| &edit.target));
        }
        // The files of an install are one whole, but each flag speaks for itself.
        if matches!(intent.goal, Goal::Restart) || changed.iter().any(|target| target.key.is_none()) {
            return intent.services.clone();
        }
        let mut flags = intent.goal.targets();
        flags.retain(|flag| changed.iter().any(|target| target.name == flag.name || target.is_same(flag)));
        let is_named = |service: &&Service| flags.iter().any(|flag| flag.restart.as_ref() == Some(&service.name));
        intent.services.iter().filter(is_named).cloned().collect()
    }

    /// What to say of the edits if all goes well.
    pub fn summary(&self) -> String {
        let lasting = if self.is_held { None } else { self.lasting };
        let mut told = Vec::new();
        for draft in &self.drafts {
            match &draft.recipe {
                Recipe::Set(_) => told.extend(draft.edits.iter().map(|edit| told_set(edit, lasting))),
                Recipe::Replace(_) => told.extend(draft.edits.iter().map(told_install)),
                Recipe::TakeBack(reversals, _) | Recipe::Reinstate(reversals) => {
                    for Edit { target, after, .. } in draft.edits.iter().filter(|edit| edit.target.key.is_some()) {
                        told.push(format!("{} is {} again", target.name, shown(&after.value)));
                    }
                    told.push(reverse::told(reversals, &draft.edits[0].before.digest, &digest(draft.new.as_deref())));
                }
            }
        }
        told.extend(self.note.clone());
        told.join("; ")
    }
}

fn told_set(edit: &Edit, lasting: Option<Span>) -> String {
    let name = &edit.target.name;
    let now = shown(&edit.after.value);
    let period = lasting.map(|span| format!(" for {span}")).unwrap_or_default();
    match (edit.changes_bytes(), &edit.before.digest) {
        (false, _) => format!("{name} is already {now}, and stays so{period}"),
        (true, None) => format!("set {name} to {now}{period}, in the new file {}", edit.target.declared.display()),
        (true, Some(_)) => format!("set {name} from {} to {now}{period}", shown(&edit.before.value)),
    }
}

fn told_install(edit: &Edit) -> String {
    let path = edit.target.declared.display();
    match (edit.changes_bytes(), &edit.before.digest) {
        (false, _) => format!("{path} already has these bytes"),
        (true, None) => format!("installed the new file {path}"),
        (true, Some(_)) => format!("installed {path}"),
    }
}

fn by_file<T>(items: &[T], target: impl Fn(&T) -> &Target) -> anyhow::Result<IndexMap<PathBuf, Vec<&T>>> {
    let mut files: IndexMap<PathBuf, Vec<&T>> = IndexMap::new();
    for item in items {
        files.entry(symlinks::resolve(&target(item).declared)?).or_default().push(item);
    }
    Ok(files)
}

fn set(records: &Records, settings: &[Setting], lasting: Option<Span>) -> anyhow::Result<Plan> {
    let timers = if lasting.is_some() { history::timers(records)? } else { Vec::new() };
    let mut drafts = Vec::new();
    for (path, settings) in by_file(settings, |setting| &setting.target)? {
        let targets = settings.iter().map(|setting| setting.target.clone()).collect();
        let mut draft = Draft::new(path, targets, Recipe::Set(settings.into_iter().cloned().collect()))?;
        for edit in &mut draft.edits {
            let is_in_force = |theirs: &Edit| theirs.same_target(edit) && theirs.after.value == edit.before.value;
            let extended = timers.iter().find(|timer| timer.timed_edits().any(is_in_force));
            edit.links.extends = extended.map(|timer| timer.change.id.clone());
        }
        drafts.push(draft);
    }
    Ok(Plan { drafts, lasting, ..Plan::default() })
}

fn install(files: &[Candidate]) -> anyhow::Result<Plan> {
    let mut drafts = Vec::new();
    for Candidate { target, bytes, .. } in files {
        let path = symlinks::resolve(&target.declared)?;
        drafts.push(Draft::new(path, vec![target.clone()], Recipe::Replace(bytes.clone()))?);
    }
    Ok(Plan { drafts, ..Plan::default() })
}

fn restore(changes: &Changes, target: &Target, only: Option<&ChangeId>) -> anyhow::Result<Plan> {
    let history::ToRestore { edit, sets, earlier } = history::to_restore(changes, target)?;
    if let Some(shown) = only {
        let is_latest = sets.first().is_some_and(|set| set.change.id == *shown);
        ensure!(is_latest, "{shown} is no longer the latest set of {} that stands", target.name);
    }
    let plan = take_back(&[Chain { edit, entries: sets }], LostBackup::Refuse)?;
    let note = earlier.map(|id| format!("the earlier set {id} still stands, and another restore takes it back"));
    Ok(Plan { note, ..plan })
}

fn undo(records: &Records, targets: &[Target], of: &ChangeId) -> anyhow::Result<Plan> {
    let original = Entry::load(records, of)?;
    if let Some(by) = &original.change.undone_by {
        bail!("change {of} has already been undone, by change {by}");
    }
    let edits = original.detail.edits.iter().filter(|edit| edit.links.undone_by.is_none() && is_among(edit, targets));
    let chains: Vec<Chain> = edits.map(|edit| Chain { edit: edit.clone(), entries: vec![original.clone()] }).collect();
    take_back(&chains, LostBackup::Refuse)
}

fn revert(records: &Records, targets: &[Target], of: &ChangeId) -> anyhow::Result<Plan> {
    let original = Entry::load(records, of)?;
    // An install is the operator's word on every flag in its file.
    if original.change.held_by.is_some()
        && let Some(edit) = original.timed_edits().next()
        && history::later_than(records, of, &[ChangeKind::Install])?.is_none()
    {
        let chain = Chain { edit: edit.clone(), entries: history::with_extended(records, original.clone(), edit)? };
        return drafted(&[chain], Recipe::Reinstate);
    }
    let mut chains = Vec::new();
    let mut conflict = None;
    for edit in original.timed_edits().filter(|edit| is_among(edit, targets)) {
        let chain = Chain { edit: edit.clone(), entries: history::with_extended(records, original.clone(), edit)? };
        // A flag that something else has edited must not keep the others from going back. Its own revert then fails.
        match take_back(std::slice::from_ref(&chain), LostBackup::UseRecordedValue) {
            Err(cause) if cause.is::<Conflict>() => conflict = Some(cause),
            _ => chains.push(chain),
        }
    }
    if chains.is_empty() {
        return Err(conflict.unwrap_or_else(|| Halt::Cancelled(history::TIMER_ENDED.into()).into()));
    }
    take_back(&chains, LostBackup::UseRecordedValue)
}

fn is_among(edit: &Edit, targets: &[Target]) -> bool {
    targets.iter().any(|target| target.is_same(&edit.target))
}

fn take_back(chains: &[Chain], lost: LostBackup) -> anyhow::Result<Plan> {
    drafted(chains, |reversals| Recipe::TakeBack(reversals, lost))
}

fn drafted(chains: &[Chain], recipe: impl Fn(Vec<Reversal>) -> Recipe) -> anyhow::Result<Plan> {
    ensure!(!chains.is_empty(), "there is nothing to take back");
    let mut drafts = Vec::new();
    for (path, chains) in by_file(chains, |chain| &chain.edit.target)? {
        let targets = chains.iter().map(|chain| chain.edit.target.clone()).collect();
        let mut draft = Draft::new(path, targets, recipe(reversals(&chains)))?;
        for (edit, chain) in draft.edits.iter_mut().zip(chains) {
            edit.links.reverses = chain.entries.iter().map(|entry| entry.change.id.clone()).collect();
        }
        drafts.push(draft);
    }
    Ok(Plan { drafts, ..Plan::default() })
}

/// The edits in one file's chains, change by change from the newest, so that each finds the file as it left it.
fn reversals(chains: &[&Chain]) -> Vec<Reversal> {
    let mut entries: Vec<&Entry> = chains.iter().flat_map(|chain| &chain.entries).collect();
    entries.sort_by_key(|entry| Reverse(entry.detail.ordinal));
    entries.dedup_by_key(|entry| entry.change.id.clone());
    let of_entry = |entry: &Entry| {
        let has_entry = |chain: &Chain| chain.entries.iter().any(|own| own.change.id == entry.change.id);
        Reversal::of(entry, |edit| chains.iter().any(|chain| chain.edit.same_target(edit) && has_entry(chain)))
    };
    entries.into_iter().flat_map(of_entry).collect()
}
