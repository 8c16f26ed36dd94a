//! Ordering a change, and following it to its end. Nothing is queued: an order goes to an agent that
//! has just answered a ping, or nowhere.

use std::time::Duration;

use lantern_base::names::{ChangeId, PeerName};
use lantern_base::state::State;
use lantern_proto::v1;
use lantern_proto::v1::answer::Answer;
use lantern_proto::v1::ask::Question;
use lantern_proto::v1::change_action::Action;
use tokio::time::Instant;
use tonic::Status;

use super::view;
use crate::api::agents::{accept, answer_to};
use crate::api::{Api, Feed, Outlet, parse};
use crate::engine::Topic;

/// How long the operator is kept waiting for an agent whose link broke in the middle of a change.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(45);

/// A request that has been checked.
pub(super) struct Order {
    pub id: ChangeId,
    agent: PeerName,
    why: Option<String>,
    force: bool,
    action: Option<v1::ChangeAction>,
}

impl Api {
    pub async fn make_change(&self, request: v1::ChangeRequest) -> Result<Feed<v1::Change>, Status> {
        let id = if request.id.is_empty() { ChangeId::random() } else { parse(&request.id)? };
        let why = request.reason.clone().filter(|reason| !reason.trim().is_empty());
        if request.force && why.is_none() {
            return Err(Status::invalid_argument("--force needs --reason, since the override is recorded"));
        }
        if let Some(Action::SetHeldFlag(_)) = action(&request.action) {
            return Err(Status::invalid_argument("only an experiment holds a flag"));
        }
        let agent = self.agent_for(&request).await?;
        let order = Order { id, agent, why, force: request.force, action: request.action };
        if let Some(Action::Undo(undone)) = action(&order.action)
            && let Some(job) = self.job_to_pause(undone).await?
        {
            // So that nothing is paused or cancelled for an agent that is away.
            self.reach(&order.agent).await?;
            return Ok(self.undo_with_pause(job, order));
        }
        let answer = self.send_order(&order).await?;
        Ok(self.feed(move |api, outlet| async move { api.follow(&order, answer, &outlet).await.map(drop) }))
    }

    /// Gives the answer that is to come. After an error, nothing was sent.
    pub(super) async fn send_order(
        &self,
        order: &Order,
    ) -> Result<impl Future<Output = Option<Answer>> + use<>, Status> {
        let Order { id, agent, why, force, action } = order;
        let (session, pong_ms) = self.reach(agent).await?;
        let sent = v1::ChangeOrder {
            id: id.to_string(),
            by: self.by.clone(),
            why: why.clone(),
            force: *force,
            action: action.clone(),
            pong_ms,
            run: None,
        };
        let to = agent.clone();
        let change = id.clone();
        let asked = sent.clone();
        let recording = self.coordinator.act(move |engine| engine.records().change_requested(&to, &change, &asked));
        recording.await?;
        Ok(session.ask(Question::Order(sent)))
    }

    /// The change itself arrives through the ledger. The answer only matters if it is a refusal.
    pub(super) async fn follow(
        &self,
        Order { id, agent, .. }: &Order,
        answer: impl Future<Output = Option<Answer>>,
        outlet: &Outlet<v1::Change>,
    ) -> Result<State, Status> {
        let mut topics = self.coordinator.subscribe();
        let mut answer = std::pin::pin!(answer);
        let mut shown = None;
        let mut answered = false;
        let mut give_up_at = None;
        loop {
            let found = self.find_change(id).await?.filter(|found| found.reported.agent == *agent).map(view);
            if let Some(change) = found.filter(|change| Some(change) != shown.as_ref()) {
                // Whether to go on without a reader is the caller's choice.
                let _ = outlet.send(Ok(change.clone())).await;
                let state: State = parse(&change.state)?;
                if state.has_ended() {
                    return Ok(state);
                }
                shown = Some(change);
            }
            if shown.is_some() && self.coordinator.links.session(agent).is_some() {
                give_up_at = None;
            } else if answered {
                let deadline = *give_up_at.get_or_insert(Instant::now() + RECONNECT_PATIENCE);
                if deadline <= Instant::now() {
                    let mut why = format!("the link to {agent} was lost");
                    if shown.is_none() {
                        why += &format!(
                            " before it confirmed the change {id}; `lantern changes` will show if it was made"
                        );
                    }
                    return Err(Status::unavailable(why));
                }
            }
            let changed = async { while topics.recv().await.is_ok_and(|topic| topic != Topic::Change(id.clone())) {} };
            tokio::select! {
                given = &mut answer, if !answered => {
                    given.map(accept).transpose()?;
                    answered = true;
                }
                _ = tokio::time::timeout(Duration::from_secs(1), changed) => {}
            }
        }
    }

    pub async fn cancel_change(&self, request: v1::ChangeRequest) -> Result<(), Status> {
        if let Some(why) =
            self.find_change(&request.id).await?.and_then(|found| found.reported.change.withdrawal_obstacle())
        {
            return Err(Status::failed_precondition(why));
        }
        let (session, _) = self.reach(&self.agent_for(&request).await?).await?;
        let id: ChangeId = parse(&request.id)?;
        let by = self.requester(request.reason.as_deref())?;
        self.coordinator.act(move |engine| engine.records().change_cancelled(&id, &by)).await?;
        accept(answer_to(&session, Question::CancelChange(request.id)).await?).map(drop)
    }

    async fn agent_for(&self, request: &v1::ChangeRequest) -> Result<PeerName, Status> {
        match action(&request.action) {
            Some(Action::Undo(undone)) => Ok(self.change(undone).await?.reported.agent),
            _ => parse(&request.agent),
        }
    }
}

fn action(asked: &Option<v1::ChangeAction>) -> Option<&Action> {
    asked.as_ref()?.action.as_ref()
}
