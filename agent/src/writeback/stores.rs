//! From the names in a job to the files that the policy gives them.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use lantern_jobs::stores::jsonl;
use rusqlite::Connection;

use super::engine::{Store, Target, Watch};
use crate::policy::Policy;
use crate::snapshot::{check_access, is_log};
use crate::symlinks;

pub fn target(policy: &Policy, name: &str) -> anyhow::Result<Target> {
    let store = policy.store(name)?;
    ensure!(!is_log(&store.path), "the store {name} is a log, which can be attached but not written");
    Ok(Target {
        store: Store { name: name.to_owned(), path: locate(name, &store.path)?, timezone: store.timezone.clone() },
        writable: store.writable.clone(),
        allow_triggers: store.allow_triggers.clone(),
        extensions: store.extensions.clone(),
        foreign_keys: store.foreign_keys,
        attached: Vec::new(),
    })
}

/// The database itself, behind any links that may be followed.
pub fn locate(name: &str, path: &Path) -> anyhow::Result<PathBuf> {
    check_access(path).and_then(|()| symlinks::resolve(path)).with_context(|| format!("the store {name}"))
}

/// A log becomes a database in `scratch`, which stays empty without a `watch` to read it under.
/// Returns the number of lines that are not JSON, for each log that has any.
pub fn attach(
    target: &mut Target,
    policy: &Policy,
    names: &[String],
    scratch: &Path,
    watch: Option<&Watch>,
) -> anyhow::Result<IndexMap<String, u64>> {
    let mut bad_lines = IndexMap::new();
    for (number, name) in names.iter().enumerate() {
        let store = policy.store(name)?;
        let path = if is_log(&store.path) {
            let path = scratch.join(format!("log-{number}.db"));
            let bad = load_log(&store.path, &path, watch)
                .with_context(|| format!("cannot read the store {name} ({})", store.path.display()))?;
            bad_lines.extend((bad > 0).then(|| (name.clone(), bad)));
            path
        } else {
            locate(name, &store.path)?
        };
        // The job's SQL may read its virtual tables.
        for extension in &store.extensions {
            if !target.extensions.contains(extension) {
                target.extensions.push(extension.clone());
            }
        }
        target.attached.push(Store { name: name.clone(), path, timezone: store.timezone.clone() });
    }
    Ok(bad_lines)
}

fn load_log(path: &Path, database: &Path, watch: Option<&Watch>) -> anyhow::Result<u64> {
    let file = crate::snapshot::open_log(path)?;
    let Some(watch) = watch else {
        Connection::open(database)?.execute_batch(jsonl::TABLE)?;
        return Ok(0);
    };
    Ok(jsonl::fill(database, file, &|| Ok(watch.poll()?))?.bad_lines)
}
