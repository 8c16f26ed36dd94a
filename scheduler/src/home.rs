//! The coordinator's home: making it, its authority and own operator, backing it up, and moving its ledger.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use lantern_agent::identity;
use lantern_agent::terminal::{Usage, usage};
use lantern_jobs::durable::{self, PRIVATE};
use lantern_jobs::{moment, text};
use lantern_proto::authority::{self, Authority};
use lantern_proto::credentials::Credentials;
use lantern_proto::token::Role;

use crate::catalog::JOBS_FOLDER;
use crate::ledger::{Ledger, Location, Unreachable, Verdict};
use crate::settings::{self, LEDGER_FILE, Settings};
use crate::vault::Vault;

/// The operator whose certificate lies in the home.
pub const LOCAL_OPERATOR: &str = "local";
pub const PROGRAM: &str = "lantern";
pub const VAULT_FOLDER: &str = "snapshots";
/// The ledger's note of the coordinator that had it while it was built in, when runs named none.
pub const MOVED_FROM_NOTE: &str = "moved from";
const AUTHORITY_KEY: &str = "ca.key";
/// What `init` writes, the settings last, since they mark the home as made.
const FILES: [&str; 6] = [
    LEDGER_FILE,
    AUTHORITY_KEY,
    identity::AUTHORITY_FILE,
    identity::IDENTITY_FILE,
    identity::LINK_FILE,
    settings::FILE_NAME,
];

pub fn is_coordinators(home: &Path) -> bool {
    home.join(AUTHORITY_KEY).exists()
}

/// Makes the home with this `lantern.toml`, or leaves nothing of it.
pub fn init(home: &Path, settings_text: &str) -> anyhow::Result<()> {
    if let Some(found) = FILES.iter().find(|file| home.join(file).symlink_metadata().is_ok()) {
        return Err(usage(format!(
            "{} is already a home (it has {found}), and was left as it is; give another --home",
            home.display()
        )));
    }
    let settings = Settings::parse(settings_text).usage()?;
    durable::private_folder(home)?;
    let made = || {
        let mut ledger = connect(Ledger::create, &settings.ledger_location(home).usage()?)?;
        durable::private_folder(&home.join(JOBS_FOLDER))?;
        let (certificate, key) = Authority::generate()?;
        durable::write(&home.join(AUTHORITY_KEY), key.as_bytes(), PRIVATE)?;
        let mut credentials = Credentials::issued_by(
            &Authority::load(&certificate, &key)?,
            LOCAL_OPERATOR,
            settings.certificate_lifetime.duration(),
        )?;
        credentials.addresses = vec![settings::on_this_machine(&settings.listen)];
        identity::save(home, &credentials)?;
        durable::write(&home.join(settings::FILE_NAME), settings_text.as_bytes(), PRIVATE)?;
        ledger.add_peer(
            &authority::fingerprint(&credentials.public_key()?),
            &LOCAL_OPERATOR.parse()?,
            Role::Operator,
            moment::now(),
        )?;
        ledger.commit()
    };
    made().inspect_err(|_| FILES.iter().for_each(|file| drop(durable::remove(&home.join(file)))))
}

pub fn authority(home: &Path) -> anyhow::Result<Authority> {
    let (certificate, key) =
        (text::read(&home.join(identity::AUTHORITY_FILE))?, text::read(&home.join(AUTHORITY_KEY))?);
    Authority::load(&certificate, &key)
        .with_context(|| format!("the authority in {} is damaged; restore it from a backup", home.display()))
}

/// The home's own operator, renewed if it is time. With a broken `lantern.toml` it still works, so
/// that `status` can say what is wrong.
pub fn local_credentials(home: &Path) -> anyhow::Result<Credentials> {
    let mut credentials = identity::load(home)?;
    let Ok(settings) = Settings::load(home) else { return Ok(credentials) };
    let standbys = if settings.ledger.is_some() { settings.addresses() } else { Vec::new() };
    let own = settings::on_this_machine(&settings.listen);
    credentials.addresses = standbys.into_iter().filter(|address| *address != own).chain([own.clone()]).collect();
    credentials.addresses_fixed = true;
    if credentials.renew_from(&authority(home)?, settings.certificate_lifetime.duration())? {
        // If it cannot be kept, it is simply renewed again next time.
        let _ = identity::save(home, &credentials);
    }
    Ok(credentials)
}

pub fn open_ledger(home: &Path) -> anyhow::Result<Ledger> {
    connect(Ledger::open, &Settings::load(home).and_then(|settings| settings.ledger_location(home)).usage()?)
}

/// A database that answers and will not do is a fault in the configuration.
pub fn connect(how: fn(&Location) -> anyhow::Result<Ledger>, location: &Location) -> anyhow::Result<Ledger> {
    how(location).map_err(|cause| match location {
        Location::Postgres { .. } if !cause.is::<Unreachable>() => usage(cause),
        _ => cause,
    })
}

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
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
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

/// Moves the built-in ledger to PostgreSQL. `keys` are the lines of `lantern.toml` that name it.
pub fn move_ledger(home: &Path, keys: &str) -> anyhow::Result<Verdict> {
    let path = home.join(settings::FILE_NAME);
    let settings = Settings::load(home).usage()?;
    if settings.ledger.is_some() {
        return Err(usage(format!(
            "the ledger is already in PostgreSQL; to move {LEDGER_FILE} there instead, first remove `ledger` from {}",
            path.display()
        )));
    }
    let _lock = lantern_agent::home::lock(home, PROGRAM).usage()?;
    // A backup's settings may still name the old database's password file.
    let new_file = Settings::parse(keys).usage()?.ledger_password_file.is_some();
    let replaced =
        |line: &&str| new_file && Settings::parse(line).is_ok_and(|alone| alone.ledger_password_file.is_some());
    let old_text = text::read(&path)?;
    let moved_text: String =
        [keys].into_iter().chain(old_text.split_inclusive('\n').filter(|line| !replaced(line))).collect();
    let location = Settings::parse(&moved_text).and_then(|moved| moved.ledger_location(home)).usage()?;
    let mut source = open_ledger(home)?;
    let before = source.verify()?;
    if let Some(fault) = &before.fault {
        bail!("the ledger does not verify, so it was not moved: {fault}");
    }
    source.set_note(MOVED_FROM_NOTE, &settings.coordinator_name()).and_then(|()| source.commit())?;
    // A move that was cut short after its commit has only the rest to do.
    if !Ledger::open(&location).and_then(|mut target| target.verify()).is_ok_and(|found| found == before) {
        let mut target = connect(Ledger::create, &location)?;
        let after = source.copy_into(&mut target).and_then(|()| target.verify());
        let after = after.context("the move failed, so the built-in ledger stays in use")?;
        ensure!(
            after == before,
            "the copy does not verify, so the built-in ledger stays in use: {}",
            after.fault.unwrap_or_default()
        );
    }
    source.checkpoint()?;
    drop(source);
    durable::write(&path, moved_text.as_bytes(), PRIVATE)?;
    std::fs::rename(home.join(LEDGER_FILE), home.join("ledger.moved.db"))?;
    durable::sync_folder(home)?;
    Ok(before)
}
