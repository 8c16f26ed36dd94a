//! Starting waiting runs, in order, where there is room.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use lantern_base::moment::{ms_between, plus_ms};
use lantern_base::names::{JobName, PeerName, RunId};
use lantern_base::state::State;
use lantern_host::run_folder::RunFolder;
use lantern_jobs::job::{Host, Job, Overlap};
use lantern_jobs::kind::Order;
use lantern_proto::v1;
use lantern_proto::v1::start::Work;
use lantern_proto::v1::to_agent::Message;

use super::alerts::Trouble;
use super::clock::STEP_MS;
use super::{Effect, Engine};
use crate::input;
use crate::planner::{self, ATTENDED_PATIENCE, Cause, Decision, Obstruction};
use crate::run::{Origin, Run};

impl Engine {
    /// Gives the time at which the job's waiting runs need another look.
    pub(super) fn start_what_can(&mut self, job: &Arc<Job>) -> anyhow::Result<Option<Timestamp>> {
        self.withdraw_stranded(job)?;
        let mut wakes = self.expire(job)?;
        // Once a run has to wait, so do those behind it, and they need not be asked.
        let mut held_lanes = BTreeSet::new();
        let mut after = std::ops::Bound::Unbounded;
        loop {
            let mut rest = self.jobs[&job.name].waiting.range((after, std::ops::Bound::Unbounded));
            let next =
                rest.find(|(_, run)| run.detail.origin == Origin::Manual || !held_lanes.contains(&run.detail.member));
            let Some((key, run)) = next.map(|(key, run)| (key.clone(), run.clone())) else { break };
            after = std::ops::Bound::Excluded(key.clone());
            let running = self.running_in_lane(&job.name, run.detail.member.as_ref());
            let decision = match planner::decide(job, &run, running.first(), self.obstruction(job, &run), self.time()) {
                Decision::Start => self.await_sealed_files(job, &run)?,
                wait => wait,
            };
            match decision {
                Decision::Start => self.take_waiting(&job.name, &key).map_or(Ok(()), |run| self.start(job, run))?,
                Decision::Wait(cause, reason) => {
                    if run.detail.origin != Origin::Manual
                        && !(job.overlap == Overlap::Allow && matches!(cause, Cause::Rest(_)))
                    {
                        held_lanes.insert(run.detail.member.clone());
                    }
                    wakes.extend(self.keep_waiting(&key, run, cause, reason)?);
                }
            }
        }
        Ok(wakes.into_iter().min())
    }

    /// Ends the waiting runs that an edit, a revocation or the clock has left with nowhere or no time to go.
    fn withdraw_stranded(&mut self, job: &Job) -> anyhow::Result<()> {
        let members = self.members(job);
        let horizon = plus_ms(self.now(), STEP_MS);
        let is_group = matches!(job.host, Host::Group(_));
        let placeless = |run: &Run| run.detail.member.is_some() != is_group || !members.contains(&run.detail.member);
        // It would hold up its schedule until then. It comes round again with its time.
        let premature = |run: &Run| {
            matches!(run.detail.origin, Origin::Schedule | Origin::Backfill)
                && run.attempt == 0
                && run.scheduled_at > horizon
        };
        let stranded = self.jobs[&job.name].waiting.iter().filter(|(_, run)| placeless(run) || premature(run));
        for key in stranded.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let Some(mut run) = self.take_waiting(&job.name, &key) else { continue };
            if !placeless(&run) {
                self.miss(run, "the clock was set back to before its time".into())?;
                continue;
            }
            let why = match &run.detail.member {
                Some(agent) => format!("{agent} is no longer one of the job's group of agents"),
                None => "the job's `agent` was changed to a group".to_owned(),
            };
            match run.detail.setback.take() {
                Some((state, earlier)) => {
                    self.finish(run, state, format!("{earlier}; not tried again, because {why}"))?
                }
                None => self.finish(run, State::Cancelled, why)?,
            }
        }
        Ok(())
    }

    /// Skips the runs whose deadline has passed, and gives the next such time.
    fn expire(&mut self, job: &Job) -> anyhow::Result<Vec<Timestamp>> {
        let Some(deadline) = job.deadline else { return Ok(Vec::new()) };
        let expiries = self.jobs[&job.name]
            .waiting
            .iter()
            .filter_map(|(key, run)| Some((planner::expiry(job, run)?, key.clone())));
        let (expired, ahead): (Vec<_>, Vec<_>) = expiries.partition(|(expiry, _)| *expiry < self.clock.wall);
        for (_, key) in expired {
            let Some(run) = self.take_waiting(&job.name, &key) else { continue };
            let meanwhile =
                if run.scheduled_at < self.watching_since { "the coordinator was down" } else { &run.reason };
            let reason = format!("missed its deadline of {deadline}: {meanwhile}");
            self.miss(run, reason)?;
        }
        Ok(ahead.first().map(|(expiry, _)| plus_ms(*expiry, 1)).into_iter().collect())
    }

    fn keep_waiting(
        &mut self,
        key: &(Timestamp, RunId),
        run: Run,
        cause: Cause,
        reason: String,
    ) -> anyhow::Result<Option<Timestamp>> {
        let now = self.now();
        let mut wake = None;
        match &cause {
            Cause::Rest(until) | Cause::Window(until) => wake = Some(*until),
            Cause::Overlap => {}
            Cause::Obstructed(Obstruction::Full(host)) => {
                self.queues.entry(host.clone()).or_default().insert((key.0, run.job.clone()));
            }
            Cause::Obstructed(Obstruction::Offline(agent) | Obstruction::Held(agent, _)) => {
                self.agents.entry(agent.clone()).or_default().awaited_by.insert(run.job.clone());
            }
        }
        match &cause {
            Cause::Obstructed(Obstruction::Offline(agent)) if run.detail.attended && run.attempt == 0 => {
                let give_up = plus_ms(run.scheduled_at, ATTENDED_PATIENCE.ms());
                if give_up <= now || now < run.scheduled_at {
                    let Some(mut run) = self.take_waiting(&run.job, key) else { return Ok(None) };
                    run.detail.unreachable = true;
                    return self.finish(run, State::Skipped, self.why_unreachable(agent)).map(|()| None);
                }
                wake = Some(give_up);
            }
            Cause::Obstructed(Obstruction::Held(..)) => wake = self.alert(&run, Trouble::Held, &reason)?,
            Cause::Obstructed(_) | Cause::Overlap
                if !matches!(run.detail.origin, Origin::Manual | Origin::Backfill) =>
            {
                let overdue = plus_ms(run.scheduled_at, self.catalog.settings.overdue_after.ms());
                wake = if overdue <= now { self.alert(&run, Trouble::Overdue, &reason)? } else { Some(overdue) };
            }
            _ => {}
        }
        if run.reason != reason
            && let Some(run) = self.take_waiting(&run.job, key)
        {
            self.store(Run { reason, ..run })?;
        }
        Ok(wake)
    }

    fn obstruction(&self, job: &Job, run: &Run) -> Option<Obstruction> {
        let member = run.detail.member.as_ref();
        if let Some(agent) = self.first_offline(job, member) {
            return Some(Obstruction::Offline(agent));
        }
        let writes = job.kind.written_store();
        let held = needed(job, member).filter(|_| run.detail.origin.is_one_off()).find_map(|name| {
            let offer = &self.agents.get(name)?.link.as_ref()?.offer;
            let closed = lantern_base::switches::obstacle(offer, &job.name, writes);
            Some(Obstruction::Held(name.clone(), closed.or_else(|| offer.error.clone())?))
        });
        let host = runs_on(job, member);
        held.or_else(|| (!self.has_room(host)).then(|| Obstruction::Full(host.cloned())))
    }

    pub(super) fn first_offline(&self, job: &Job, member: Option<&PeerName>) -> Option<PeerName> {
        let taking_work = |name: &PeerName| {
            self.agents.get(name).and_then(|agent| agent.link.as_ref()).is_some_and(|link| !link.offer.draining)
        };
        needed(job, member).find(|name| !taking_work(name)).cloned()
    }

    fn has_room(&self, host: Option<&PeerName>) -> bool {
        match host.map(|name| self.agents.get(name)) {
            None => self.on_bench < self.catalog.settings.max_runs,
            Some(agent) => agent.is_some_and(|agent| {
                agent.link.as_ref().is_some_and(|link| agent.running < link.offer.max_runs as usize)
            }),
        }
    }

    /// The job that has waited longest for a host that now has room.
    pub(super) fn next_with_room(&mut self) -> Option<JobName> {
        let host = self.queues.keys().find(|host| self.has_room(host.as_ref()))?.clone();
        let queue = self.queues.get_mut(&host)?;
        let first = queue.pop_first();
        if queue.is_empty() {
            self.queues.remove(&host);
        }
        first.map(|(_, job)| job)
    }

    fn start(&mut self, job: &Arc<Job>, mut run: Run) -> anyhow::Result<()> {
        let now = self.now();
        if run.detail.dispatch == 0 && run.detail.origin == Origin::Schedule {
            self.lateness.observe(ms_between(run.scheduled_at, now));
        }
        let agent = runs_on(job, run.detail.member.as_ref()).cloned();
        run.state = State::Running;
        run.exit_code = None;
        run.result = None;
        run.reason = agent.as_ref().map_or("running on the bench".into(), |agent| format!("running on {agent}"));
        run.started_at = run.started_at.or(Some(now));
        run.attempt += 1;
        run.detail.dispatch += 1;
        run.detail.rest = None;
        if let Some((earlier, _)) = run.detail.sent_to.take()
            && Some(&earlier) != agent.as_ref()
        {
            run.detail.earlier_agents.insert(earlier);
        }
        run.detail.pass_to(&self.setup.coordinator);
        let Some(agent) = agent else {
            self.effects.push(Effect::StartOnBench(job.clone(), Box::new(run.clone())));
            return self.store(run);
        };
        let work = match self.work(job, &run) {
            Ok(work) => work,
            Err(cause) => return self.finish(run, State::Failed, format!("{cause:#}")),
        };
        let start = v1::Start {
            dispatch: Some(run.dispatch().message()),
            job: job.name.to_string(),
            scheduled_at_ms: run.scheduled_at.as_millisecond(),
            timeout_ms: job.timeout.ms(),
            work: Some(work),
            dry_run: run.detail.dry_run,
        };
        let instance = self.agents.get(&agent).and_then(|agent| agent.link.as_ref()).map(|link| link.instance.clone());
        run.detail.sent_to = Some((agent.clone(), instance.unwrap_or_default()));
        self.effects.push(Effect::Send(agent, Message::Start(start)));
        self.store(run)
    }

    fn work(&self, job: &Job, run: &Run) -> anyhow::Result<Work> {
        let home = &self.setup.home;
        let encode = |path| input::encode_and_keep(home, path, &RunFolder::of(home, &run.dispatch()));
        job.kind.agent_work(Order {
            params: job.params(&run.detail.params),
            input_json: job.kind.input().map(encode).transpose()?,
            period: job.period_ending(run.scheduled_at, run.detail.since),
            scheduled: run.detail.origin != Origin::Manual,
            by: run.detail.by.clone().unwrap_or_else(|| "schedule".into()),
        })
    }
}

/// The agent that does the job's own work. `None` is the bench.
fn runs_on<'a>(job: &'a Job, member: Option<&'a PeerName>) -> Option<&'a PeerName> {
    match &job.host {
        Host::Bench => None,
        Host::Agent(agent) => Some(agent),
        Host::Group(_) => member,
    }
}

fn needed<'a>(job: &'a Job, member: Option<&'a PeerName>) -> impl Iterator<Item = &'a PeerName> {
    runs_on(job, member).into_iter().chain(job.snapshots().iter().map(|store| &store.agent))
}
