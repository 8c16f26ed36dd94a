//! Turning due times into runs, each exactly once.

use jiff::Timestamp;
use lantern_base::names::{JobName, PeerName, RunId, glob_matches};
use lantern_base::state::State;
use lantern_jobs::job::{Host, Job};
use lantern_jobs::result::{Missed, RunResult};

use super::Engine;
use super::alerts::Trouble;
use crate::planner::{self, Admission, Due, Gap, Lane, Owed};
use crate::run::{Detail, Origin, Run};

impl Engine {
    /// Looks at each job whose time has come or whose situation has changed, until none is left.
    pub(super) fn plan(&mut self) -> anyhow::Result<()> {
        while let Some((_, name)) = self.wakes.first().filter(|(at, _)| *at <= self.clock.wall).cloned() {
            self.wakes.pop_first();
            self.slot(&name).wake = None;
            self.touched.insert(name);
        }
        // Those that have waited for room go before those that only now ask for it.
        while let Some(name) = self.next_with_room().or_else(|| self.touched.pop_first()) {
            self.step(&name)?;
        }
        self.alert_offline_agents()
    }

    fn step(&mut self, name: &JobName) -> anyhow::Result<()> {
        let mut wake = None;
        if let Some(job) = self.definition(name) {
            let owed = self.advance(&job);
            if let Some(gap) = owed.gap {
                self.record_gap(&job, gap)?;
            }
            owed.dues.iter().try_for_each(|due| self.fall_due(&job, due))?;
            wake = self.start_what_can(&job)?;
        }
        self.touched.remove(name);
        let time = self.time();
        let Some(slot) = self.jobs.get_mut(name) else { return Ok(()) };
        slot.next_due = slot.job.as_ref().and_then(|job| planner::next_due(job, &slot.memory, time));
        if std::mem::take(&mut slot.memory_changed) {
            self.ledger.remember(name, &slot.memory)?;
        }
        let wake = wake.into_iter().chain(slot.next_due).min();
        if let Some(old) = std::mem::replace(&mut slot.wake, wake) {
            self.wakes.remove(&(old, name.clone()));
        }
        self.wakes.extend(wake.map(|wake| (wake, name.clone())));
        Ok(())
    }

    fn advance(&mut self, job: &Job) -> Owed {
        let time = self.time();
        let slot = self.slot(&job.name);
        let mark = slot.memory.mark;
        let owed = planner::advance(job, &mut slot.memory, time);
        slot.memory_changed |= slot.memory.mark != mark || !owed.dues.is_empty();
        owed
    }

    /// One entry for each run that a due time makes. A group that matches nobody still gets its row.
    pub(super) fn members(&self, job: &Job) -> Vec<Option<PeerName>> {
        let Host::Group(pattern) = &job.host else { return vec![None] };
        let members = self.agents.iter().filter(|(name, agent)| agent.enrolled && glob_matches(pattern, name));
        let members: Vec<_> = members.map(|(name, _)| Some(name.clone())).collect();
        if members.is_empty() { vec![None] } else { members }
    }

    fn fall_due(&mut self, job: &Job, due: &Due) -> anyhow::Result<()> {
        for member in self.members(job) {
            let detail = Detail {
                origin: due.origin,
                member,
                since: due.since,
                followed_at: due.followed_at,
                ..Detail::default()
            };
            if let Some(run) = self.claim(job, due.at, detail, |earlier| {
                earlier.detail.missed && (!due.missed || was_withdrawn(earlier))
            })? {
                self.admit(job, run, due)?;
            }
        }
        Ok(())
    }

    /// The run for a due time: a new one, or else the stored one if it never started and `reopens`.
    pub(super) fn claim(
        &mut self,
        job: &Job,
        at: Timestamp,
        detail: Detail,
        reopens: impl Fn(&Run) -> bool,
    ) -> anyhow::Result<Option<Run>> {
        let run = Run::new(RunId::scheduled(&job.name, detail.member.as_ref(), at), &job.name, at, detail);
        Ok(match self.ledger.run(&run.id)? {
            None => Some(run),
            Some(earlier) if earlier.state.has_ended() && earlier.attempt == 0 && reopens(&earlier) => Some(Run {
                seq: earlier.seq,
                detail: Detail { dispatch: earlier.detail.dispatch, ..run.detail },
                ..run
            }),
            Some(_) => None,
        })
    }

    pub(super) fn admit(&mut self, job: &Job, run: Run, due: &Due) -> anyhow::Result<()> {
        let member = run.detail.member.clone();
        if let (Host::Group(pattern), None) = (&job.host, &member) {
            return self.miss(run, format!("no enrolled agent matches {pattern:?}"));
        }
        let running = if run.detail.dry_run { Vec::new() } else { self.running_in_lane(&job.name, member.as_ref()) };
        let lane = Lane { running: running.first().cloned(), offline: self.first_offline(job, member.as_ref()) };
        match planner::admit(job, due, self.slot(&job.name).memory.pause_at(due.at), &lane) {
            Admission::Skip(reason) => self.finish(run, State::Skipped, reason),
            Admission::Miss(reason) => self.miss(run, reason),
            Admission::Wait { supersedes, replaces } => {
                if supersedes {
                    self.supersede(&run, lane.offline.as_ref())?;
                }
                for id in running.iter().filter(|_| replaces) {
                    self.stop_running(id, &format!("replaced by {}", run.id))?;
                }
                self.store(run)
            }
        }
    }

    pub(super) fn running_in_lane(&self, job: &JobName, member: Option<&PeerName>) -> Vec<RunId> {
        let running = self.jobs.get(job).into_iter().flat_map(|slot| slot.running.values());
        running
            .filter(|run| !run.detail.dry_run && run.detail.member.as_ref() == member)
            .map(|run| run.id.clone())
            .collect()
    }

    fn supersede(&mut self, newer: &Run, offline: Option<&PeerName>) -> anyhow::Result<()> {
        let older = self.slot(&newer.job).waiting.iter().filter(|(_, run)| {
            run.detail.origin == Origin::Schedule
                && run.detail.member == newer.detail.member
                && run.scheduled_at < newer.scheduled_at
        });
        for key in older.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let Some(mut run) = self.take_waiting(&newer.job, &key) else { continue };
            match (run.detail.setback.take(), offline) {
                (Some((state, reason)), _) => {
                    self.finish(run, state, format!("{reason}; not tried again, because {} fell due", newer.id))?
                }
                (None, Some(agent)) => {
                    self.miss(run, format!("missed: the agent {agent} was offline, and {} superseded it", newer.id))?
                }
                (None, None) => {
                    let reason = format!("superseded by {} while {}", newer.id, run.reason);
                    self.finish(run, State::Skipped, reason)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn miss(&mut self, mut run: Run, reason: String) -> anyhow::Result<()> {
        run.detail.missed = true;
        self.alert(&run, Trouble::Missed, &reason)?;
        self.finish(run, State::Skipped, reason)
    }

    fn record_gap(&mut self, job: &Job, Gap { first, last, count }: Gap) -> anyhow::Result<()> {
        let id = self.fresh_id(&RunId::scheduled(&job.name, None, first))?;
        let mut run = Run::new(id, &job.name, first, Detail::default());
        run.result = Some(RunResult::Missed(Missed { missed: count, first, last }).json().to_string());
        self.miss(
            run,
            format!(
                "missed: {count} due times from {first} to {last}, while the coordinator was down or its clock jumped"
            ),
        )
    }

    /// Accounts for the due times of a definition that is no longer in force.
    pub(super) fn abandon_dues(&mut self, job: &Job, reason: &str) -> anyhow::Result<()> {
        let owed = self.advance(job);
        if let Some(gap) = owed.gap {
            self.record_gap(job, gap)?;
        }
        let members = self.members(job);
        for (due, member) in owed.dues.iter().flat_map(|due| members.iter().map(move |member| (due, member.clone()))) {
            if let Some(run) =
                self.claim(job, due.at, Detail { origin: due.origin, member, ..Detail::default() }, was_withdrawn)?
            {
                self.miss(run, reason.to_owned())?;
            }
        }
        Ok(())
    }
}

/// It was given up before its time, which only a clock that is set back brings about.
fn was_withdrawn(run: &Run) -> bool {
    run.detail.missed && run.finished_at.is_some_and(|finished_at| finished_at < run.scheduled_at)
}
