//! From the names in a job to the files that the policy gives them.

use std::path::Path;

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use lantern_jobs::stores::jsonl;
use rusqlite::Connection;

use crate::policy::Policy;
use crate::snapshot::{check_access, is_log};
use crate::writeback::engine::{Store, Target, Watch};

pub fn target(policy: &Policy, name: &str) -> anyhow::Result<Target> {
    let store = policy.store(name)?;
    ensure!(!is_log(&store.path), "the store {name} is a log, which can be attached but not written");
    check_access(&store.path).with_context(|| format!("the store {name}"))?;
    Ok(Target {
        store: Store { name: name.to_owned(), path: store.path.clone(), zone: store.zone()? },
        writable: store.writable.clone(),
        allow_triggers: store.allow_triggers.clone(),
        attached: Vec::new(),
    })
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
        let mut path = store.path.clone();
        if is_log(&store.path) {
            path = scratch.join(format!("log-{number}.db"));
            let bad = load_log(&store.path, &path, watch)
                .with_context(|| format!("cannot read the store {name} ({})", store.path.display()))?;
            bad_lines.extend((bad > 0).then(|| (name.clone(), bad)));
        } else {
            check_access(&path).with_context(|| format!("the store {name}"))?;
        }
        target.attached.push(Store { name: name.clone(), path, zone: store.zone()? });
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
