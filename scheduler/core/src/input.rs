//! A write-back's `input`: the file on the bench, as it is sent and as it is kept.

use std::path::Path;

use anyhow::{Context, ensure};
use lantern_base::{config, durable};
use lantern_host::run_folder::RunFolder;
use lantern_jobs::kinds::writeback::Input;

/// The rows, as they travel to the agent.
pub fn encode(home: &Path, declared: &Path) -> anyhow::Result<String> {
    let json = serde_json::to_string(&Input::read(&config::resolve(home, declared))?)?;
    ensure!(json.len() <= lantern_proto::LARGEST_PAYLOAD_BYTES, "`input` is over 32 MiB; split it");
    Ok(json)
}

/// The same, and the file itself becomes the run's `input.csv` or the like, since the next run may overwrite it.
pub fn encode_and_keep(home: &Path, declared: &Path, folder: &RunFolder) -> anyhow::Result<String> {
    let path = config::resolve(home, declared);
    let version = || path.metadata().and_then(|found| Ok((found.len(), found.modified()?))).ok();
    let before = version();
    let json = encode(home, declared)?;
    let copy = folder.out().join("input").with_extension(path.extension().unwrap_or_default());
    let keep = || {
        durable::private_folder(&folder.out())?;
        std::fs::copy(&path, &copy)?;
        folder.seal()
    };
    keep().with_context(|| format!("cannot keep a copy of {}", path.display()))?;
    ensure!(version() == before, "{} changed while it was being read; run the job again", path.display());
    Ok(json)
}
