//! `lantern backup`.

use std::path::Path;

use anyhow::{Context, ensure};
use lantern_base::durable::{self, PRIVATE};
use lantern_base::terminal::{Usage, usage};
use lantern_base::text;

use super::{VAULT_FOLDER, open_ledger};
use crate::ledger::{Ledger, Location, Verdict};
use crate::settings::{self, LEDGER_FILE, Settings};
use crate::vault::Vault;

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
    copy_folder(home, draft.path(), &|name| name.starts_with(LEDGER_FILE) || ["tmp", "serve.lock"].contains(&name))?;
    if ledger.is_shared() {
        let own = without_ledger(&text::read(&home.join(settings::FILE_NAME))?)?;
        durable::write(&draft.path().join(settings::FILE_NAME), own.as_bytes(), PRIVATE)?;
    }
    let vault = Vault::open(draft.path().join(VAULT_FOLDER))?;
    let digests: std::collections::BTreeSet<String> =
        copy.snapshots()?.into_iter().map(|(_, kept)| kept.digest).collect();
    let broken = |digest: &String| {
        vault.holds(digest) && vault.get(digest).and_then(|snapshot| snapshot.export(&mut std::io::sink())).is_err()
    };
    let checked = (copy.verify()?, digests.into_iter().filter(broken).collect());
    drop((copy, vault));
    std::fs::rename(draft.path(), &out).with_context(|| format!("cannot create {}", out.display()))?;
    durable::sync_folder(&parent)?;
    Ok(checked)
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
            () if kind.is_file() => std::fs::copy(&source, &target)
                .and_then(|_| std::fs::File::open(&target)?.sync_all())
                .map_err(Into::into),
            () => Ok(()),
        };
        // The coordinator may prune a file between the listing and the copy.
        if source.symlink_metadata().is_ok() {
            copied.with_context(|| format!("cannot copy {}", source.display()))?;
        }
    }
    Ok(durable::sync_folder(to)?)
}
