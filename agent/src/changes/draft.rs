//! One file's new bytes, and how to work them out again from other old ones.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::detail::{Edit, Links, Target, Version, digest};
use super::live::{self, Access, Found, WRITER_PATIENCE};
use super::order::Setting;
use super::reinstate;
use super::reverse::{self, LostBackup, Reversal};

#[derive(Clone)]
pub enum Recipe {
    Set(Vec<Setting>),
    Replace(Vec<u8>),
    /// Newest first.
    TakeBack(Vec<Reversal>, LostBackup),
    /// The sets of a hold, newest first.
    Reinstate(Vec<Reversal>),
}

/// `None` is a file that does not exist.
pub struct Draft {
    pub path: PathBuf,
    pub recipe: Recipe,
    /// One for each flag, or one for the whole file.
    pub edits: Vec<Edit>,
    pub old: Option<Found>,
    pub new: Option<Vec<u8>>,
}

impl Recipe {
    fn apply(&self, old: Option<&[u8]>) -> anyhow::Result<Option<Vec<u8>>> {
        match self {
            Self::Set(settings) => set(settings, old.unwrap_or_default()).map(Some),
            Self::Replace(bytes) => Ok(Some(bytes.clone())),
            Self::TakeBack(reversals, lost) => reverse::all(reversals, old, *lost),
            Self::Reinstate(reversals) => reinstate::bytes(reversals, old),
        }
    }
}

fn set(settings: &[Setting], old: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut bytes = old.to_vec();
    for Setting { target, value, if_new } in settings {
        let key = target.key.as_ref().with_context(|| format!("{} is not a flag", target.name))?;
        let edited = key.set(&bytes, value, *if_new);
        bytes = edited.with_context(|| format!("cannot edit {}", target.declared.display()))?;
    }
    for Setting { target, value, .. } in settings {
        let holds = target.value_in(Some(&bytes))?.as_ref() == Some(value);
        ensure!(holds, "another flag of this set would overwrite {}; set them apart", target.name);
    }
    Ok(bytes)
}

impl Draft {
    /// From the file as it is now.
    pub fn new(path: PathBuf, targets: Vec<Target>, recipe: Recipe) -> anyhow::Result<Self> {
        let old = live::read_settled(&path, WRITER_PATIENCE)?;
        Self::from(path, targets, recipe, old)
    }

    fn from(path: PathBuf, targets: Vec<Target>, recipe: Recipe, old: Option<Found>) -> anyhow::Result<Self> {
        let old_bytes = old.as_ref().map(|old| &old.bytes[..]);
        let old_digest = digest(old_bytes);
        let values = targets.iter().map(|target| target.value_in(old_bytes)).collect::<anyhow::Result<Vec<_>>>()?;
        let new = recipe.apply(old_bytes)?;
        let mut edits = Vec::new();
        for (target, value) in targets.into_iter().zip(values) {
            edits.push(Edit {
                path: path.clone(),
                before: Version { digest: old_digest.clone(), value },
                after: target.version(new.as_deref())?,
                target,
                access: old.as_ref().map(|old| old.access),
                backup: None,
                links: Links::default(),
            });
        }
        // A flag that keeps its value has no part in what the others do to the file.
        if edits.iter().any(|edit| edit.before.value != edit.after.value) {
            for edit in edits.iter_mut().filter(|edit| edit.before.value == edit.after.value) {
                edit.after = edit.before.clone();
            }
        }
        Ok(Self { path, recipe, edits, old, new })
    }

    /// The same edits on newer bytes. None if they would not do the same there, which calls for another plan.
    pub fn redrawn(&self, old: Option<Found>) -> Option<Self> {
        let targets = self.edits.iter().map(|edit| edit.target.clone()).collect();
        let mut draft = Self::from(self.path.clone(), targets, self.recipe.clone(), old).ok()?;
        for (edit, planned) in draft.edits.iter_mut().zip(&self.edits) {
            let same_values = edit.before.value == planned.before.value && edit.after.value == planned.after.value;
            if !same_values || edit.changes_bytes() != planned.changes_bytes() {
                return None;
            }
            edit.links = planned.links.clone();
        }
        Some(draft)
    }

    pub fn changes_bytes(&self) -> bool {
        self.edits.iter().any(Edit::changes_bytes)
    }

    pub fn is_of_flags(&self) -> bool {
        self.edits.iter().any(|edit| edit.target.key.is_some())
    }

    /// The owner and mode to give the new bytes. A file that comes back gets those that it had.
    pub fn access(&self) -> Option<Access> {
        match (&self.old, &self.recipe) {
            (Some(old), _) => Some(old.access),
            (None, Recipe::TakeBack(reversals, _) | Recipe::Reinstate(reversals)) => reversals.last()?.edit.access,
            (None, _) => None,
        }
    }
}
