//! From the names in a job to the files that the policy gives them.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use lantern_jobs::stores::Contents;
use lantern_jobs::stores::files::Files;

use super::engine::{Store, Target, Watch};
use crate::policy::Policy;
use crate::snapshot::{Selection, StoreKind, check_access};
use crate::symlinks;

pub fn target(policy: &Policy, name: &str) -> anyhow::Result<Target> {
    let store = policy.store(name)?;
    ensure!(
        matches!(store.declared().kind()?, StoreKind::Database(_)),
        "the store {name} is a log or other files, which can be attached but not written"
    );
    Ok(Target {
        store: Store { name: name.to_owned(), path: locate(name, &store.path)?, timezone: store.timezone.clone() },
        writable: store.writable.clone(),
        allow_triggers: store.allow_triggers.clone(),
        extensions: store.extensions.clone(),
        foreign_keys: store.foreign_keys,
        attached: Vec::new(),
        attached_files: Vec::new(),
    })
}

/// The database itself, behind any links that may be followed.
pub fn locate(name: &str, path: &Path) -> anyhow::Result<PathBuf> {
    check_access(path).and_then(|()| symlinks::resolve(path)).with_context(|| format!("the store {name}"))
}

/// What the tables of the attached stores of files lack.
#[derive(Default)]
pub struct Gaps {
    /// For each store that has any.
    pub bad_lines: IndexMap<String, u64>,
    /// For the run's reason.
    pub in_words: Vec<String>,
}

/// A store of files is copied into `scratch`, so that every pass sees the same rows. Without a `watch` to read it
/// under, the copy has none.
pub fn attach(
    target: &mut Target,
    policy: &Policy,
    names: &[String],
    scratch: &Path,
    watch: Option<&Watch>,
) -> anyhow::Result<Gaps> {
    let mut gaps = Gaps::default();
    for (number, name) in names.iter().enumerate() {
        let store = policy.store(name)?;
        let at = |path| Store { name: name.clone(), path, timezone: store.timezone.clone() };
        match store.declared().kind()? {
            StoreKind::Database(path) => target.attached.push(at(locate(name, path)?)),
            StoreKind::Files(selection) => {
                let path = scratch.join(format!("files-{number}"));
                let files = save(&selection, &path, scratch, watch)
                    .with_context(|| format!("cannot read the store {name} ({})", store.path.display()))?;
                if let Some(bad_lines @ 1..) = files.line_counts().map(|counts| counts.bad_lines) {
                    gaps.bad_lines.insert(name.clone(), bad_lines);
                }
                gaps.in_words.extend(files.caveat().map(|caveat| format!("in {name}, {caveat}")));
                target.attached_files.push(at(path));
            }
        }
        // The job's SQL may read its virtual tables.
        for extension in &store.extensions {
            if !target.extensions.contains(extension) {
                target.extensions.push(extension.clone());
            }
        }
    }
    Ok(gaps)
}

fn save(selection: &Selection, path: &Path, scratch: &Path, watch: Option<&Watch>) -> anyhow::Result<Files> {
    let Some(watch) = watch else {
        let empty = Files::empty(selection.inspect()?.0);
        empty.save(path, &|| Ok(()))?;
        return Ok(empty);
    };
    selection.save(path, scratch, &|| Ok(watch.poll()?))
}
