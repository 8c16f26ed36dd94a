//! A user of this machine, for a root agent to run a program as.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::unistd;
use rustix::fs::{Access, AtFlags, CWD, Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

/// The group `nogroup`, which owns nothing.
const NO_GROUP: u32 = 65534;
/// By which `systemctl --user` finds its manager.
pub const RUNTIME_VARIABLE: &str = "XDG_RUNTIME_DIR";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Its number, if it has no account.
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

impl User {
    /// By name, or else by number.
    pub fn named(name: &str) -> anyhow::Result<Self> {
        if let Ok(Some(account)) = unistd::User::from_name(name) {
            return Self::of_account(account);
        }
        // To the kernel, the greatest number means "stay as you are".
        let uid = name.parse().ok().filter(|uid| *uid != u32::MAX);
        Self::numbered(uid.with_context(|| format!("this machine has no user {name:?}; correct `user`"))?)
    }

    pub fn numbered(uid: u32) -> anyhow::Result<Self> {
        if let Ok(Some(account)) = unistd::User::from_uid(uid.into()) {
            return Self::of_account(account);
        }
        // The group of the same number is its own, unless that is somebody else's.
        let is_taken = matches!(unistd::Group::from_gid(uid.into()), Ok(Some(_)));
        let gid = if is_taken && uid != 0 { NO_GROUP } else { uid };
        Ok(Self { name: uid.to_string(), uid, gid, groups: vec![gid], home: "/nonexistent".into() })
    }

    fn of_account(account: unistd::User) -> anyhow::Result<Self> {
        let groups = unistd::getgrouplist(&CString::new(account.name.as_str())?, account.gid);
        let groups = groups.with_context(|| format!("cannot list the groups of {}", account.name))?;
        Ok(Self {
            name: account.name,
            uid: account.uid.as_raw(),
            gid: account.gid.as_raw(),
            groups: groups.into_iter().map(unistd::Gid::as_raw).collect(),
            home: account.dir,
        })
    }

    /// The variables that a login would set.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::from([
            ("HOME".to_owned(), self.home.display().to_string()),
            ("USER".to_owned(), self.name.clone()),
            ("LOGNAME".to_owned(), self.name.clone()),
        ]);
        if let Some(folder) = runtime_folder(self.uid) {
            variables.insert(RUNTIME_VARIABLE.to_owned(), folder);
        }
        variables
    }

    /// Does `work` with this user's rights to files and no more.
    ///
    /// Linux keeps ids for each thread, so the rest of the process is untouched. The real id stays root's, which
    /// keeps the user from signalling the thread.
    pub fn acting<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        let act = || {
            set_thread_groups(&self.group_ids())
                .and_then(|()| set_thread_res_gid(None, Gid::from_raw(self.gid), None))
                .and_then(|()| set_thread_res_uid(None, Uid::from_raw(self.uid), None))
                .with_context(|| format!("cannot become {self}; the agent needs CAP_SETUID and CAP_SETGID"))?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(act).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub(crate) fn group_ids(&self) -> Vec<Gid> {
        self.groups.iter().copied().map(Gid::from_raw).collect()
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name == self.uid.to_string() {
            write!(f, "user {}", self.uid)
        } else {
            write!(f, "{} (uid {})", self.name, self.uid)
        }
    }
}

/// It exists while the user is logged in, or lingers.
pub fn runtime_folder(uid: u32) -> Option<String> {
    let folder = format!("/run/user/{uid}");
    Path::new(&folder).is_dir().then_some(folder)
}

/// Whether the calling thread has this right to the path.
pub fn may(right: Access, path: &Path) -> std::io::Result<()> {
    Ok(rustix::fs::accessat(CWD, path, right, AtFlags::EACCESS)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_name_or_a_number() {
        assert_eq!(User::named("root").unwrap(), User::named("0").unwrap());
        let stranger = User::named("61234").unwrap();
        assert_eq!((stranger.gid, stranger.to_string()), (61234, "user 61234".into()));
        for name in ["no-such-user", "", "-1", "4294967295"] {
            assert!(User::named(name).unwrap_err().to_string().contains("has no user"), "{name}");
        }
    }
}
