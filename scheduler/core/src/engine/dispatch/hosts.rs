//! The machines that a run needs, and whether they can take it now.

use lantern_base::names::PeerName;
use lantern_base::switches;
use lantern_jobs::job::{Host, Job};

use super::active::ActiveRuns;
use crate::engine::agents::Agents;
use crate::planner::Obstruction;
use crate::run::Run;

/// The machines as they stand at one moment.
pub struct Hosts<'a> {
    pub agents: &'a Agents,
    pub runs: &'a ActiveRuns,
    pub most_on_bench: usize,
}

impl Hosts<'_> {
    pub fn obstruction(&self, job: &Job, run: &Run) -> Option<Obstruction> {
        let member = run.detail.member.as_ref();
        if let Some(agent) = self.first_offline(job, member) {
            return Some(Obstruction::Offline(agent));
        }
        // Any other run is sent, and skipped when the agent hands it back.
        if run.detail.origin.is_one_off()
            && let Some(held) = needed(job, member).find_map(|agent| self.held_by(agent, job))
        {
            return Some(held);
        }
        let host = runs_on(job, member);
        (!self.has_room(host)).then(|| Obstruction::Full(host.cloned()))
    }

    fn held_by(&self, agent: &PeerName, job: &Job) -> Option<Obstruction> {
        let offer = &self.agents.link(agent)?.offer;
        let closed = switches::obstacle(offer, &job.name, job.kind.written_store());
        let cause = closed.or_else(|| offer.error.clone())?;
        Some(Obstruction::Held(agent.clone(), cause))
    }

    pub fn first_offline(&self, job: &Job, member: Option<&PeerName>) -> Option<PeerName> {
        needed(job, member).find(|agent| !self.agents.takes_work(agent)).cloned()
    }

    pub fn has_room(&self, host: Option<&PeerName>) -> bool {
        let most = match host {
            None => self.most_on_bench,
            Some(agent) => self.agents.link(agent).map_or(0, |link| link.offer.max_runs as usize),
        };
        self.runs.count_on(host) < most
    }
}

/// The agent that does the job's own work. `None` is the bench.
pub fn runs_on<'a>(job: &'a Job, member: Option<&'a PeerName>) -> Option<&'a PeerName> {
    match &job.host {
        Host::Bench => None,
        Host::Agent(agent) => Some(agent),
        Host::Group(_) => member,
    }
}

/// The agents without which a run cannot start.
pub fn needed<'a>(job: &'a Job, member: Option<&'a PeerName>) -> impl Iterator<Item = &'a PeerName> {
    runs_on(job, member).into_iter().chain(job.agents_asked())
}
