//! From the names in a job to the files that the policy gives them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use rusqlite::Connection;

use crate::policy::Policy;
use crate::snapshot::log::{self, Encoding, LONGEST_LINE_BYTES, Line};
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
    ensure!(std::fs::metadata(path)?.is_file(), "it is not a regular file; correct its path in agent.toml");
    let mut file = BufReader::new(File::open(path)?);
    let connection = Connection::open(database)?;
    connection.execute_batch(&format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {}", log::TABLE))?;
    let Some(watch) = watch else { return Ok(0) };
    let encoding = Encoding::detect(file.fill_buf()?);
    let transaction = connection.unchecked_transaction()?;
    let mut insert = connection.prepare("INSERT INTO log VALUES (?1, ?2)")?;
    let (mut line, mut bad) = (Vec::new(), 0);
    for number in 1_i64.. {
        watch.poll()?;
        let whole = read_line(&mut file, encoding.newline(), &mut line)?;
        match Line::read(&line, encoding) {
            last if !whole && !last.is_finished() => {}
            Line::Json(text) => _ = insert.execute((number, &*text))?,
            Line::Blank => {}
            Line::Bad => bad += 1,
        }
        if !whole {
            break;
        }
    }
    transaction.commit()?;
    Ok(bad)
}

/// Returns whether the line has its line end. Of one that is too long, only enough to show that is kept.
fn read_line(file: &mut impl BufRead, newline: &[u8], line: &mut Vec<u8>) -> std::io::Result<bool> {
    line.clear();
    loop {
        let buffer = file.fill_buf()?;
        let end = buffer.chunks_exact(newline.len()).position(|unit| unit == newline);
        let taken = end.map_or(buffer.len(), |units| (units + 1) * newline.len());
        if line.len() <= LONGEST_LINE_BYTES {
            line.extend(&buffer[..taken]);
        }
        file.consume(taken);
        if end.is_some() || taken == 0 {
            return Ok(end.is_some());
        }
    }
}
