//! What follows the end of a dispatch: the run ends, waits again, or is retried.

use lantern_base::moment;
use lantern_base::names::RunId;
use lantern_base::outcome;
use lantern_base::state::State;
use lantern_host::dispatch::Dispatch;
use lantern_jobs::job::{CatchUp, Followed, Job};
pub use lantern_jobs::kind::Ending;
use lantern_jobs::notice::Notice;
use lantern_proto::v1::to_agent::Message;
use lantern_proto::v1::{self, Obstacle};

use super::alerts::Trouble;
use super::{Effect, Engine};
use crate::ledger::Score;
use crate::planner;
use crate::run::{Origin, Run};

/// How often a harmless attempt starts again by itself, in case it is what causes the crash.
const RESTARTS: u32 = 5;
/// Before a dispatch that was handed back is sent again.
const HELD_REST_MS: i64 = 500;
/// A dispatch that comes back unstarted after longer than this met an outage, not just a reconnect.
const OUTAGE_MS: i64 = 10_000;

impl Engine {
    pub fn ended_on_bench(&mut self, dispatch: &Dispatch, ending: Ending) -> anyhow::Result<()> {
        if self.is_running(dispatch, None) { self.conclude(&dispatch.run, ending) } else { Ok(()) }
    }

    pub(super) fn lose_interrupted_bench_runs(&mut self) -> anyhow::Result<()> {
        let running = self.jobs.values().flat_map(|slot| slot.running.values());
        let interrupted =
            running.filter(|run| run.detail.sent_to.is_none() && !self.setup.still_running.contains(&run.dispatch()));
        for (id, job) in interrupted.map(|run| (run.id.clone(), run.job.clone())).collect::<Vec<_>>() {
            let harmless = self.definition(&job).is_some_and(|job| self.runs_no_program(&job));
            let outcome = outcome::new(
                State::Lost,
                "the coordinator stopped while this was running, and its processes were ended",
            );
            self.conclude(&id, Ending { harmless, ..outcome.into() })?;
        }
        Ok(())
    }

    fn runs_no_program(&self, job: &Job) -> bool {
        let judge_is_a_program =
            |name: &&str| self.catalog.settings.judge(name).is_ok_and(|judge| !judge.argv.is_empty());
        job.kind.may_restart() && !job.kind.judges().iter().any(judge_is_a_program)
    }

    pub(super) fn conclude(&mut self, id: &RunId, mut ending: Ending) -> anyhow::Result<()> {
        let Some(mut run) = self.take_running(id) else { return Ok(()) };
        let state = match outcome::state(&ending.outcome) {
            State::Running => State::Failed,
            state => state,
        };
        let mut reason = std::mem::take(&mut ending.outcome.reason);
        if state == State::Waiting {
            return self.hand_back(run, ending.outcome.obstacle(), reason);
        }
        run.exit_code = ending.outcome.exit_code;
        run.result = ending.outcome.result_json.take();
        let job = self.definition(&run.job);
        let may_repeat = run.detail.cancel.is_none() && job.is_some();
        if may_repeat && state == State::Lost && ending.harmless && run.detail.restarts < RESTARTS {
            run.detail.restarts += 1;
            return self.try_again(run, state, reason, HELD_REST_MS);
        }
        let retries = job.as_ref().map_or(0, |job| job.retries);
        if may_repeat && matches!(state, State::Failed | State::TimedOut | State::Lost) && run.detail.retries < retries
        {
            if state == State::Lost {
                self.alert(&run, Trouble::Ended(state), &reason)?;
            }
            let pause_ms = planner::retry_pause_ms(&run);
            run.detail.retries += 1;
            return self.try_again(run, state, reason, pause_ms);
        }
        if let Some(job) = job.filter(|_| !run.detail.dry_run) {
            self.settle_readout(&job, &mut run, &mut reason, &ending)?;
        }
        self.finish_with(run, state, reason, ending.notice)
    }

    fn try_again(&mut self, mut run: Run, state: State, reason: String, pause_ms: i64) -> anyhow::Result<()> {
        run.state = State::Waiting;
        run.reason = format!("attempt {} ended as {state}, and another follows: {reason}", run.attempt);
        run.detail.setback = Some((state, reason));
        run.detail.rest = Some((self.now(), pause_ms));
        self.store(run)
    }

    /// Nothing was started, so the attempt does not count.
    fn hand_back(&mut self, mut run: Run, obstacle: Obstacle, reason: String) -> anyhow::Result<()> {
        run.attempt -= 1;
        let sent_at = run.started_at.take_if(|_| run.attempt == 0);
        if obstacle == Obstacle::SwitchUnclear {
            self.alert(&run, Trouble::UnclearSwitch, &reason)?;
        }
        if let Some(why) = run
            .detail
            .cancel
            .clone()
            .or_else(|| self.definition(&run.job).is_none().then(|| "the job's file was removed".into()))
        {
            return self.finish(run, State::Cancelled, why);
        }
        if let Some(why) = sent_at.filter(|_| obstacle == Obstacle::None).and_then(|at| self.not_caught_up(&run, at)) {
            return self.miss(run, format!("missed: {reason}, and {why}"));
        }
        if obstacle == Obstacle::None || run.detail.origin.is_one_off() {
            run.state = State::Waiting;
            run.reason = format!("waiting, because {reason}");
            run.detail.rest = Some((self.now(), HELD_REST_MS));
            return self.store(run);
        }
        match (run.detail.setback.take(), obstacle) {
            (Some((state, earlier)), _) => {
                self.finish(run, state, format!("{earlier}; not tried again, because {reason}"))
            }
            (None, Obstacle::BrokenPolicy) => self.finish(run, State::Failed, reason),
            (None, _) => self.finish(run, State::Skipped, reason),
        }
    }

    /// A due run that was sent into a dead link was missed like any other, so `catch_up` has its say.
    fn not_caught_up(&self, run: &Run, sent_at: jiff::Timestamp) -> Option<String> {
        let slot = self.jobs.get(&run.job).filter(|_| run.detail.origin == Origin::Schedule)?;
        match slot.job.as_ref()?.catch_up {
            CatchUp::All => None,
            CatchUp::None => (moment::ms_between(sent_at, self.now()) > OUTAGE_MS).then(|| "catch_up is none".into()),
            CatchUp::Last => {
                let mut later = slot.waiting.values().filter(|other| other.scheduled_at > run.scheduled_at);
                let newer = later.find(|other| {
                    other.detail.origin == Origin::Schedule && other.detail.member == run.detail.member
                })?;
                Some(format!("{} superseded it", newer.id))
            }
        }
    }

    fn settle_readout(&mut self, job: &Job, run: &mut Run, reason: &mut String, ending: &Ending) -> anyhow::Result<()> {
        let Some(series) = job.kind.series() else { return Ok(()) };
        let now = self.now();
        run.detail.pinned = true;
        self.memory(&job.name).has_result |= ending.has_result;
        if let Some(headline) = ending.headline {
            self.ledger.add_score(&Score {
                series: series.name.unwrap_or(&job.name).to_owned(),
                suite: series.suite.map(str::to_owned),
                job: job.name.clone(),
                run: run.id.clone(),
                at: now,
                headline,
            })?;
        }
        if ending.too_few_rows {
            let since = job.period_ending(run.scheduled_at, run.detail.since).since;
            *reason = match job.kind.extension().filter(|_| run.detail.origin != Origin::Extension) {
                Some(wait) => {
                    let due = planner::extend(self.memory(&job.name), wait, since, now);
                    format!(
                        "{reason}; one more run, over the longer period, is due at {}",
                        moment::local(due, &job.zone)
                    )
                }
                None => format!("{reason}; no further run is due, and the earlier headline stands"),
            };
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, run: Run, state: State, reason: String) -> anyhow::Result<()> {
        self.finish_with(run, state, reason, None)
    }

    fn finish_with(
        &mut self,
        mut run: Run,
        state: State,
        reason: String,
        notice: Option<Notice>,
    ) -> anyhow::Result<()> {
        let now = self.now();
        run.state = state;
        run.reason = reason;
        run.finished_at = Some(now);
        run.detail.setback = None;
        run.detail.rest = None;
        if state != State::Skipped {
            tracing::info!(run = %run.id, job = %run.job, state = state.as_str(), "run ended");
        }
        if !run.detail.dry_run {
            let memory = self.memory(&run.job);
            *memory.ended.entry(state).or_default() += 1;
            memory.last = Some((run.id.clone(), state, now));
            if state == State::Succeeded {
                memory.last_success = Some(now);
                self.notify_followers(&Followed::Job(run.job.clone()), now);
            }
            self.announce(&run, notice)?;
        }
        self.store(run)
    }

    pub(super) fn notify_followers(&mut self, followed: &Followed, at: jiff::Timestamp) {
        for job in self.followers.get(followed).cloned().unwrap_or_default() {
            planner::follow(&job, self.memory(&job.name), at);
        }
    }

    /// The run stays running until the side that has it says that it has stopped.
    pub(super) fn stop_running(&mut self, id: &RunId, why: &str) -> anyhow::Result<()> {
        let Some(mut run) = self.take_running(id) else { return Ok(()) };
        let why = run.detail.cancel.get_or_insert_with(|| why.to_owned()).clone();
        run.reason = format!("stopping: {why}");
        self.effects.push(match &run.detail.sent_to {
            Some((agent, _)) => Effect::Send(agent.clone(), inquiry(&run)),
            None => Effect::StopOnBench(run.dispatch(), why),
        });
        self.store(run)
    }
}

/// Asks an agent what became of a run that it was sent, and to stop it if that is wanted.
pub(super) fn inquiry(run: &Run) -> Message {
    let instance = run.detail.sent_to.as_ref().map(|(_, instance)| instance.clone()).unwrap_or_default();
    let query = v1::Query { dispatch: Some(run.dispatch().message()), instance };
    match run.detail.cancel.clone() {
        Some(reason) => Message::Cancel(v1::Cancel { query: Some(query), reason }),
        None => Message::Query(query),
    }
}
