//! Sending the outbox, one channel at a time and in order, and calling the heartbeat URL.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lantern_base::moment;
use lantern_base::retry::Pauses;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinHandle;
use tonic::Status;

use super::Coordinator;
use crate::channels::{self, Channel, Delivery, Sending};
use crate::engine::{Fate, Topic};
use crate::ledger::{ChannelState, Ledger, Message};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(20);

pub async fn deliver(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let mut topics = coordinator.subscribe();
    let mut senders: HashMap<String, JoinHandle<()>> = HashMap::new();
    // Made at the first message, since loading the system's roots takes time and memory.
    let mut client = None;
    loop {
        let leading = coordinator.is_serving();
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
            coordinator.read(move |ledger| Ok((ledger.next_message(&channel)?, ledger.channel_state(&channel)?)));
        let Ok((Some(message), state)) = next.await else { return };
        tokio::time::sleep(state.rest_left(moment::now())).await;
        let settings = coordinator.settings();
        let Ok(channel) = settings.channel(&name) else { return };
        match try_once(&coordinator, channel, &client, message).await {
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
    client: &Result<reqwest::Client, String>,
    message: Message,
) -> Result<bool, Status> {
    let mut topics = coordinator.subscribe();
    let pace = channel.pace();
    let tried = message.clone();
    let begun = coordinator.act(move |engine| engine.records().begin_sending(&tried, pace)).await?;
    let Some((mut state, run)) = begun else { return Ok(true) };
    let chat = channel.chat_key();
    let parts_sent = state.parts_sent.filter(|(of, _)| *of == message.seq).map_or(0, |(_, sent)| sent);
    let moved_to = state.moved_to(&chat);
    let sending = Sending { payload: &message.payload, number: message.seq, moved_to, parts_sent };
    let delivering = async {
        match client {
            Ok(client) => channel.deliver(client, &coordinator.home, sending).await,
            Err(cause) => Delivery::Failed { cause: cause.clone() },
        }
    };
    let delivery = tokio::select! {
        biased;
        () = until_withdrawn(coordinator, &message, &mut topics) => return Ok(true),
        delivery = delivering => delivery,
    };
    state.rest_for(pace, moment::now());
    let (error, fate) = match &delivery {
        Delivery::Sent => (None, Fate::Sent),
        Delivery::PartSent => {
            state.parts_sent = Some((message.seq, parts_sent + 1));
            (None, Fate::Kept)
        }
        Delivery::Rejected { cause } => {
            (Some(format!("a message was refused for good: {cause}")), Fate::Refused(cause.clone()))
        }
        Delivery::Failed { cause } => (Some(cause.clone()), Fate::Kept),
        Delivery::Wait { seconds } => {
            state.rest_for(Duration::from_secs(*seconds).max(pace), moment::now());
            let until = moment::plus_ms(moment::now(), state.rest_left(moment::now()).as_millis() as i64);
            let until = moment::local(until, &coordinator.settings().zone());
            (Some(format!("the service asked for a pause of {seconds} s, until {until}")), Fate::Kept)
        }
        Delivery::Moved { chat_id } => {
            state.moved = Some((chat, *chat_id));
            (None, Fate::Kept)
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
    while save(coordinator, &message, &state, &fate).await.is_err() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(!matches!(delivery, Delivery::Failed { .. }))
}

/// A try that is still connecting must not post what has been purged meanwhile.
async fn until_withdrawn(coordinator: &Arc<Coordinator>, message: &Message, topics: &mut Receiver<Topic>) {
    loop {
        super::purge::until_purge(topics).await;
        let message = message.clone();
        if let Ok(false) = coordinator.read(move |ledger| ledger.is_next(&message)).await {
            return;
        }
    }
}

async fn save(coordinator: &Coordinator, message: &Message, state: &ChannelState, fate: &Fate) -> Result<(), Status> {
    let message = message.clone();
    let state = state.clone();
    let fate = fate.clone();
    coordinator.act(move |engine| engine.records().end_sending(&message, &state, &fate)).await
}

/// Healthy means leading, with a ledger that takes a write.
pub async fn heartbeat(coordinator: Arc<Coordinator>) -> anyhow::Result<()> {
    let mut client = None;
    let mut last = None::<tokio::time::Instant>;
    loop {
        let settings = coordinator.settings();
        let due = last.is_none_or(|last| last.elapsed() >= settings.heartbeat_every.duration());
        if due
            && let Some(url) = &settings.heartbeat_url
            && coordinator.act(|engine| engine.records().heartbeat()).await.is_ok()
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
