//! The operator's files as they are now: `lantern.toml` and `jobs/`, checked against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use lantern_base::config::{Invalid, Source};
use lantern_base::names::JobName;
use lantern_base::text;
use lantern_jobs::job::{Host, Job};

use crate::settings::{self, Settings};

pub const JOBS_FOLDER: &str = "jobs";
/// Editors keep locks and unsaved text under names that start so.
pub const EDITORS_OWN: [char; 2] = ['.', '#'];

pub type Loaded = Result<Arc<Job>, String>;

#[derive(Clone, Default)]
pub struct Catalog {
    /// The last good ones.
    pub settings: Arc<Settings>,
    pub jobs: BTreeMap<JobName, Loaded>,
    /// What is wrong outside any one job: `lantern.toml`, the folder, a file's name.
    pub faults: Vec<String>,
}

/// Tells one version of a file from another without reading it.
type Stamp = (u64, u64, i64, i64);

/// Reads the files again and again, parsing only those that changed.
pub struct Scanner {
    home: PathBuf,
    settings_stamp: Option<Stamp>,
    settings_fault: Option<String>,
    parsed: BTreeMap<JobName, (Option<Stamp>, Loaded)>,
    pub has_links: bool,
    pub catalog: Arc<Catalog>,
}

impl Scanner {
    /// Fails if `lantern.toml` cannot be used, since there is no last good one yet.
    pub fn new(home: &Path) -> anyhow::Result<Self> {
        let catalog = Arc::new(Catalog { settings: Arc::new(Settings::load(home)?), ..Catalog::default() });
        let mut scanner = Self {
            home: home.to_owned(),
            settings_stamp: None,
            settings_fault: None,
            parsed: BTreeMap::new(),
            has_links: false,
            catalog,
        };
        scanner.scan();
        Ok(scanner)
    }

    pub fn settings_changed(&self) -> bool {
        stamp(&self.home.join(settings::FILE_NAME)).is_none_or(|stamp| Some(stamp) != self.settings_stamp)
    }

    /// True if the catalog was replaced.
    pub fn scan(&mut self) -> bool {
        let mut settings = self.catalog.settings.clone();
        let stamp_now = stamp(&self.home.join(settings::FILE_NAME));
        let mut changed = stamp_now.is_none() || stamp_now != self.settings_stamp;
        if changed {
            self.settings_stamp = stamp_now;
            match Settings::load(&self.home) {
                Ok(loaded) => {
                    settings = Arc::new(loaded);
                    self.settings_fault = None;
                }
                Err(cause) => self.settings_fault = Some(format!("{cause:#}")),
            }
            if settings.timezone != self.catalog.settings.timezone {
                self.parsed.values_mut().for_each(|(stamp, _)| *stamp = None);
            }
        }
        let mut faults: Vec<String> = self.settings_fault.iter().cloned().collect();
        match self.job_files(&mut faults) {
            Ok(files) => changed |= self.parse(files, &settings),
            // A folder that cannot be listed is not an empty one.
            Err(cause) => faults.push(format!("{cause:#}")),
        }
        changed |= faults != self.catalog.faults;
        if changed {
            let jobs = self.parsed.iter().map(|(name, (_, loaded))| (name.clone(), loaded.clone())).collect();
            self.catalog = Arc::new(Catalog::checked(settings, jobs, faults));
        }
        changed
    }

    fn job_files(&mut self, faults: &mut Vec<String>) -> anyhow::Result<BTreeMap<JobName, PathBuf>> {
        let folder = self.home.join(JOBS_FOLDER);
        let entries = std::fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut files = BTreeMap::new();
        self.has_links = false;
        for entry in entries.with_context(|| format!("cannot list {}", folder.display()))? {
            let file = entry.file_name().to_string_lossy().into_owned();
            if file.starts_with(EDITORS_OWN) {
                continue;
            }
            let Some(stem) = file.strip_suffix(".toml") else {
                if file.to_lowercase().ends_with(".toml") || file.ends_with(".toml.txt") {
                    faults.push(format!("jobs/{file} is not read; end its name in .toml"));
                }
                continue;
            };
            self.has_links |= entry.file_type().is_ok_and(|kind| kind.is_symlink());
            match stem.parse() {
                Ok(name) => drop(files.insert(name, entry.path())),
                Err(cause) => faults.push(format!("jobs/{file}: {cause}")),
            }
        }
        faults.sort();
        Ok(files)
    }

    fn parse(&mut self, files: BTreeMap<JobName, PathBuf>, settings: &Settings) -> bool {
        let zone = settings.zone();
        let known = self.parsed.len();
        self.parsed.retain(|name, _| files.contains_key(name));
        let mut changed = self.parsed.len() != known;
        for (name, path) in files {
            let stamp = stamp(&path);
            if stamp.is_none() || self.parsed.get(&name).is_none_or(|(known, _)| *known != stamp) {
                let job = text::read(&path).and_then(|text| Job::parse(name.clone(), &text, &zone));
                self.parsed.insert(name, (stamp, job.map(Arc::new).map_err(|cause| format!("{cause:#}"))));
                changed = true;
            }
        }
        changed
    }
}

/// `None` if it is missing, or so fresh that another write could yet get the same time.
fn stamp(path: &Path) -> Option<Stamp> {
    let found = path.metadata().ok()?;
    let fresh =
        SystemTime::now().duration_since(found.modified().ok()?).is_ok_and(|age| age < Duration::from_millis(20));
    (!fresh).then(|| (found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
}

impl Catalog {
    /// Turns each job that names something missing, or that follows itself, into an error.
    pub fn checked(settings: Arc<Settings>, mut jobs: BTreeMap<JobName, Loaded>, faults: Vec<String>) -> Self {
        let mut unsound = Vec::new();
        for job in jobs.values().flatten() {
            if let Err(fault) = references(job, &jobs, &settings) {
                unsound.push((job.name.clone(), Err(located(job, &fault))));
            }
        }
        jobs.extend(unsound);
        Self { settings, jobs, faults }
    }

    pub fn no_such_job(&self, name: &str) -> String {
        match text::nearest(name, self.jobs.keys().map(|name| &**name)) {
            Some(near) => format!("there is no job {name:?}; the nearest is {near}"),
            None => format!("there is no job {name:?}; write jobs/{name}.toml, or see `lantern new`"),
        }
    }
}

pub fn located(job: &Job, fault: &Invalid) -> String {
    fault.located(Source { file: &format!("jobs/{}.toml", job.name), text: &job.source }).to_string()
}

fn references(job: &Job, jobs: &BTreeMap<JobName, Loaded>, settings: &Settings) -> Result<(), Invalid> {
    for (key, names) in [("alert", &job.alert), ("send", &job.send)] {
        for name in names {
            settings.channel(name).map_err(|cause| Invalid::new(key, cause))?;
        }
    }
    let judges: anyhow::Result<Vec<_>> = job.kind.judges().into_iter().map(|name| settings.judge(name)).collect();
    let judges = judges.map_err(|cause| Invalid::new("judge", cause))?;
    if let Some(label) =
        job.kind.correct_labels().iter().find(|label| !judges.iter().any(|judge| judge.may_give(label)))
    {
        return Err(Invalid::new("correct", format!("{label:?} is not among the `labels` of its judges")));
    }
    if let Some(leader) = leader_of(job)
        && !jobs.contains_key(leader)
    {
        let near = text::nearest(leader, jobs.keys().map(|name| &**name)).unwrap_or_default();
        return Err(Invalid::new("after", format!("there is no job {:?} to follow; the nearest is {near}", &**leader)));
    }
    for (key, wanted) in job.run_files() {
        let Some(source) = jobs.get(&wanted.job) else {
            let near = text::nearest(&wanted.job, jobs.keys().map(|name| &**name)).unwrap_or_default();
            return Err(Invalid::new(key, format!("there is no job {:?}; the nearest is {near}", &*wanted.job)));
        };
        if job.host != Host::Bench && source.as_ref().is_ok_and(|source| source.kind.needs_freeze()) {
            return Err(Invalid::new(key, format!("the files of {} are sealed, and so stay on the bench", wanted.job)));
        }
    }
    cycle(job, |name| jobs.get(name)?.as_deref().ok())
}

fn leader_of(job: &Job) -> Option<&JobName> {
    job.trigger.leader().map(|(leader, _)| leader)
}

/// Fails if following `after` from this job leads back to it.
pub fn cycle<'a>(job: &'a Job, find: impl Fn(&JobName) -> Option<&'a Job>) -> Result<(), Invalid> {
    let mut chain = vec![&*job.name];
    let mut seen = BTreeSet::new();
    for leader in
        std::iter::successors(leader_of(job), |name| leader_of(find(name)?)).take_while(|name| seen.insert(*name))
    {
        chain.push(leader);
        if *leader == job.name {
            return Err(Invalid::new(
                "after",
                format!("`after` makes a cycle ({}); give one of them another trigger", chain.join(" after ")),
            ));
        }
    }
    Ok(())
}
