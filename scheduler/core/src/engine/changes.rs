//! Storing the changes that agents report, and acting on them once.

use jiff::Timestamp;
use lantern_base::moment;
use lantern_base::names::{PeerName, Target};
use lantern_base::state::State;
use lantern_jobs::change::{Change, ChangeKind};
use lantern_jobs::job::{Followed, Trigger};
use lantern_proto::v1;
use lantern_proto::v1::to_agent::Message;

use super::{Effect, Engine, Topic};
use crate::ledger::AgentChange;
use crate::planner::Pause;

/// How far back a new `after = { change = … }` looks for the change that it follows.
const RECENT_CHANGES: u32 = 1000;
const LARGEST_BYTES: usize = 1 << 20;

impl Engine {
    pub(super) fn change_reported(&mut self, agent: &PeerName, json: &str) -> anyhow::Result<()> {
        let read = serde_json::from_str::<Change>(json).ok();
        let Some(mut change) = read.filter(|change| json.len() <= LARGEST_BYTES && change.revision <= u32::MAX.into())
        else {
            self.warn(
                &format!("report {agent}"),
                format!("{agent} reported a change that this coordinator cannot read; upgrade the coordinator"),
            );
            return Ok(());
        };
        let stored = v1::ChangeStored { id: change.id.to_string(), revision: change.revision };
        self.effects.push(Effect::Send(agent.clone(), Message::ChangeStored(stored)));
        let known = self.ledger.change(&change.id)?;
        if known.as_ref().is_some_and(|known| known.agent != *agent || known.change.revision >= change.revision) {
            return Ok(());
        }
        self.keep_purged(agent, &mut change, known.as_ref())?;
        self.ledger.save_change(agent, &change, self.clock.wall)?;
        self.effects.push(Effect::Changed(Topic::Change(change.id.clone())));
        if change.state != State::Succeeded || known.is_some_and(|known| known.change.state == State::Succeeded) {
            return Ok(());
        }
        if let Some(at) = followable(&change) {
            // Never early, whatever the agent's clock says: a time from its future is taken as now.
            let skew_ms = self.agents.get(agent).and_then(|agent| agent.link.as_ref()).map_or(0, |link| link.skew_ms);
            let at = moment::plus_ms(at, if skew_ms < -1000 { skew_ms.saturating_neg() } else { 0 }).min(self.now());
            for name in change.names.iter().filter(|name| change.affects(name)) {
                self.notify_followers(&Followed::Change(Target { agent: agent.clone(), name: name.clone() }), at);
            }
        }
        self.pause_undone_job(agent, &change)
    }

    /// Otherwise the next tick would write it all again.
    fn pause_undone_job(&mut self, agent: &PeerName, undo: &Change) -> anyhow::Result<()> {
        let job = undo.job.as_ref().filter(|_| undo.kind == ChangeKind::Undo).and_then(|name| self.definition(name));
        let Some(job) = job
            .filter(|job| job.touches(agent) && matches!(job.trigger, Trigger::Repeating(_) | Trigger::After { .. }))
        else {
            return Ok(());
        };
        self.set_pause(&job.name, Some(Pause { until: None, why: format!("by the undo {}", undo.id) }), &undo.by)?;
        for key in self.slot(&job.name).waiting.keys().cloned().collect::<Vec<_>>() {
            if let Some(run) = self.take_waiting(&job.name, &key) {
                self.finish(run, State::Skipped, format!("the job was paused by the undo {}", undo.id))?;
            }
        }
        self.ledger.set_note(&format!("paused by {}", undo.id), &job.name)
    }

    pub(super) fn last_change_to(&mut self, target: &Target) -> anyhow::Result<Option<Timestamp>> {
        let changes = self.ledger.changes(RECENT_CHANGES)?;
        let to_target = |found: &&AgentChange| found.agent == target.agent && found.change.affects(&target.name);
        Ok(changes.iter().filter(to_target).find_map(|found| followable(&found.change)).map(|at| at.min(self.now())))
    }
}

/// When a flag was set or a file installed, if the change really wrote anything. Putting the old bytes
/// back is not something to follow up.
fn followable(change: &Change) -> Option<Timestamp> {
    let follows = change.state == State::Succeeded && matches!(change.kind, ChangeKind::Flag | ChangeKind::Install);
    let at: Timestamp = change.facts.get("changed_at").filter(|_| follows)?.as_str()?.parse().ok()?;
    Some(moment::from_ms(at.as_millisecond()))
}
