//! Noticing that the leader and a standby have different job files.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lantern_base::moment;
use lantern_base::names::JobName;
use serde::{Deserialize, Serialize};

use super::Coordinator;
use crate::catalog::Catalog;

const POLL: Duration = Duration::from_millis(250);
const FILES_NOTE: &str = "job files of ";
const PUBLISH_EVERY: Duration = Duration::from_secs(600);

/// Which job files a coordinator has, for the leader to compare with its own.
#[derive(Serialize, Deserialize)]
struct Published {
    at: Timestamp,
    digests: BTreeMap<JobName, String>,
}

impl Coordinator {
    /// Names the jobs whose files differ on another coordinator.
    pub(crate) fn differing_files(&self) -> anyhow::Result<Vec<String>> {
        let Some(own_name) = &self.name else { return Ok(Vec::new()) };
        // Worked out only if there is another coordinator, since thousands of jobs take a while.
        let own = LazyCell::new(|| digests(&self.catalog()));
        let now = moment::now();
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
            let jobs = lantern_base::text::excerpt(&jobs.into_iter().collect::<Vec<_>>().join(", "), 300);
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

/// Apart from the watching of the files, which a silent database must not hold up.
pub async fn publish(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let Some(name) = &coordinator.name else { return std::future::pending().await };
    let mut last: Option<(Arc<Catalog>, Instant)> = None;
    loop {
        let catalog = coordinator.catalog();
        if !last.as_ref().is_some_and(|(known, at)| Arc::ptr_eq(known, &catalog) && at.elapsed() < PUBLISH_EVERY) {
            let key = format!("{FILES_NOTE}{name}");
            let files = catalog.clone();
            let written = coordinator.read(move |ledger| {
                ledger.publish_note(&key, &Published { at: moment::now(), digests: digests(&files) })
            });
            last = written.await.ok().map(|()| (catalog, Instant::now()));
        }
        tokio::time::sleep(POLL).await;
    }
}
