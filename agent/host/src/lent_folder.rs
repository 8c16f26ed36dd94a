//! `$LANTERN_OUT` and `$TMPDIR` for a program that runs as another user, who cannot enter the agent's home.
//!
//! They lie in a new folder of root's among the machine's temporary files, so the user can fill them but not replace
//! them. Root only ever copies out of them, through descriptors, and they are emptied with the user's own rights.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lantern_base::durable;
use lantern_base::names::random_hex;
use rustix::fs::{Access, Mode, OFlags};

use crate::output_limits::{OUTPUT_BYTES, OUTPUT_DEPTH, OUTPUT_FILES};
use crate::owner;
use crate::process::Program;
use crate::user::{User, may};

const PREFIX: &str = "lantern-run-";
const INBOX: &str = "in";
/// The ending of the link in the home by which a lent folder is found again after a crash.
const RECORD_ENDING: &str = "lent";

pub struct LentFolder {
    record: PathBuf,
    top: PathBuf,
    user: User,
}

impl LentFolder {
    /// `name` lies in the home's scratch folder, and the record is made beside it.
    pub fn create(name: &Path, user: &User) -> anyhow::Result<Self> {
        let top = shared_folder(user)?.join(format!("{PREFIX}{}", random_hex(12)));
        let lent = Self { record: name.with_added_extension(RECORD_ENDING), top, user: user.clone() };
        durable::private_folder(durable::folder_of(name))?;
        durable::remove(&lent.record)?;
        let made = || {
            symlink(&lent.top, &lent.record)?;
            rustix::fs::mkdir(&lent.top, Mode::RWXU)?;
            for folder in [lent.out(), lent.scratch()] {
                rustix::fs::mkdir(&folder, Mode::RWXU)?;
                chown(&folder, Some(user.uid), Some(user.gid))?;
            }
            fs::set_permissions(&lent.top, Permissions::from_mode(0o711))
        };
        made().with_context(|| format!("cannot make the folder {} for {user}", lent.top.display()))?;
        Ok(lent)
    }

    /// The folder that a crash left. After a reboot anyone may have made one of that name, but not as root.
    pub(crate) fn recorded(record: &Path) -> Option<Self> {
        let top = fs::read_link(record).ok()?;
        let found = top.symlink_metadata().ok()?;
        if !found.is_dir() || found.uid() != 0 || !top.file_name()?.to_str()?.starts_with(PREFIX) {
            return None;
        }
        let uid =
            ["tmp", "out"].iter().find_map(|name| top.join(name).symlink_metadata().ok()).map_or(0, |it| it.uid());
        Some(Self { record: record.to_owned(), top, user: User::numbered(uid).ok()? })
    }

    pub fn out(&self) -> PathBuf {
        self.top.join("out")
    }

    pub fn scratch(&self) -> PathBuf {
        self.top.join("tmp")
    }

    /// Makes a folder for the user to read and not to change. `fill` gives the files that it has written there.
    pub fn inbox(&self, fill: impl FnOnce(&Path) -> anyhow::Result<Vec<PathBuf>>) -> anyhow::Result<PathBuf> {
        let inbox = self.top.join(INBOX);
        durable::private_folder(&inbox)?;
        let open_up = |folder: &Path| fs::set_permissions(folder, Permissions::from_mode(0o755));
        for file in fill(&inbox)? {
            fs::set_permissions(&file, Permissions::from_mode(0o400))?;
            chown(&file, Some(self.user.uid), Some(self.user.gid))?;
            file.ancestors().skip(1).take_while(|folder| *folder != inbox).try_for_each(open_up)?;
        }
        open_up(&inbox)?;
        Ok(inbox)
    }

    /// Points the program's `$LANTERN_OUT` and `$TMPDIR` here.
    pub fn brief(&self, program: &mut Program) {
        program.env.insert("LANTERN_OUT".into(), self.out().display().to_string());
        program.env.insert("TMPDIR".into(), self.scratch().display().to_string());
    }

    /// Copies the user's plain files from `out` into `kept`. Links are never followed.
    pub fn collect(&self, kept: &Path) -> anyhow::Result<()> {
        let mut copy = Collection { uid: self.user.uid, files: 0, bytes: 0, foreign: None };
        copy.folder(&open_itself(&self.out())?, kept, 0)?;
        match copy.foreign {
            Some(name) => bail!(
                "$LANTERN_OUT/{} does not belong to {}, so it was left out",
                name.strip_prefix(kept)?.display(),
                self.user
            ),
            None => Ok(()),
        }
    }

    /// Of the user's folders root removes only what is empty, so it deletes nothing that the user could not have.
    pub fn remove(self) -> anyhow::Result<()> {
        durable::remove(&self.top.join(INBOX))?;
        for folder in [self.out(), self.scratch()] {
            if folder.exists() && fs::remove_dir(&folder).is_err() {
                let emptied = self.user.acting(|| Ok(empty(&folder)?));
                emptied.with_context(|| format!("cannot empty {}", folder.display()))?;
                fs::remove_dir(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
            }
        }
        fs::remove_dir(&self.top).with_context(|| format!("cannot remove {}", self.top.display()))?;
        durable::remove(&self.record)
    }
}

/// Lifts each inner folder to the top rather than descending, so that no depth can exhaust the stack.
fn empty(top: &Path) -> io::Result<()> {
    let open_up = |folder: &Path| fs::set_permissions(folder, Permissions::from_mode(0o700));
    open_up(top)?;
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_type()?.is_dir() {
                let lifted = top.join(random_hex(12));
                open_up(&entry.path())?;
                fs::rename(entry.path(), &lifted)?;
                pending.push(lifted);
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        if folder != top {
            fs::remove_dir(&folder)?;
        }
    }
    Ok(())
}

/// `/var/tmp` comes before `/tmp`, which is often in memory.
fn shared_folder(user: &User) -> anyhow::Result<PathBuf> {
    let named = std::env::var_os("TMPDIR").map(PathBuf::from);
    for folder in named.into_iter().chain(["/var/tmp".into(), "/tmp".into()]) {
        let is_safe = folder.is_absolute() && owner::is_roots_alone(&folder) && may(Access::WRITE_OK, &folder).is_ok();
        if is_safe && user.acting(|| Ok(may(Access::EXEC_OK, &folder).is_ok()))? {
            return Ok(folder);
        }
    }
    bail!("{user} can enter neither /var/tmp nor /tmp; set the agent's TMPDIR to a folder of root's with mode 711")
}

struct Collection {
    uid: u32,
    files: usize,
    bytes: u64,
    /// Somebody else's file, moved or hard-linked in, which the user may have no right to read.
    foreign: Option<PathBuf>,
}

impl Collection {
    fn folder(&mut self, from: &File, to: &Path, depth: usize) -> anyhow::Result<()> {
        ensure!(depth <= OUTPUT_DEPTH, "$LANTERN_OUT has folders over {OUTPUT_DEPTH} deep");
        for entry in fs::read_dir(way_to(from)).context("$LANTERN_OUT cannot be read")? {
            let entry = entry?;
            let source = open_itself(&entry.path())?;
            let found = source.metadata()?;
            let target = to.join(entry.file_name());
            if !found.is_dir() && !found.is_file() {
                continue;
            }
            if found.uid() != self.uid {
                self.foreign = Some(target);
            } else if found.is_dir() {
                self.folder(&source, &target, depth + 1)?;
            } else {
                self.files += 1;
                self.bytes = self.bytes.saturating_add(found.len());
                ensure!(self.files <= OUTPUT_FILES, "$LANTERN_OUT holds over {OUTPUT_FILES} files");
                ensure!(self.bytes <= OUTPUT_BYTES, "$LANTERN_OUT holds over 1 GiB");
                durable::private_folder(to)?;
                let copy =
                    || io::copy(&mut File::open(way_to(&source))?.take(found.len()), &mut File::create(&target)?);
                copy().with_context(|| format!("its file {} could not be kept", entry.file_name().display()))?;
            }
        }
        Ok(())
    }
}

/// Opens a symlink as itself, and does not wait on a named pipe.
fn open_itself(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Leads to the open file, whatever has become of its name.
fn way_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
