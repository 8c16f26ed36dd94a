//! Reading flags, and making, following and listing changes. Nothing is queued: an order goes to an
//! agent that has just answered a ping, or nowhere.

use std::sync::Arc;
use std::time::Duration;

use lantern_jobs::change::ChangeKind;
use lantern_jobs::job::Trigger;
use lantern_jobs::names::{ChangeId, JobName, PeerName, RunId};
use lantern_jobs::state::State;
use lantern_proto::v1::answer::Answer;
use lantern_proto::v1::ask::Question;
use lantern_proto::v1::change_action::Action;
use lantern_proto::v1::{self};
use serde_json::json;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::{Api, Feed, Outlet, emit, parse};
use crate::coordinator::links::Session;
use crate::engine::Topic;
use crate::ledger::{AgentChange, Ledger};
use crate::run::Origin;

/// How long an undo waits for its job's runs to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(45);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the operator is kept waiting for an agent whose link broke in the middle of a change.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(45);

impl Api {
    /// The agent's link and uptime, if it answers now.
    pub(super) async fn reach(&self, agent: &PeerName) -> Result<(Arc<Session>, u64), Status> {
        if let Some(session) = self.coordinator.links.session(agent) {
            let uptime_ms = session.ping().await.ok_or_else(|| silent(agent))?;
            return Ok((session, uptime_ms));
        }
        let agent = agent.clone();
        let (enrolled, why) = self
            .coordinator
            .act(move |engine| Ok((engine.is_enrolled(&agent), engine.why_unreachable(&agent))))
            .await?;
        Err(if enrolled { Status::unavailable(why) } else { Status::not_found(why) })
    }

    pub(super) async fn ask(&self, session: &Arc<Session>, question: Question) -> Result<Answer, Status> {
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, session.ask(question)).await;
        accept(answer.ok().flatten().ok_or_else(|| silent(&session.agent))?)
    }

    /// `which` is AGENT, or AGENT/FLAG.
    pub async fn read_flags(&self, which: &str) -> Result<Vec<v1::Flag>, Status> {
        let (agent, name) = which.split_once('/').map_or((which, None), |(agent, name)| (agent, Some(name.to_owned())));
        let (session, _) = self.reach(&parse(agent)?).await?;
        match self.ask(&session, Question::ReadFlags(v1::ReadFlags { name })).await? {
            Answer::Flags(read) => Ok(read.flags),
            _ => Err(Status::internal(format!("{agent} gave an answer that makes no sense"))),
        }
    }

    pub async fn make_change(&self, request: v1::ChangeRequest) -> Result<Feed<v1::Change>, Status> {
        let id = if request.id.is_empty() { ChangeId::random() } else { parse(&request.id)? };
        let why = request.reason.clone().filter(|reason| !reason.trim().is_empty());
        if request.force && why.is_none() {
            return Err(Status::invalid_argument("--force needs --reason, since the override is recorded"));
        }
        let agent = self.agent_for(&request).await?;
        let (mut session, mut pong_ms) = self.reach(&agent).await?;
        let mut paused = None;
        if let Some(job) = self.job_to_quieten(&request).await? {
            paused = self.quieten(job, &id).await?;
            match self.reach(&agent).await {
                Ok(reached) => (session, pong_ms) = reached,
                Err(unreachable) => return self.end_pause(paused).await.and(Err(unreachable)),
            }
        }
        let (subject, asked) = (
            format!("{agent}/{id}"),
            json!({ "by": self.by, "why": why, "force": request.force, "what": describe(&request) }),
        );
        // The bench's own record of who asked, which the agent's machine cannot edit.
        let recording = self.coordinator.act(move |engine| {
            let now = engine.now();
            engine.ledger().record(now, "change.requested", &subject, &asked)
        });
        recording.await?;
        let order = v1::ChangeOrder {
            id: id.to_string(),
            by: self.by.clone(),
            why,
            force: request.force,
            action: request.action,
            pong_ms,
        };
        let answer = session.ask(Question::Order(order));
        Ok(self.feed(move |api, outlet| async move {
            let ended = api.follow(&agent, id, answer, outlet).await;
            let was_refused =
                |status: &Status| matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition);
            // While it is unknown whether the undo was made, the job stays paused.
            if ended.as_ref().map_or_else(was_refused, |state| *state != State::Succeeded) {
                api.end_pause(paused).await?;
            }
            ended.map(drop)
        }))
    }

    /// The scheduled job that made the write-back which this request would undo.
    async fn job_to_quieten(&self, request: &v1::ChangeRequest) -> Result<Option<JobName>, Status> {
        let Some(Action::Undo(id)) = action(request).cloned() else { return Ok(None) };
        let finding = self.coordinator.act(move |engine| {
            let Some(AgentChange { agent, change }) = engine.ledger().change(&id)? else { return Ok(None) };
            let stands = change.undone_by.is_none() && matches!(change.state, State::Succeeded | State::Lost);
            let name = change.job.filter(|_| change.kind == ChangeKind::Writeback && stands);
            Ok(name.filter(|name| {
                engine.job(name).is_ok_and(|job| {
                    job.touches(&agent) && matches!(job.trigger, Trigger::Repeating(_) | Trigger::After { .. })
                })
            }))
        });
        finding.await
    }

    /// Pauses the job and ends its scheduled runs before the undo is ordered, since a run already on its
    /// way would write everything again just after it. Gives the job unless it was paused already.
    async fn quieten(&self, job: JobName, undo: &ChangeId) -> Result<Option<JobName>, Status> {
        let scheduled_runs = |ledger: &mut Ledger, job: &JobName| -> anyhow::Result<Vec<RunId>> {
            let runs = ledger.active_runs()?.into_iter();
            Ok(runs.filter(|run| run.job == *job && run.detail.origin != Origin::Manual).map(|run| run.id).collect())
        };
        let (name, by) = (job.clone(), format!("the undo {undo}"));
        let pausing = self.coordinator.act(move |engine| {
            let was_paused = engine.status_of_job(&name).is_some_and(|job| job.paused);
            if !was_paused {
                engine.pause(&name, None, &by)?;
            }
            scheduled_runs(engine.ledger(), &name)?.iter().try_for_each(|run| engine.cancel(run, &by))?;
            Ok((!was_paused).then_some(name))
        });
        let (paused, give_up_at) = (pausing.await?, Instant::now() + STOP_PATIENCE);
        loop {
            let name = job.clone();
            let Some(run) = self.coordinator.read(move |ledger| scheduled_runs(ledger, &name)).await?.pop() else {
                return Ok(paused);
            };
            if Instant::now() > give_up_at {
                self.end_pause(paused).await?;
                return Err(Status::failed_precondition(format!(
                    "the run {run} has not stopped, so nothing was undone; try again"
                )));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    async fn end_pause(&self, job: Option<JobName>) -> Result<(), Status> {
        let (Some(job), by) = (job, self.by.clone()) else { return Ok(()) };
        self.coordinator.act(move |engine| engine.resume(&job, &by)).await.map(drop)
    }

    /// The change itself arrives through the ledger. The answer only matters if it is a refusal.
    async fn follow(
        &self,
        agent: &PeerName,
        id: ChangeId,
        answer: impl Future<Output = Option<Answer>>,
        outlet: Outlet<v1::Change>,
    ) -> Result<State, Status> {
        let (mut topics, mut answer) = (self.coordinator.subscribe(), std::pin::pin!(answer));
        let (mut shown, mut answered, mut give_up_at) = (None, false, None);
        loop {
            let (asked, agents) = (id.clone(), agent.clone());
            let found = self
                .coordinator
                .read(move |ledger| {
                    ledger
                        .change(&asked)?
                        .filter(|found| found.agent == agents)
                        .map(|found| view(ledger, found))
                        .transpose()
                })
                .await?;
            if let Some(change) = found.filter(|change| Some(change) != shown.as_ref()) {
                emit(&outlet, change.clone()).await?;
                let state: State = parse(&change.state)?;
                if state.has_ended() {
                    return Ok(state);
                }
                shown = Some(change);
            }
            if shown.is_some() && self.coordinator.links.session(agent).is_some() {
                give_up_at = None;
            } else if answered && *give_up_at.get_or_insert(Instant::now() + RECONNECT_PATIENCE) <= Instant::now() {
                let doubt = format!(" before it confirmed the change {id}; `lantern changes` will show if it was made");
                let doubt = if shown.is_some() { "" } else { &doubt };
                return Err(Status::unavailable(format!("the link to {agent} was lost{doubt}")));
            }
            let changed = async { while topics.recv().await.is_ok_and(|topic| topic != Topic::Change(id.clone())) {} };
            tokio::select! {
                given = &mut answer, if !answered => answered = given.map(accept).transpose().map(|_| true)?,
                _ = tokio::time::timeout(Duration::from_secs(1), changed) => {}
            }
        }
    }

    pub async fn cancel_change(&self, request: v1::ChangeRequest) -> Result<(), Status> {
        let (session, _) = self.reach(&self.agent_for(&request).await?).await?;
        self.ask(&session, Question::CancelChange(request.id)).await.map(drop)
    }

    /// Newest first.
    pub async fn changes(&self, limit: u32) -> Result<Vec<v1::Change>, Status> {
        let limit = if limit == 0 { u32::MAX } else { limit };
        self.coordinator
            .read(move |ledger| ledger.changes(limit)?.into_iter().map(|found| view(ledger, found)).collect())
            .await
    }

    async fn agent_for(&self, request: &v1::ChangeRequest) -> Result<PeerName, Status> {
        let Some(Action::Undo(id)) = action(request) else { return parse(&request.agent) };
        let asked = id.clone();
        let found = self.coordinator.read(move |ledger| ledger.change(&asked)).await?;
        found
            .map(|found| found.agent)
            .ok_or_else(|| Status::not_found(format!("there is no change {id:?}; `lantern changes` lists them")))
    }
}

fn action(request: &v1::ChangeRequest) -> Option<&Action> {
    request.action.as_ref()?.action.as_ref()
}

fn describe(request: &v1::ChangeRequest) -> serde_json::Value {
    match action(request) {
        Some(Action::SetFlag(set)) => json!({ "set": set.flag, "value": set.value, "for": set.lasting }),
        Some(Action::RestoreFlag(flag)) => json!({ "restore": flag }),
        Some(Action::Restart(service)) => json!({ "restart": service }),
        Some(Action::Undo(change)) => json!({ "undo": change }),
        Some(Action::Install(install)) => {
            json!({ "install": install.files.iter().map(|file| (&file.name, blake3::hash(&file.content).to_hex().to_string())).collect::<Vec<_>>() })
        }
        None => json!(null),
    }
}

fn silent(agent: &PeerName) -> Status {
    Status::unavailable(format!("the agent {agent} does not answer"))
}

fn accept(answer: Answer) -> Result<Answer, Status> {
    match answer {
        Answer::Refused(cause) => Err(Status::invalid_argument(cause)),
        Answer::Unable(outcome) => Err(Status::failed_precondition(outcome.reason)),
        other => Ok(other),
    }
}

fn view(ledger: &mut Ledger, AgentChange { agent, change }: AgentChange) -> anyhow::Result<v1::Change> {
    let paused_job: Option<String> =
        if change.kind == ChangeKind::Undo { ledger.note(&format!("paused by {}", change.id))? } else { None };
    let pause = paused_job.as_ref().map(|job| {
        format!("; the job {job} is paused, so that it does not write this again, until `lantern resume {job}`")
    });
    let cause = (change.state != State::Succeeded).then_some(&change.outcome);
    let reason = change.why.iter().chain(cause).cloned().reduce(|why, cause| format!("{why}; {cause}"));
    Ok(v1::Change {
        id: change.id.to_string(),
        kind: json!(change.kind).as_str().unwrap_or_default().to_owned(),
        target: change.names.iter().map(|name| format!("{agent}/{name}")).collect::<Vec<_>>().join(" "),
        state: change.state.to_string(),
        reason,
        by: change.by,
        at: change.at.to_string(),
        backup: change.backups.first().cloned(),
        backups: change.backups,
        outcome: format!("{}{}", change.outcome.trim_end_matches('.'), pause.unwrap_or_default()),
        forced: change.forced,
        revert_at: change.revert_at.map(|at| at.to_string()),
        undoes: change.undoes.map(|id| id.to_string()),
        undone_by: change.undone_by.map(|id| id.to_string()),
        run: change.run.map(|id| id.to_string()),
        facts: Some(json!(change.facts).to_string()),
        paused_job,
    })
}
