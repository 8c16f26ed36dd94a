//! Taking on new, edited and removed job files. A broken one keeps its last good definition.

use std::sync::Arc;

use lantern_base::config::Invalid;
use lantern_base::names::JobName;
use lantern_base::state::State;
use lantern_jobs::job::{Followed, Job};

use super::Engine;
use crate::catalog::{self, Catalog};
use crate::planner::{self, Memory};

impl Engine {
    pub(super) fn restore_jobs(&mut self, stored: Vec<(JobName, Option<String>, Memory)>) {
        let catalog = self.catalog.clone();
        let zone = self.catalog.settings.zone();
        for (name, source, memory) in stored {
            let job = source.and_then(|source| match catalog.jobs.get(&name) {
                Some(Ok(job)) if job.source == source => Some(job.clone()),
                _ => Job::parse(name.clone(), &source, &zone).ok().map(Arc::new),
            });
            let slot = self.slot(&name);
            slot.job = job;
            slot.memory = memory;
            self.touched.insert(name);
        }
    }

    pub fn set_catalog(&mut self, catalog: Arc<Catalog>) -> anyhow::Result<()> {
        if Arc::ptr_eq(&catalog, &self.catalog) {
            return Ok(());
        }
        // What fell due under the old definitions comes first.
        self.plan()?;
        self.apply(catalog, false)
    }

    pub(super) fn apply(&mut self, catalog: Arc<Catalog>, at_start: bool) -> anyhow::Result<()> {
        self.catalog = catalog.clone();
        let present = |slot: &super::Slot| slot.job.is_some() || slot.error.is_some();
        let gone = self.jobs.iter().filter(|(name, slot)| present(slot) && !catalog.jobs.contains_key(*name));
        for name in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name, at_start)?;
        }
        for (name, loaded) in &catalog.jobs {
            let error = match loaded {
                Ok(job) => self.define(job, at_start)?.err().map(|fault| catalog::located(job, &fault)),
                Err(error) => Some(error.clone()),
            };
            let slot = self.slot(name);
            if let Some(error) = error.as_ref().filter(|_| slot.error != error) {
                tracing::warn!(job = %name, "{error}");
            }
            slot.error = error;
        }
        self.followers.clear();
        for job in self.jobs.values().filter_map(|slot| slot.job.as_ref()) {
            if let Some(followed) = job.trigger.followed() {
                self.followers.entry(followed.clone()).or_default().push(job.clone());
            }
        }
        Ok(())
    }

    fn define(&mut self, job: &Arc<Job>, at_start: bool) -> anyhow::Result<Result<(), Invalid>> {
        let name = &job.name;
        let now = self.now();
        let old = self.definition(name);
        let schedule = job.trigger.to_string();
        let rescheduled = self.slot(name).memory.schedule != schedule;
        if !rescheduled && old.as_ref().is_some_and(|old| old.source == job.source) {
            self.slot(name).job = Some(job.clone());
            return Ok(Ok(()));
        }
        // A cycle can also close through another job's last good definition.
        let current = |name: &JobName| {
            self.catalog.jobs.get(name)?.as_deref().ok().or_else(|| self.jobs.get(name)?.job.as_deref())
        };
        if let Err(fault) = catalog::cycle(job, current) {
            return Ok(Err(fault));
        }
        let followed_at = match job.trigger.followed().filter(|_| rescheduled) {
            Some(Followed::Job(leader)) => self.jobs.get(leader).and_then(|slot| slot.memory.last_success),
            Some(Followed::Change(target)) => self.last_change_to(target)?,
            None => None,
        };
        let mut memory = self.slot(name).memory.clone();
        if let Err(cause) = planner::adopt(job, &mut memory, followed_at, now) {
            return Ok(Err(Invalid::new("at", cause)));
        }
        if let Some(old) = old.filter(|old| at_start && old.trigger.to_string() != schedule) {
            self.abandon_dues(&old, "missed: the coordinator was down, and the schedule was edited meanwhile")?;
            let counted = self.slot(name).memory.clone();
            memory.ended = counted.ended;
            memory.last = counted.last;
            memory.alerted = counted.alerted;
        }
        self.ledger.define_job(name, Some(&job.source), &memory, now)?;
        let slot = self.slot(name);
        slot.job = Some(job.clone());
        slot.memory = memory;
        self.touched.insert(name.clone());
        Ok(Ok(()))
    }

    fn remove(&mut self, name: &JobName, at_start: bool) -> anyhow::Result<()> {
        self.slot(name).error = None;
        let Some(job) = self.definition(name) else { return Ok(()) };
        if at_start {
            self.abandon_dues(&job, "missed: the coordinator was down, and the job's file was removed meanwhile")?;
        }
        self.slot(name).job = None;
        for key in self.slot(name).waiting.keys().cloned().collect::<Vec<_>>() {
            if let Some(run) = self.take_waiting(name, &key) {
                self.finish(run, State::Cancelled, "the job's file was removed".into())?;
            }
        }
        // If the file comes back it is a new schedule, except that an `at` which has fired stays spent.
        let memory = self.memory(name);
        if !memory.spent {
            memory.schedule.clear();
            memory.pending.clear();
        }
        let memory = memory.clone();
        self.ledger.define_job(name, None, &memory, self.clock.wall)
    }
}
