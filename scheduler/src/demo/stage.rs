//! All that the demo sets up, owned by one value so that every way out clears it away.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use lantern_base::span::Span;
use lantern_base::stop::{Halt, Stop};
use tempfile::TempDir;

use super::piper::Piper;
use super::processes::{Background, Launcher};
use super::stand_in::StandIn;

/// For any one command or wait. It is only there to end a hang, so it allows for a very busy machine.
const PATIENCE: Span = Span::seconds(60);
const POLL: Duration = Duration::from_millis(50);

/// The fields are dropped in this order, so the folder goes once nothing can write to it.
pub struct Stage {
    pub servers: Vec<Background>,
    pub piper: Piper,
    pub telegram: StandIn,
    pub launcher: Launcher,
    interrupt: Stop,
    folder: TempDir,
}

impl Stage {
    pub fn set_up(interrupt: &Stop) -> anyhow::Result<Self> {
        let parent = std::env::temp_dir();
        let folder = (parent.canonicalize())
            .and_then(|parent| tempfile::Builder::new().prefix("lantern-demo-").tempdir_in(parent))
            .with_context(|| format!("cannot make a folder in {}; set TMPDIR to another", parent.display()))?;
        ensure!(folder.path().to_str().is_some(), "{} is not UTF-8; set TMPDIR to another folder", parent.display());
        let launcher = Launcher::new(folder.path())?;
        let telegram = StandIn::start()?;
        let piper = Piper::start(folder.path(), &launcher).context("cannot start the simulated Piper")?;
        Ok(Self { servers: Vec::new(), piper, telegram, launcher, interrupt: interrupt.clone(), folder })
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root().join(relative)
    }

    /// Raised by an interrupt, or when one step has taken far too long.
    pub fn patience(&self) -> Stop {
        self.interrupt.within(PATIENCE)
    }

    /// An error if something that should be running has stopped.
    pub fn check(&self) -> anyhow::Result<()> {
        self.servers.iter().try_for_each(Background::check)?;
        self.piper.check()
    }

    /// Asks again and again until there is an answer.
    pub fn wait_for<T>(&self, what: &str, mut ask: impl FnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
        let patience = self.patience();
        loop {
            self.check()?;
            if let Some(answer) = ask()? {
                return Ok(answer);
            }
            match patience.sleep(POLL) {
                Err(halt @ Halt::TimedOut(_)) => return Err(halt).context(format!("waiting for {what}")),
                slept => slept?,
            }
        }
    }

    /// As dropping it does, but a folder that cannot be removed is an error.
    pub fn clear_away(self) -> anyhow::Result<()> {
        let Self { servers, piper, telegram, launcher, folder, .. } = self;
        drop((servers, piper, telegram, launcher));
        folder.close().context("cannot remove the demo's folder")
    }
}
