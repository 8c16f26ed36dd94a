//! Whose code a command runs. Root must not run what another user can change, so such a command runs as that user.

mod code;
mod programs;
mod shell;
#[cfg(test)]
mod tests;
mod writers;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::bail;

use crate::process::Program;
use crate::user::User;
use code::Role;
use writers::{Claim, Writer};

/// The user other than root who can change a command's code, and the path that shows it.
pub struct Owner {
    pub user: User,
    pub path: PathBuf,
}

/// `None` if root alone can change it. The agent's `home` is root's own, whatever folder it lies in.
pub fn of(program: &Program, home: &Path) -> anyhow::Result<Option<Owner>> {
    let real_home = home.canonicalize().unwrap_or_else(|_| home.to_owned());
    let mut claims: Vec<Claim> = Vec::new();
    for code in code::of(program, home) {
        let found = writers::of(&code.path, Some(&real_home));
        claims.extend(found.into_iter().filter(|claim| match claim.writer {
            Writer::Owner(_) | Writer::Granted(_) => true,
            Writer::Anyone => code.role != Role::Folder,
            Writer::FirstComer => code.role == Role::Script,
        }));
    }
    // Who else may write an owner's files is that owner's affair.
    if claims.iter().any(|claim| matches!(claim.writer, Writer::Owner(_))) {
        claims.retain(|claim| matches!(claim.writer, Writer::Owner(_)));
    }
    let mut owner: Option<Owner> = None;
    for Claim { writer, path } in claims {
        let uid = match writer {
            Writer::Owner(uid) | Writer::Granted(uid) => uid,
            Writer::Anyone => bail!(
                "any user can write {}, so it is not run as root; close that with `chmod o-w`, or set `user`",
                path.display()
            ),
            Writer::FirstComer => bail!("{} does not exist, and any user could make it", path.display()),
        };
        match &owner {
            None => owner = Some(Owner { user: User::numbered(uid)?, path }),
            Some(first) if first.user.uid == uid => {}
            Some(first) => bail!(
                "{} can change {} and {} can change {}, so it is unclear as whom it should run; set `user`",
                first.user,
                first.path.display(),
                User::numbered(uid)?,
                path.display()
            ),
        }
    }
    Ok(owner)
}

/// The program and the scripts that a command names.
pub fn scripts(program: &Program, home: &Path) -> Vec<PathBuf> {
    code::of(program, home).into_iter().filter(|code| code.role == Role::Script).map(|code| code.path).collect()
}

/// The program's `PATH` without the folders in which another user could put a program for root to find.
pub fn roots_search_path(program: &Program) -> anyhow::Result<OsString> {
    let search = program.search_path();
    // No file has this name, so the answer is who could make one.
    let is_closed = |folder: &PathBuf| is_roots_alone(&program.cwd.join(folder).join(".lantern-no-such-program"));
    let closed: Vec<PathBuf> = std::env::split_paths(&search).filter(is_closed).collect();
    // An empty PATH would mean the working folder.
    Ok(if closed.is_empty() { "/usr/bin:/bin".into() } else { std::env::join_paths(closed)? })
}

pub(crate) fn is_roots_alone(path: &Path) -> bool {
    writers::of(path, None).is_empty()
}
