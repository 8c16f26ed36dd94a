//! Dispatching a run, to the bench or to an agent.
//!
//! A run with an `input` is on record as running while that is read, and is sent afterwards. Whatever ends the
//! dispatch or asks the agent about it meanwhile takes it out of `awaiting_input`, and it is then never sent.

use std::sync::Arc;

use lantern_base::moment::ms_between;
use lantern_base::state::State;
use lantern_host::dispatch::Dispatch;
use lantern_jobs::job::Job;
use lantern_jobs::kind::Order;
use lantern_proto::v1;
use lantern_proto::v1::to_agent::Message;

use super::hosts::runs_on;
use super::{Context, Dispatcher};
use crate::engine::batch::{Batch, Effect};
use crate::run::{Origin, Run};

impl Dispatcher {
    pub(super) fn start(&mut self, context: &mut Context<'_>, job: &Arc<Job>, mut run: Run) -> anyhow::Result<()> {
        let now = context.batch.now();
        if run.detail.dispatch == 0 && run.detail.origin == Origin::Schedule {
            self.lateness.observe(ms_between(run.scheduled_at, now));
        }
        self.sealed_files.forget(&run.id);
        let agent = runs_on(job, run.detail.member.as_ref()).cloned();
        run.state = State::Running;
        run.exit_code = None;
        run.result = None;
        run.reason = format!("running on {}", agent.as_deref().unwrap_or("the bench"));
        run.started_at = run.started_at.or(Some(now));
        run.attempt += 1;
        run.detail.dispatch += 1;
        run.detail.rest = None;
        if let Some((earlier, _)) = run.detail.sent_to.take()
            && Some(&earlier) != agent.as_ref()
        {
            run.detail.earlier_agents.insert(earlier);
        }
        run.detail.pass_to(&self.coordinator);
        let Some(agent) = agent else {
            context.batch.after_commit(Effect::StartOnBench(job.clone(), Box::new(run.clone())));
            return self.store(context, run);
        };
        let instance = context.agents.link(&agent).map(|link| link.instance.clone());
        run.detail.sent_to = Some((agent, instance.unwrap_or_default()));
        if let Some(path) = job.kind.input() {
            self.awaiting_input.insert(run.id.clone(), job.clone());
            context.batch.after_commit(Effect::ReadInput(run.dispatch(), path.to_owned(), job.timeout));
        } else if let Err(cause) = send(context.batch, job, &run, None) {
            return self.fail_unsent(context, run, &cause);
        }
        self.store(context, run)
    }

    /// False if the dispatch no longer waits for its input.
    pub fn input_read(
        &mut self,
        context: &mut Context<'_>,
        dispatch: &Dispatch,
        input_json: anyhow::Result<String>,
    ) -> anyhow::Result<bool> {
        let running = self.runs.running(&dispatch.run);
        let Some(run) = running.filter(|run| run.detail.dispatch == dispatch.number) else { return Ok(false) };
        let Some(job) = self.awaiting_input.remove(&run.id) else { return Ok(false) };
        let sent = input_json.and_then(|json| send(context.batch, &job, run, Some(json)));
        if let Err(cause) = sent
            && let Some(run) = self.runs.take_running(&dispatch.run)
        {
            self.fail_unsent(context, run, &cause)?;
        }
        Ok(true)
    }

    /// No retry follows, and the run names no agent.
    fn fail_unsent(&mut self, context: &mut Context<'_>, mut run: Run, cause: &anyhow::Error) -> anyhow::Result<()> {
        // A purge must still reach what an earlier dispatch left there.
        if let Some((agent, _)) = run.detail.sent_to.take()
            && run.detail.dispatch > 1
        {
            run.detail.earlier_agents.insert(agent);
        }
        self.finish(context, run, State::Failed, format!("{cause:#}"))
    }
}

/// An error is the run's, and not the ledger's.
fn send(batch: &mut Batch, job: &Job, run: &Run, input_json: Option<String>) -> anyhow::Result<()> {
    let Some(agent) = run.sent_to() else { anyhow::bail!("the run has no agent") };
    let work = job.kind.agent_work(Order {
        params: job.params(&run.detail.params),
        input_json,
        period: job.period_ending(run.scheduled_at, run.detail.since),
        scheduled: run.detail.origin != Origin::Manual,
        by: run.detail.by.clone().unwrap_or_else(|| "schedule".into()),
    })?;
    let start = v1::Start {
        dispatch: Some(run.dispatch().message()),
        job: job.name.to_string(),
        scheduled_at_ms: run.scheduled_at.as_millisecond(),
        timeout_ms: job.timeout.ms(),
        grace_ms: job.grace.ms(),
        work: Some(work),
        dry_run: run.detail.dry_run,
    };
    batch.send(agent, Message::Start(start));
    Ok(())
}
