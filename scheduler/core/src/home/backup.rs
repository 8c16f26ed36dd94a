//! `lantern backup`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use lantern_base::durable::{self, PRIVATE};
use lantern_base::terminal::{Usage, usage};
use lantern_base::text;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::{VAULT_FOLDER, open_ledger};
use crate::ledger::{Ledger, Location, Verdict};
use crate::settings::{self, LEDGER_FILE, Settings};
use crate::vault::Vault;

const MOST_COPIES: usize = 10;

/// Copies the home into a new folder that is itself a home, while the coordinator runs. Gives the
/// copy's verdict, and the snapshots that did not come across whole.
pub fn back_up(home: &Path, out: &Path) -> anyhow::Result<(Verdict, Vec<String>)> {
    let mut ledger = open_ledger(home)?;
    let out = std::path::absolute(out)?;
    if out.read_dir().map_or(out.exists(), |mut entries| entries.next().is_some()) {
        return Err(usage(format!("{} already exists; name a new folder", out.display())));
    }
    let parent =
        durable::folder_of(&out).canonicalize().with_context(|| format!("cannot use {}", out.display())).usage()?;
    if parent.starts_with(home.canonicalize()?) {
        return Err(usage("a backup cannot lie inside the home that it copies"));
    }
    let draft = tempfile::Builder::new().prefix(durable::TEMPORARY_PREFIX).tempdir_in(&parent)?;
    std::fs::set_permissions(draft.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    let mut copy = Ledger::create(&Location::Sqlite(draft.path().join(LEDGER_FILE)))?;
    ledger.copy_into(&mut copy)?;
    copy_folder(home, draft.path(), &|name| {
        name.starts_with(LEDGER_FILE) || ["tmp", "serve.lock", VAULT_FOLDER].contains(&name)
    })?;
    if ledger.is_shared() {
        let own = without_ledger(&text::read(&home.join(settings::FILE_NAME))?)?;
        durable::write(&draft.path().join(settings::FILE_NAME), own.as_bytes(), PRIVATE)?;
    }
    let digests = copy.snapshots()?.into_iter().map(|(_, kept)| kept.digest).collect();
    let broken = copy_vault(&home.join(VAULT_FOLDER), &draft.path().join(VAULT_FOLDER), &digests)?;
    let checked = (copy.verify()?, broken);
    drop(copy);
    std::fs::rename(draft.path(), &out).with_context(|| format!("cannot create {}", out.display()))?;
    durable::sync_folder(&parent)?;
    Ok(checked)
}

/// Gives those of `digests` that are damaged. A snapshot that is purged or pruned meanwhile can come across without its
/// pages, so the copy is made again until it is whole or has the same damage twice running.
fn copy_vault(from: &Path, to: &Path, digests: &BTreeSet<String>) -> anyhow::Result<Vec<String>> {
    let mut broken = Vec::new();
    for _ in 0..MOST_COPIES {
        durable::remove(to)?;
        if from.exists() {
            copy_folder(from, to, &|_| false)?;
        }
        let vault = Vault::open(to)?;
        let is_broken = |digest: &&String| {
            vault.holds(digest) && vault.get(digest).and_then(|snapshot| snapshot.export(&mut std::io::sink())).is_err()
        };
        let before = std::mem::replace(&mut broken, digests.iter().filter(is_broken).cloned().collect());
        if broken.is_empty() || broken == before {
            break;
        }
    }
    Ok(broken)
}

/// The vault's freed pages are holes, which a plain copy would fill.
fn copy_file(from: &Path, to: &Path) -> std::io::Result<()> {
    let mut source = File::open(from)?;
    let mut target = File::create(to)?;
    let found = source.metadata()?;
    target.set_permissions(found.permissions())?;
    let mut offset = 0;
    loop {
        let start = match seek(&source, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        offset = seek(&source, SeekFrom::Hole(start))?;
        seek(&source, SeekFrom::Start(start))?;
        seek(&target, SeekFrom::Start(start))?;
        std::io::copy(&mut (&mut source).take(offset - start), &mut target)?;
    }
    target.set_len(found.len().max(offset))?;
    target.sync_all()
}

/// A backup must use its own copy of the ledger, and not the database that it was taken from.
fn without_ledger(settings_text: &str) -> anyhow::Result<String> {
    let names_it = |line: &str| Settings::parse(line).is_ok_and(|alone| alone.ledger.is_some());
    let lines = settings_text.lines().map(|line| format!("{}{line}\n", if names_it(line) { "# " } else { "" }));
    let text: String = lines.collect();
    ensure!(Settings::parse(&text)?.ledger.is_none(), "write `ledger` on one line of {}", settings::FILE_NAME);
    Ok(text)
}

fn copy_folder(from: &Path, to: &Path, leave_out: &dyn Fn(&str) -> bool) -> anyhow::Result<()> {
    durable::private_folder(to)?;
    for entry in std::fs::read_dir(from).with_context(|| format!("cannot list {}", from.display()))? {
        let entry = entry?;
        let source = entry.path();
        let target = to.join(entry.file_name());
        let kind = entry.file_type()?;
        let copied = match () {
            () if leave_out(&entry.file_name().to_string_lossy()) => Ok(()),
            () if kind.is_dir() => copy_folder(&source, &target, &|_| false),
            () if kind.is_symlink() => std::fs::read_link(&source)
                .and_then(|link| std::os::unix::fs::symlink(link, &target))
                .map_err(Into::into),
            () if kind.is_file() => copy_file(&source, &target).map_err(Into::into),
            () => Ok(()),
        };
        // The coordinator may prune a file between the listing and the copy.
        if source.symlink_metadata().is_ok() {
            copied.with_context(|| format!("cannot copy {}", source.display()))?;
        }
    }
    Ok(durable::sync_folder(to)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    #[test]
    fn a_copy_has_the_same_bytes_and_the_same_holes() {
        let folder = tempfile::tempdir().unwrap();
        let from = folder.path().join("from");
        let to = folder.path().join("to");
        let file = File::create(&from).unwrap();
        file.write_all_at(b"first", 1 << 20).unwrap();
        file.write_all_at(b"second", 5 << 20).unwrap();
        file.set_len(8 << 20).unwrap();
        copy_file(&from, &to).unwrap();
        assert!(std::fs::read(&to).unwrap() == std::fs::read(&from).unwrap());
        assert!(to.metadata().unwrap().blocks() * 512 < 1 << 20);
    }
}
