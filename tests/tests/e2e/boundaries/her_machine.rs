//! A root agent beside an unprivileged user, who has a folder of her own and no account.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use lantern_tests::Lab;
use serde_json::Value;
use tempfile::TempDir;

use crate::faults::leave_out;

pub const HER: u32 = 61001;

pub struct HerMachine {
    pub lab: Lab,
    folder: TempDir,
}

impl HerMachine {
    /// `None` unless this is root. The agent's home lies under a folder that she cannot enter.
    pub fn new() -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            leave_out("only root can act for another user");
            return None;
        }
        let lab = Lab::new();
        fs::set_permissions(lab.root(), Permissions::from_mode(0o700)).unwrap();
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        give(folder.path(), HER);
        Some(Self { lab, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes `agent.toml`, in which `HERS` stands for her folder.
    pub fn policy(&self, text: &str) {
        self.lab.agent.write("agent.toml", text.replace("HERS", self.folder.path().to_str().unwrap()));
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
        give(&self.path(name), HER);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn link(&self, name: &str, target: &Path) {
        symlink(target, self.path(name)).unwrap();
        give(&self.path(name), HER);
    }

    /// A file of the run's, as the bench has it.
    pub fn output(&self, run: &str, name: &str) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("copy");
        self.lab.cli(&["file", run, name, "--out", copy.to_str().unwrap()]);
        fs::read_to_string(copy).ok()
    }

    pub fn log(&self, run: &Value) -> String {
        self.lab.cli(&["logs", run["id"].as_str().unwrap()]).ok().text()
    }
}

pub fn give(path: &Path, user: u32) {
    lchown(path, Some(user), Some(user)).unwrap();
}

#[track_caller]
pub fn assert_ended(run: &Value, state: &str, words: &str) {
    assert!(run["state"] == state && run["reason"].as_str().unwrap().contains(words), "{run:#}");
}
