//! The ledger's part of a purge, and keeping an agent's later reports from undoing it.

use std::collections::BTreeSet;

use lantern_base::names::{PeerName, RunId};
use lantern_jobs::change::Change;
use lantern_jobs::purge::Purge;
use lantern_jobs::result::RunResult;
use serde_json::json;

use super::{Effect, Engine, Refusal, Topic};
use crate::ledger::AgentChange;
use crate::run::Run;

/// What the purge took out of the ledger, and who else must act on it.
pub struct Purged {
    pub run: Run,
    /// Of its snapshots, with those that an earlier purge let go of.
    pub digests: BTreeSet<String>,
    /// The channel of each message that was waiting.
    pub withdrawn_from: Vec<String>,
    pub agents: BTreeSet<PeerName>,
}

impl Engine {
    /// Leaves only figures of a run, of its changes and of their undos. It is safe to repeat.
    pub fn purge(&mut self, id: &RunId, by: &str) -> anyhow::Result<Purged> {
        let now = self.now();
        let mut run = self.stored_run(id)?;
        if !run.state.has_ended() {
            return Err(Refusal::NotNow(format!("the run {id} is still {}; cancel it first", run.state)).into());
        }
        self.ledger.record(now, "run.purged", id, &json!({ "by": by }))?;
        let result = run.result.as_deref().and_then(RunResult::read);
        let named = result.iter().flat_map(RunResult::snapshots).filter_map(|source| source.content.as_ref());
        let mut digests: BTreeSet<String> = named.map(|content| content.digest.clone()).collect();
        for (seq, snapshot) in self.ledger.snapshots()? {
            if snapshot.run.as_ref() == Some(id) {
                self.ledger.drop_snapshot(seq)?;
                digests.insert(snapshot.digest);
            }
        }
        let withdrawn_from = self.ledger.withdraw_messages(id, now)?;
        let mut agents = run.detail.earlier_agents.clone();
        agents.extend(run.detail.sent_to.iter().map(|(agent, _)| agent.clone()));
        for AgentChange { agent, mut change } in self.ledger.changes_of_run(id)? {
            // Its revision stays, so that the agent's repeat of that revision is ignored.
            change.purge();
            self.ledger.save_change(&agent, &change, now)?;
            agents.insert(agent);
        }
        self.purge_run(&mut run, by);
        self.store(run.clone())?;
        self.ledger.update_purge(id, |purging| {
            purging.bench = true;
            purging.agents.extend(agents.clone());
        })?;
        self.effects.push(Effect::Changed(Topic::Purge));
        Ok(Purged { run, digests, withdrawn_from, agents })
    }

    fn purge_run(&self, run: &mut Run, by: &str) {
        let job = self.definition(&run.job);
        let judges = self.catalog.settings.judges.values();
        let labels: Vec<String> = judges.flat_map(|judge| judge.labels.clone()).collect();
        let purge = Purge { run: &run.id, job_source: job.as_ref().map_or("", |job| &job.source), labels: &labels };
        run.result = run.result.as_deref().map(|result| RunResult::purge_stored(result, &purge));
        // A run that was never dispatched has only lantern's own words.
        if run.detail.dispatch > 0 {
            run.reason = format!("purged by {by}");
        }
        run.detail.params.clear();
        run.detail.purged = true;
        run.detail.pinned = false;
    }

    /// Purges a report that belongs to a purged run, and has the agent purge its own copy. An undo that was
    /// ordered after the purge is left whole, since the operator needs its list of conflicts.
    pub(super) fn keep_purged(
        &mut self,
        agent: &PeerName,
        change: &mut Change,
        known: Option<&AgentChange>,
    ) -> anyhow::Result<()> {
        if !change.may_quote_a_store() || change.is_purged() {
            return Ok(());
        }
        let run = match &change.undoes {
            Some(undone) => self.ledger.change(undone)?.and_then(|undone| undone.change.run),
            None => change.run.clone(),
        };
        let Some(run) = run else { return Ok(()) };
        let was_purged = known.is_some_and(|known| known.change.is_purged());
        let run_is_purged = self.ledger.run(&run)?.is_some_and(|run| run.detail.purged);
        if was_purged || run_is_purged && !self.ledger.was_ordered_since(&run, agent, &change.id)? {
            change.purge();
            self.ledger.update_purge(&run, |purging| _ = purging.agents.insert(agent.clone()))?;
            self.effects.push(Effect::Changed(Topic::Purge));
        }
        Ok(())
    }

    /// Commits, and writes the built-in ledger afresh. Only its one writer can do that without failing
    /// another's write. The inner error leaves the ledger as it was.
    pub fn rewrite_ledger(&mut self) -> anyhow::Result<anyhow::Result<()>> {
        self.plan()?;
        self.ledger.commit()?;
        Ok(self.ledger.rewrite())
    }
}
