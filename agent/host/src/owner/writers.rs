//! Who, besides root, can change what a path leads to: through the file, a link, or a folder on the way.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::unistd;
use rustix::fs::Mode;

/// Linux's own limit.
const MOST_LINKS: usize = 40;
const ACL: &str = "system.posix_acl_access";
const ACL_BYTES: usize = 8192;
const ACL_USER: u16 = 2;
const ACL_OWNING_GROUP: u16 = 4;
const ACL_GROUP: u16 = 8;
const ACL_WRITE: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Owner(u32),
    /// Through a group or an ACL.
    Granted(u32),
    Anyone,
    /// The name is still free, in a sticky folder such as `/tmp`.
    FirstComer,
}

pub struct Claim {
    pub writer: Writer,
    pub path: PathBuf,
}

/// `home` and the folders above it are passed over, unless the file lies right in one of the latter: whoever can
/// change those can change `agent.toml` too.
pub fn of(path: &Path, home: Option<&Path>) -> Vec<Claim> {
    let mut walk = Walk { claims: Vec::new(), links: 0, home };
    let real = walk.follow(PathBuf::new(), path);
    let nearest_folder = if real.is_dir() { Some(real.as_path()) } else { real.parent() };
    if let Some(folder) = nearest_folder
        && walk.is_above_home(folder)
        && Some(folder) != home
        && let Ok(found) = folder.symlink_metadata()
    {
        walk.note(folder, &found);
    }
    // The file says more than the folders that lead to it.
    walk.claims.reverse();
    walk.claims
}

struct Walk<'a> {
    claims: Vec<Claim>,
    links: usize,
    home: Option<&'a Path>,
}

impl Walk<'_> {
    fn follow(&mut self, mut real: PathBuf, path: &Path) -> PathBuf {
        for part in path.components() {
            if part == Component::ParentDir {
                real.pop();
                continue;
            }
            let folder = real.clone();
            real.push(part);
            let Ok(found) = real.symlink_metadata() else {
                if folder.metadata().is_ok_and(|found| is_sticky(&found) && has(&found, Mode::WOTH)) {
                    self.claims.push(Claim { writer: Writer::FirstComer, path: real.clone() });
                }
                continue;
            };
            if !self.is_above_home(&real) {
                self.note(&real, &found);
            }
            if found.is_symlink()
                && self.links < MOST_LINKS
                && let Ok(target) = fs::read_link(&real)
            {
                self.links += 1;
                real = self.follow(folder, &target);
            }
        }
        real
    }

    fn is_above_home(&self, folder: &Path) -> bool {
        self.home.is_some_and(|home| home.starts_with(folder))
    }

    fn note(&mut self, path: &Path, found: &Metadata) {
        let mut writers = Vec::new();
        // In a sticky folder, nobody can replace another's entry.
        let mode_counts = found.is_file() || found.is_dir() && !is_sticky(found);
        if found.uid() != 0 {
            writers.push(Writer::Owner(found.uid()));
        } else if mode_counts && has(found, Mode::WOTH) {
            writers.push(Writer::Anyone);
        } else if mode_counts && has(found, Mode::WGRP) {
            writers.extend(granted(path, found.gid()).into_iter().filter(|uid| *uid != 0).map(Writer::Granted));
        }
        self.claims.extend(writers.into_iter().map(|writer| Claim { writer, path: path.to_owned() }));
    }
}

fn has(found: &Metadata, bit: Mode) -> bool {
    Mode::from_raw_mode(found.mode()).contains(bit)
}

fn is_sticky(found: &Metadata) -> bool {
    has(found, Mode::SVTX)
}

/// Those whom the group's write bit lets in. With an ACL, that bit is the mask over its entries.
fn granted(path: &Path, gid: u32) -> Vec<u32> {
    let mut acl = [0; ACL_BYTES];
    let Ok(length) = rustix::fs::lgetxattr(path, ACL, &mut acl[..]) else { return members(gid) };
    // A version of four bytes, and then a tag, rights and an id for each entry.
    let (entries, _) = acl.get(4..length).unwrap_or_default().as_chunks::<8>();
    let mut users = Vec::new();
    for &[low, high, rights, _, id @ ..] in entries {
        match u16::from_le_bytes([low, high]) {
            _ if rights & ACL_WRITE == 0 => {}
            ACL_USER => users.push(u32::from_le_bytes(id)),
            ACL_GROUP => users.extend(members(u32::from_le_bytes(id))),
            ACL_OWNING_GROUP => users.extend(members(gid)),
            _ => {}
        }
    }
    users
}

fn members(gid: u32) -> Vec<u32> {
    if gid == 0 {
        return Vec::new();
    }
    // A group with no name goes with the user of its number, as in `User::numbered`.
    let Ok(Some(group)) = unistd::Group::from_gid(gid.into()) else { return vec![gid] };
    // A group does not list those whose first group it is.
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let local_names = accounts.lines().filter_map(|line| line.split(':').next());
    let names = local_names.chain(group.mem.iter().map(String::as_str)).chain([group.name.as_str()]);
    let users = names.filter_map(|name| unistd::User::from_name(name).ok().flatten());
    users.filter(|user| user.gid == group.gid || group.mem.contains(&user.name)).map(|user| user.uid.as_raw()).collect()
}
