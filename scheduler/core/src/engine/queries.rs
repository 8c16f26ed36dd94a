//! What the engine can be asked. Each answer is as things will stand once all that has happened is committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use lantern_base::names::{JobName, PeerName, RunId};
use lantern_base::state::State;
use lantern_host::dispatch::Dispatch;
use lantern_jobs::job::Job;
use lantern_proto::v1;

use super::dispatch::Histogram;
use super::refusal::Refusal;
use super::warnings::{self, Warning};
use super::{Engine, agents, status};
use crate::run::Run;

impl Engine {
    /// The job's last good definition.
    pub fn job(&self, name: &str) -> Result<Arc<Job>, Refusal> {
        self.schedules.find(name)
    }

    /// The definitions in force.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.schedules.definitions()
    }

    pub fn stored_run(&mut self, id: &RunId) -> anyhow::Result<Run> {
        if let Some(running) = self.dispatcher.runs().running(id) {
            return Ok(running.clone());
        }
        Ok(self.batch.ledger.run(id)?.ok_or_else(|| Refusal::no_such_run(id))?)
    }

    /// Whether this very dispatch is running on that agent, or on the bench for `None`.
    pub fn is_running(&self, dispatch: &Dispatch, agent: Option<&PeerName>) -> bool {
        self.dispatcher.runs().is_running(dispatch, agent)
    }

    /// Those that wait for the operator's labels, oldest first.
    pub fn runs_in_review(&self) -> Vec<Run> {
        let mut runs: Vec<Run> = self.dispatcher.runs().in_review().cloned().collect();
        runs.sort_by_key(|run| run.seq);
        runs
    }

    pub fn is_enrolled(&self, name: &PeerName) -> bool {
        self.agents.is_enrolled(name)
    }

    pub fn why_unreachable(&self, name: &PeerName) -> String {
        self.agents.why_unreachable(name, &self.schedules.settings().zone())
    }

    pub fn latest_agent_time(&self) -> Option<Timestamp> {
        self.agents.latest_time()
    }

    /// When the agent was last heard.
    pub fn seen_at(&self, name: &PeerName) -> Option<Timestamp> {
        self.agents.seen_at(name)
    }

    pub fn heartbeat_ms(&self) -> u32 {
        agents::heartbeat_ms(&self.batch)
    }

    /// The agents and the jobs, without channels or warnings.
    pub fn status(&self) -> v1::Status {
        let runs = self.dispatcher.runs();
        let listed = self.schedules.all().filter(|(_, schedule)| schedule.has_file());
        v1::Status {
            agents: self.agent_statuses(),
            jobs: listed
                .map(|(name, schedule)| status::of_job(name, schedule, &self.agents, runs, self.now()))
                .collect(),
            channels: Vec::new(),
            warnings: Vec::new(),
            failed_changes: Vec::new(),
            now: self.now().to_string(),
            timezone: self.schedules.settings().zone().iana_name().unwrap_or("UTC").to_owned(),
        }
    }

    pub fn agent_statuses(&self) -> Vec<v1::AgentStatus> {
        self.agents.enrolled().map(|(name, agent)| status::of_agent(name, agent, self.dispatcher.runs())).collect()
    }

    /// `None` unless the job has a file.
    pub fn status_of_job(&self, name: &str) -> Option<v1::JobStatus> {
        let (name, schedule) = self.schedules.get(name)?;
        schedule.has_file().then(|| status::of_job(name, schedule, &self.agents, self.dispatcher.runs(), self.now()))
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let recent = self.alerts.recent_warnings(self.batch.clock.monotonic_ms());
        let noted = self.schedules.catalog().faults.iter().chain(recent).cloned().map(Warning::Other);
        let of_clock = self.batch.clock.suspected_lead_ms().map(warnings::of_clock);
        noted.chain(of_clock).chain(warnings::find(&self.schedules, &self.agents)).collect()
    }

    /// The readouts that may yet run, with when that is if it is known.
    pub fn readouts_to_come(&self) -> Vec<(Arc<Job>, Option<Timestamp>)> {
        let to_come = self.schedules.all().filter_map(|(name, schedule)| {
            let job = schedule.job.as_ref().filter(|job| job.kind.needs_freeze())?;
            let is_waiting = self.dispatcher.runs().count_waiting(name) > 0;
            let may_run = !schedule.memory.spent || schedule.next_due.is_some() || is_waiting;
            may_run.then(|| (job.clone(), schedule.next_due))
        });
        to_come.collect()
    }

    /// How many runs of each job have ended in each state.
    pub fn ended_counts(&self) -> Vec<(JobName, BTreeMap<State, u64>)> {
        let defined = self.schedules.all().filter(|(_, schedule)| schedule.job.is_some());
        defined.map(|(name, schedule)| (name.clone(), schedule.memory.ended.clone())).collect()
    }

    pub fn lateness(&self) -> Histogram {
        self.dispatcher.lateness().clone()
    }
}
