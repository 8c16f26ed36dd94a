//! Sending the outbox, one channel at a time and in order, and calling the heartbeat URL.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::names::RunId;
use lantern_base::retry::Pauses;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinHandle;
use tonic::Status;

use super::Coordinator;
use crate::channels::{self, Channel, Delivery};
use crate::engine::Topic;
use crate::ledger::{Ledger, Message};

const CHANNEL_NOTE: &str = "channel ";
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(20);

/// What must outlive a restart, so that the API's limits are still kept.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelState {
    /// A silence: when it began, and its length in milliseconds.
    rest: Option<(Timestamp, i64)>,
    /// The chat in `lantern.toml`, and the number that it moved to.
    moved: Option<(String, i64)>,
    pub error: Option<String>,
    /// `error` only says that the service asked for a pause.
    pub asked_to_wait: bool,
    /// When `error` was last set or cleared.
    pub tried_at: Option<Timestamp>,
    /// The run whose message met `error`, in which the service may have quoted it.
    error_run: Option<RunId>,
}

impl ChannelState {
    pub fn load(ledger: &mut Ledger, channel: &str) -> anyhow::Result<Self> {
        Ok(ledger.note(&format!("{CHANNEL_NOTE}{channel}"))?.unwrap_or_default())
    }

    /// Clears the errors that may quote a message of this run. `withdrawn_from` had some waiting.
    pub fn purge(ledger: &mut Ledger, run: &RunId, withdrawn_from: &[String]) -> anyhow::Result<()> {
        for (channel, mut state) in ledger.notes::<Self>(CHANNEL_NOTE)? {
            let may_quote = match &state.error_run {
                Some(other) => other == run,
                None => withdrawn_from.contains(&channel),
            };
            if may_quote && state.error.is_some() && !state.asked_to_wait {
                state.error = Some("a message failed, and the service's answer was purged with its run".into());
                ledger.set_note(&format!("{CHANNEL_NOTE}{channel}"), &state)?;
            }
        }
        Ok(())
    }

    pub fn rest_left(&self) -> Duration {
        let left_ms = self.rest.map_or(0, |(began, ms)| ms - ms_between(began, moment::now()).max(0));
        Duration::from_millis(left_ms.max(0).unsigned_abs())
    }

    fn rest_for(&mut self, rest: Duration) {
        self.rest = Some((moment::now(), rest.as_millis().min(7 * 86_400_000) as i64));
    }
}

pub async fn deliver(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let (mut topics, mut senders) = (coordinator.subscribe(), HashMap::<String, JoinHandle<()>>::new());
    // Made at the first message, since loading the system's roots takes time and memory.
    let mut client = None;
    loop {
        let leading = coordinator.standing.borrow().is_ok();
        let unsent =
            if leading { coordinator.read(Ledger::unsent).await.unwrap_or_default() } else { Default::default() };
        for name in
            unsent.into_keys().filter(|name| senders.get(name).is_none_or(JoinHandle::is_finished)).collect::<Vec<_>>()
        {
            let client = client.get_or_insert_with(|| channels::client().map_err(|cause| format!("{cause:#}"))).clone();
            senders.insert(name.clone(), tokio::spawn(empty(coordinator.clone(), client, name)));
        }
        let _ = tokio::time::timeout(Duration::from_secs(1), until_queued(&mut topics)).await;
    }
}

async fn until_queued(topics: &mut Receiver<Topic>) {
    while !matches!(topics.recv().await, Ok(Topic::Outbox) | Err(RecvError::Lagged(_) | RecvError::Closed)) {}
}

async fn empty(coordinator: Arc<Coordinator>, client: Result<reqwest::Client, String>, name: String) {
    let mut pauses = Pauses::doubling(FIRST_RETRY, LONGEST_RETRY);
    loop {
        let mut topics = coordinator.subscribe();
        let channel = name.clone();
        let next =
            coordinator.read(move |ledger| Ok((ledger.next_message(&channel)?, ChannelState::load(ledger, &channel)?)));
        let Ok((Some(message), state)) = next.await else { return };
        tokio::time::sleep(state.rest_left()).await;
        let settings = coordinator.settings();
        let (Ok(channel), Ok(client)) = (settings.channel(&name), &client) else { return };
        match try_once(&coordinator, channel, client, message).await {
            Err(_) => return,
            Ok(true) => pauses.reset(),
            Ok(false) => {
                // A new message, such as a test, is a reason to try again at once.
                let _ = tokio::time::timeout(pauses.pause(), until_queued(&mut topics)).await;
            }
        }
    }
}

/// False after a failure that calls for a growing pause.
async fn try_once(
    coordinator: &Arc<Coordinator>,
    channel: &Channel,
    client: &reqwest::Client,
    message: Message,
) -> Result<bool, Status> {
    let mut topics = coordinator.subscribe();
    let Some((mut state, run)) = begin(coordinator, &message, channel.pace()).await? else { return Ok(true) };
    let chat = serde_json::json!(channel.chat_id).to_string();
    let moved_to = state.moved.as_ref().filter(|(from, _)| *from == chat).map(|(_, to)| *to);
    let delivery = tokio::select! {
        biased;
        () = until_withdrawn(coordinator, &message, &mut topics) => return Ok(true),
        delivery = channel.deliver(client, &coordinator.home, moved_to, &message.payload) => delivery,
    };
    state.rest_for(channel.pace());
    let (error, settled) = match &delivery {
        Delivery::Sent => (None, Some(None)),
        Delivery::Rejected { cause } => {
            (Some(format!("a message was refused for good: {cause}")), Some(Some(cause.clone())))
        }
        Delivery::Failed { cause } => (Some(cause.clone()), None),
        Delivery::Wait { seconds } => {
            state.rest_for(Duration::from_secs(*seconds).max(channel.pace()));
            let until = moment::plus_ms(moment::now(), state.rest_left().as_millis() as i64);
            let until = moment::local(until, &coordinator.settings().zone());
            (Some(format!("the service asked for a pause of {seconds} s, until {until}")), None)
        }
        Delivery::Moved { chat_id } => {
            state.moved = Some((chat, *chat_id));
            (None, None)
        }
    };
    if error != state.error {
        match (&error, &run) {
            (None, _) => {}
            (Some(error), None) => tracing::warn!(channel = message.channel, "{error}"),
            // No purge reaches the log.
            (Some(_), Some(run)) => {
                tracing::warn!(channel = message.channel, %run, "a message was not delivered; `lantern status` says why");
            }
        }
    }
    state.error_run = run;
    state.asked_to_wait = matches!(delivery, Delivery::Wait { .. });
    state.error = error;
    state.tried_at = Some(moment::now());
    // Giving up here would send it again, so wait for the ledger.
    while save(coordinator, &message, &state, settled.clone()).await.is_err() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(!matches!(delivery, Delivery::Failed { .. }))
}

/// Written before each try: it proves that this coordinator still leads, and keeps the pace across a crash.
/// Gives the channel's state and the message's run, unless the message has gone meanwhile.
async fn begin(
    coordinator: &Coordinator,
    message: &Message,
    pace: Duration,
) -> Result<Option<(ChannelState, Option<RunId>)>, Status> {
    let message = message.clone();
    let begun = coordinator.act(move |engine| {
        let ledger = engine.ledger();
        if !is_next(ledger, &message)? {
            return Ok(None);
        }
        let mut state = ChannelState::load(ledger, &message.channel)?;
        state.rest_for(pace);
        ledger.set_note(&format!("{CHANNEL_NOTE}{}", message.channel), &state)?;
        Ok(Some((state, ledger.run_of_message(message.seq)?)))
    });
    begun.await
}

fn is_next(ledger: &mut Ledger, message: &Message) -> anyhow::Result<bool> {
    Ok(ledger.next_message(&message.channel)?.is_some_and(|next| next.seq == message.seq))
}

/// A try that is still connecting must not post what has been purged meanwhile.
async fn until_withdrawn(coordinator: &Arc<Coordinator>, message: &Message, topics: &mut Receiver<Topic>) {
    loop {
        super::purge::until_purge(topics).await;
        let message = message.clone();
        if let Ok(false) = coordinator.read(move |ledger| is_next(ledger, &message)).await {
            return;
        }
    }
}

/// `settled` is given once it was sent, or with the cause for which it never can be. False if another
/// leader has dealt with the message meanwhile.
async fn save(
    coordinator: &Coordinator,
    message: &Message,
    state: &ChannelState,
    settled: Option<Option<String>>,
) -> Result<bool, Status> {
    let message = message.clone();
    let state = state.clone();
    let saved = coordinator.act(move |engine| {
        let now = engine.now();
        let ledger = engine.ledger();
        if !is_next(ledger, &message)? {
            return Ok(false);
        }
        ledger.set_note(&format!("{CHANNEL_NOTE}{}", message.channel), &state)?;
        settled.map_or(Ok(()), |refusal| ledger.settle(&message, refusal.as_deref(), now)).map(|()| true)
    });
    saved.await
}

/// Healthy means leading, with a ledger that takes a write.
pub async fn heartbeat(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let mut client = None;
    let mut last = None::<tokio::time::Instant>;
    loop {
        let settings = coordinator.settings();
        let due = last.is_none_or(|last| last.elapsed() >= settings.heartbeat_every.duration());
        if let Some(url) = settings.heartbeat_url.as_ref().filter(|_| due)
            && coordinator.act(|engine| engine.ledger().set_note("heartbeat", &moment::now())).await.is_ok()
        {
            last = Some(tokio::time::Instant::now());
            let called = match client.get_or_insert_with(channels::client) {
                Ok(client) => channels::ping(client, &url.0).await.map_err(|cause| format!("{cause:#}")),
                Err(cause) => Err(format!("{cause:#}")),
            };
            if let Err(cause) = called {
                let warning = format!(
                    "the heartbeat URL could not be called at {}: {cause}",
                    moment::local(moment::now(), &settings.zone())
                );
                let _ = coordinator.warn("heartbeat", warning).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
