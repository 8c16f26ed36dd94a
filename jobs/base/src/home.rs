//! Finding a program's home, and making sure that only one server uses it.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::config;

pub const AGENT_PROGRAM: &str = "lantern-agent";
/// Only an agent's home has this file.
pub const AGENT_JOURNAL: &str = "journal.db";

/// The given folder, else `$XDG_DATA_HOME/PROGRAM`, as an absolute path.
pub fn locate(given: Option<&Path>, program: &str) -> anyhow::Result<PathBuf> {
    let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|data| data.is_absolute());
    let default = || Some(data.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join(program));
    let home = given.map(Path::to_owned).or_else(default).context("there is no home folder; give --home")?;
    Ok(std::path::absolute(config::resolve(Path::new(""), home))?)
}

/// Held for as long as a server runs. The kernel lets go of it however the process ends.
pub struct Lock(#[expect(dead_code, reason = "held for its lock")] File);

pub fn lock(home: &Path, program: &str) -> anyhow::Result<Lock> {
    let path = home.join("serve.lock");
    let opened = File::options().write(true).create(true).truncate(false).open(&path);
    let mut file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => {
            // The number is only for the message below, so a full disk must not stop the start.
            let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
            Ok(Lock(file))
        }
        Err(TryLockError::WouldBlock) => bail!(
            "`{program} serve` is already running on {} (process {}); stop it first, or use another --home",
            home.display(),
            std::fs::read_to_string(&path).unwrap_or_default()
        ),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}
