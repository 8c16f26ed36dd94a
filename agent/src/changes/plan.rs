//! From a goal and the files as they are now, to the bytes to write. Nothing is written here.

use anyhow::{Context, bail, ensure};
use lantern_base::names::ChangeId;
use lantern_base::span::Span;
use lantern_base::stop::Halt;

use super::detail::{Edit, Entry, Target};
use super::live::{self, Access};
use super::order::{Candidate, Goal};
use super::reverse::{self, LostBackup, shown};
use super::{Changes, history};
use crate::flags::JsonType;
use crate::journal::Records;
use crate::symlinks;

#[derive(Default)]
pub struct Plan {
    pub drafts: Vec<Draft>,
    pub summary: String,
    /// False when all is as it should be already, so that no service needs a restart.
    pub matters: bool,
    pub lasting: Option<Span>,
    pub extends: Option<ChangeId>,
    pub reverses: Vec<ChangeId>,
}

/// An edit with its bytes. `None` is a file that does not exist.
pub struct Draft {
    pub edit: Edit,
    pub old: Option<Vec<u8>>,
    pub new: Option<Vec<u8>>,
    /// The owner and mode to give the new bytes.
    pub access: Option<Access>,
}

impl Draft {
    fn new(
        target: &Target,
        rewrite: impl FnOnce(Option<Vec<u8>>) -> anyhow::Result<Option<Vec<u8>>>,
    ) -> anyhow::Result<Self> {
        let path = symlinks::resolve(&target.declared)?;
        let (old, access) = live::read(&path)?.map(|found| (found.bytes, found.access)).unzip();
        let before = target.version(old.as_deref())?;
        let new = rewrite(old.clone())?;
        let after = target.version(new.as_deref())?;
        Ok(Self { edit: Edit { target: target.clone(), path, before, after, access, backup: None }, old, new, access })
    }
}

impl Plan {
    pub fn of(goal: &Goal, changes: &Changes) -> anyhow::Result<Self> {
        let records = &changes.records;
        match goal {
            Goal::Set { target, value, if_new, lasting } => set(records, target, value, *if_new, *lasting),
            Goal::Install { files } => install(files),
            Goal::Restart => Ok(Self { matters: true, ..Self::default() }),
            Goal::Refuse { because } => bail!("{because}"),
            Goal::Restore { target } => {
                let (latest, earlier) = history::to_restore(changes, target)?;
                let mut plan = take_back(&latest, LostBackup::Refuse)?;
                if let Some(id) = earlier {
                    plan.summary += &format!("; the earlier set {id} still stands, and another restore takes it back");
                }
                Ok(plan)
            }
            Goal::Undo { of, .. } => {
                let original = Entry::load(records, of)?;
                if let Some(by) = &original.change.undone_by {
                    bail!("change {of} has already been undone, by change {by}");
                }
                take_back(&[original], LostBackup::Refuse)
            }
            Goal::Revert { of, .. } => {
                let original = Entry::load(records, of)?;
                ensure!(original.change.revert_at.is_some(), Halt::Cancelled(history::TIMER_ENDED.into()));
                take_back(&history::with_extended(records, original)?, LostBackup::UseRecordedValue)
            }
        }
    }
}

fn set(
    records: &Records,
    target: &Target,
    value: &str,
    if_new: JsonType,
    lasting: Option<Span>,
) -> anyhow::Result<Plan> {
    let (name, path) = (&target.name, target.declared.display());
    let key = target.key.as_ref().with_context(|| format!("{name} is not a flag"))?;
    let draft = Draft::new(target, |old| {
        key.set(&old.unwrap_or_default(), value, if_new).map(Some).with_context(|| format!("cannot edit {path}"))
    })?;
    let edit = &draft.edit;
    let (was, now) = (shown(&edit.before.value), shown(&edit.after.value));
    let period = lasting.map(|span| format!(" for {span}")).unwrap_or_default();
    let summary = match (edit.changes_bytes(), &draft.old) {
        (false, _) => format!("{name} is already {now}, and stays so{period}"),
        (true, None) => format!("set {name} to {now}{period}, in the new file {path}"),
        (true, Some(_)) => format!("set {name} from {was} to {now}{period}"),
    };
    let still_in_force = |timer: &Entry| {
        timer.flag_edit().is_some_and(|theirs| theirs.same_flag(edit) && theirs.after.value == edit.before.value)
    };
    let extends = match lasting {
        Some(_) => history::timers(records)?.into_iter().find(still_in_force).map(|timer| timer.change.id),
        None => None,
    };
    Ok(Plan { matters: edit.changes_bytes(), drafts: vec![draft], summary, lasting, extends, reverses: Vec::new() })
}

fn install(files: &[Candidate]) -> anyhow::Result<Plan> {
    let drafts = files.iter().map(|file| Draft::new(&file.target, |_| Ok(Some(file.bytes.clone()))));
    let drafts = drafts.collect::<anyhow::Result<Vec<_>>>()?;
    let told = drafts.iter().map(|Draft { edit, old, .. }| match (edit.changes_bytes(), old) {
        (false, _) => format!("{} already has these bytes", edit.target.declared.display()),
        (true, None) => format!("installed the new file {}", edit.target.declared.display()),
        (true, Some(_)) => format!("installed {}", edit.target.declared.display()),
    });
    let summary = told.collect::<Vec<_>>().join("; ");
    Ok(Plan { summary, matters: drafts.iter().any(|draft| draft.edit.changes_bytes()), drafts, ..Plan::default() })
}

/// `entries` come newest first. Where there are several, all are sets of one flag.
fn take_back(entries: &[Entry], lost: LostBackup) -> anyhow::Result<Plan> {
    let oldest = entries.last().context("there is nothing to take back")?;
    let mut plan = Plan { reverses: entries.iter().map(|entry| entry.change.id.clone()).collect(), ..Plan::default() };
    let mut told = Vec::new();
    for (index, original) in oldest.detail.edits.iter().enumerate() {
        let mut edits = entries.iter().filter_map(|entry| entry.detail.edits.get(index));
        // A file that was put back by hand still needs its restart: the service may not have had one.
        plan.matters |= edits.clone().any(Edit::changes_bytes);
        let mut draft =
            Draft::new(&original.target, |old| edits.try_fold(old, |bytes, edit| reverse::reverse(edit, bytes, lost)))?;
        draft.access = draft.access.or(original.access);
        let Edit { target, before, after, .. } = &draft.edit;
        if target.key.is_some() {
            told.push(format!("{} is {} again", target.name, shown(&after.value)));
        }
        told.push(reverse::told(original, &before.digest, &after.digest));
        plan.drafts.push(draft);
    }
    Ok(Plan { summary: told.join("; "), ..plan })
}
