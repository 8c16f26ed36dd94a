//! Taking on new, edited and removed job files. A broken one keeps its last good definition.

use std::sync::Arc;

use lantern_base::config::Invalid;
use lantern_base::names::JobName;
use lantern_jobs::job::{Followed, Job};

use super::Schedules;
use crate::catalog::{self, Catalog};
use crate::engine::batch::Batch;
use crate::engine::changes;
use crate::planner::{self, Memory};

/// What a job's file means for its schedule.
pub enum Review {
    Unchanged,
    /// With the memory that its schedule starts from.
    Changed(Box<Memory>),
    Refused(Invalid),
}

impl Schedules {
    /// Gives the jobs whose files are gone. Each of those is then to be removed, and each other one reviewed.
    pub fn begin_reload(&mut self, catalog: Arc<Catalog>) -> Vec<JobName> {
        self.catalog = catalog;
        let gone = self.all().filter(|(name, schedule)| schedule.has_file() && !self.catalog.jobs.contains_key(*name));
        gone.map(|(name, _)| name.clone()).collect()
    }

    pub fn end_reload(&mut self) {
        self.followers.clear();
        for job in self.jobs.values().filter_map(|schedule| schedule.job.as_ref()) {
            if let Some(followed) = job.trigger.followed() {
                self.followers.entry(followed.clone()).or_default().push(job.clone());
            }
        }
    }

    pub fn review(&mut self, batch: &mut Batch, job: &Job) -> anyhow::Result<Review> {
        let schedule = self.entry(&job.name);
        let rescheduled = schedule.memory.schedule != job.trigger.to_string();
        if !rescheduled && schedule.job.as_ref().is_some_and(|old| old.source == job.source) {
            return Ok(Review::Unchanged);
        }
        let mut memory = schedule.memory.clone();
        // A cycle can also close through another job's last good definition.
        let current = |name: &JobName| {
            self.catalog.jobs.get(name)?.as_deref().ok().or_else(|| self.jobs.get(name)?.job.as_deref())
        };
        if let Err(fault) = catalog::cycle(job, current) {
            return Ok(Review::Refused(fault));
        }
        let followed_at = match job.trigger.followed() {
            Some(Followed::Job(leader, on)) if rescheduled => {
                self.jobs.get(leader).and_then(|schedule| schedule.memory.last_end(*on))
            }
            Some(Followed::Change(target)) if rescheduled => changes::last_to(batch, target)?,
            _ => None,
        };
        Ok(match planner::adopt(job, &mut memory, followed_at, batch.now()) {
            Ok(()) => Review::Changed(Box::new(memory)),
            Err(cause) => Review::Refused(Invalid::new("at", cause)),
        })
    }

    /// The same text, which may have been read under other settings.
    pub fn keep(&mut self, job: &Arc<Job>) {
        self.entry(&job.name).job = Some(job.clone());
    }

    pub fn define(&mut self, batch: &mut Batch, job: &Arc<Job>, mut memory: Memory) -> anyhow::Result<()> {
        let schedule = self.entry(&job.name);
        // Runs of the old definition may have ended since the review.
        memory.ended = std::mem::take(&mut schedule.memory.ended);
        memory.last = schedule.memory.last.take();
        memory.alerted = std::mem::take(&mut schedule.memory.alerted);
        memory.failures = std::mem::take(&mut schedule.memory.failures);
        batch.ledger.define_job(&job.name, Some(&job.source), &memory, batch.now())?;
        schedule.job = Some(job.clone());
        schedule.memory = memory;
        self.touch(&job.name);
        Ok(())
    }

    pub fn set_error(&mut self, name: &JobName, error: Option<String>) {
        let schedule = self.entry(name);
        if schedule.error != error
            && let Some(error) = &error
        {
            tracing::warn!(job = %name, "{error}");
        }
        schedule.error = error;
    }

    /// From here on nothing of the job falls due, and nobody is alerted about it.
    pub fn withdraw(&mut self, name: &JobName) {
        self.entry(name).job = None;
    }

    /// If the file comes back it is a new schedule, except that an `at` which has fired stays spent.
    pub fn record_removal(&mut self, batch: &mut Batch, name: &JobName) -> anyhow::Result<()> {
        let memory = self.memory_mut(name);
        if !memory.spent {
            memory.schedule.clear();
            memory.pending.clear();
        }
        batch.ledger.define_job(name, None, memory, batch.now())
    }
}
