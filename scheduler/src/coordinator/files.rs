//! Noticing edits to `lantern.toml` and `jobs/`, without listing thousands of files every second.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lantern_jobs::moment;
use lantern_jobs::names::JobName;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde::{Deserialize, Serialize};

use super::Coordinator;
use crate::catalog::{Catalog, JOBS_FOLDER, Scanner};

const POLL: Duration = Duration::from_millis(250);
/// Some file systems send no notices, so the folder is listed anyway: often if it is small.
const FEW_JOBS: usize = 500;
const LIST_FEW_EVERY: Duration = Duration::from_secs(1);
const LIST_MANY_EVERY: Duration = Duration::from_secs(60);
/// An editor's save can make a file vanish, or be empty, for a moment.
const SETTLE: Duration = Duration::from_millis(150);
const FILES_NOTE: &str = "job files of ";
const PUBLISH_EVERY: Duration = Duration::from_secs(600);

pub struct Watcher {
    scanner: Scanner,
    folder: PathBuf,
    notices: Option<OwnedFd>,
    /// A notice has come since the folder was last listed.
    noticed: bool,
    listed: Instant,
}

/// Which job files a coordinator has, for the leader to compare with its own.
#[derive(Serialize, Deserialize)]
struct Published {
    at: Timestamp,
    digests: BTreeMap<JobName, String>,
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
    pub(super) fn catalog_is_fresh(&self) -> bool {
        self.watcher.try_lock().is_some_and(|mut watcher| !watcher.is_stale())
    }

    /// Takes in any edit made before this call. The engine sees it before its next request.
    pub fn refresh_catalog(&self) -> Arc<Catalog> {
        let mut watcher = self.watcher.lock();
        watcher.refresh();
        *self.catalog.write() = watcher.catalog();
        watcher.catalog()
    }

    /// Names the jobs whose files differ on another coordinator.
    pub(super) fn differing_files(&self) -> anyhow::Result<Vec<String>> {
        let Some(own_name) = &self.name else { return Ok(Vec::new()) };
        // Worked out only if there is another coordinator, since thousands of jobs take a while.
        let (own, now) = (LazyCell::new(|| digests(&self.catalog())), moment::now());
        let others = self.read_blocking(|ledger| ledger.notes::<Published>(FILES_NOTE))?.into_iter();
        // One that has been silent for a day has been taken out of service.
        let others =
            others.filter(|(name, published)| name != own_name && moment::ms_between(published.at, now) < 86_400_000);
        let differing = others.filter_map(|(name, Published { digests, .. })| {
            let jobs: std::collections::BTreeSet<&str> = own
                .keys()
                .chain(digests.keys())
                .filter(|job| own.get(*job) != digests.get(*job))
                .map(|job| &**job)
                .collect();
            let jobs = lantern_jobs::text::excerpt(&jobs.into_iter().collect::<Vec<_>>().join(", "), 300);
            (!jobs.is_empty())
                .then(|| format!("job files differ between this coordinator and {name}: {jobs}; copy jobs/ across"))
        });
        Ok(differing.collect())
    }
}

fn digests(catalog: &Catalog) -> BTreeMap<JobName, String> {
    let digest = |job: &lantern_jobs::job::Job| {
        blake3::hash(format!("{} {}", job.trigger, job.definition()).as_bytes()).to_hex()[..12].to_owned()
    };
    catalog.jobs.iter().map(|(name, job)| (name.clone(), job.as_deref().map_or("broken".into(), digest))).collect()
}

pub async fn watch(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let publishing = publish(coordinator.clone());
    let watching = tokio::task::spawn_blocking(move || {
        loop {
            coordinator.refresh_catalog();
            coordinator.keepers.retire_idle();
            std::thread::sleep(POLL);
        }
    });
    tokio::select! {
        failed = watching => Ok(failed?),
        never = publishing => never,
    }
}

/// Apart from the watching, which a silent database must not hold up.
async fn publish(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let Some(name) = &coordinator.name else { return std::future::pending().await };
    let mut last: Option<(Arc<Catalog>, Instant)> = None;
    loop {
        let catalog = coordinator.catalog();
        if !last.as_ref().is_some_and(|(known, at)| Arc::ptr_eq(known, &catalog) && at.elapsed() < PUBLISH_EVERY) {
            let (key, files) = (format!("{FILES_NOTE}{name}"), catalog.clone());
            let written = coordinator.read(move |ledger| {
                ledger.publish_note(&key, &Published { at: moment::now(), digests: digests(&files) })
            });
            last = written.await.ok().map(|()| (catalog, Instant::now()));
        }
        tokio::time::sleep(POLL).await;
    }
}
