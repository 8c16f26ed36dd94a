//! Noticing edits to `lantern.toml` and `jobs/`, without listing thousands of files every second.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::Coordinator;
use crate::catalog::{Catalog, JOBS_FOLDER, Scanner};

const POLL: Duration = Duration::from_millis(250);
/// Some file systems send no notices, so the folder is listed anyway: often if it is small.
const FEW_JOBS: usize = 500;
const LIST_FEW_EVERY: Duration = Duration::from_secs(1);
const LIST_MANY_EVERY: Duration = Duration::from_secs(60);
/// An editor's save can make a file vanish, or be empty, for a moment.
const SETTLE: Duration = Duration::from_millis(150);

pub struct Watcher {
    scanner: Scanner,
    folder: PathBuf,
    notices: Option<OwnedFd>,
    /// A notice has come since the folder was last listed.
    noticed: bool,
    listed: Instant,
}

impl Watcher {
    pub fn new(home: &Path) -> anyhow::Result<Self> {
        let folder = home.join(JOBS_FOLDER);
        let notices = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .ok()
            .filter(|notices| subscribe(notices, &folder));
        Ok(Self { scanner: Scanner::new(home)?, folder, notices, noticed: false, listed: Instant::now() })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.scanner.catalog.clone()
    }

    fn is_stale(&mut self) -> bool {
        self.noticed |= self.notices.as_ref().is_none_or(|notices| {
            let mut buffer = [0; 4096];
            std::iter::from_fn(|| rustix::io::read(notices, &mut buffer).ok()).count() > 0
        });
        let few = self.scanner.catalog.jobs.len() <= FEW_JOBS;
        let overdue = self.listed.elapsed() > if few { LIST_FEW_EVERY } else { LIST_MANY_EVERY };
        self.noticed || overdue || self.scanner.has_links || self.scanner.settings_changed()
    }

    fn refresh(&mut self) {
        if !self.is_stale() {
            return;
        }
        self.noticed = false;
        // Again each time, in case the folder itself was replaced.
        self.notices.as_ref().inspect(|notices| _ = subscribe(notices, &self.folder));
        let before = self.catalog();
        let lost_a_job =
            |after: &Catalog| before.jobs.iter().any(|(name, job)| job.is_ok() && !after.jobs.contains_key(name));
        let settings_emptied =
            |after: &Catalog| after.settings.timezone.is_none() && before.settings.timezone.is_some();
        if self.scanner.scan() && (lost_a_job(&self.scanner.catalog) || settings_emptied(&self.scanner.catalog)) {
            std::thread::sleep(SETTLE);
            self.scanner.scan();
        }
        self.listed = Instant::now();
    }
}

fn subscribe(notices: &OwnedFd, folder: &Path) -> bool {
    let changes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    inotify::add_watch(notices, folder, changes | WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF).is_ok()
}

impl Coordinator {
    /// Whether `refresh_catalog` has nothing to do. It is quick enough for an async task.
    pub(crate) fn catalog_is_fresh(&self) -> bool {
        self.watcher.try_lock().is_some_and(|mut watcher| !watcher.is_stale())
    }

    /// Takes in any edit made before this call. The engine sees it before its next request.
    pub fn refresh_catalog(&self) -> Arc<Catalog> {
        let mut watcher = self.watcher.lock();
        watcher.refresh();
        *self.catalog.write() = watcher.catalog();
        watcher.catalog()
    }
}

pub async fn watch(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let watching = tokio::task::spawn_blocking(move || {
        loop {
            coordinator.refresh_catalog();
            coordinator.supervisors.retire_idle();
            std::thread::sleep(POLL);
        }
    });
    Ok(watching.await?)
}
