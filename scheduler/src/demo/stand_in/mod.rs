//! A simulated Telegram Bot API, webhook receiver and heartbeat monitor on 127.0.0.1, for the demo and
//! the tests. It refuses what Telegram refuses, and records what it accepts.

mod markup;
mod people;
mod service;
mod updates;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use service::{Answer, Refusal, Service};
use tokio::sync::oneshot;

/// It serves on a thread of its own until it is dropped.
#[derive(Debug)]
pub struct StandIn {
    address: SocketAddr,
    shared: Arc<Shared>,
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug)]
struct Shared {
    service: Mutex<Service>,
    answered: Condvar,
}

/// All that has reached the stand-in, oldest first.
#[derive(Debug, Clone, Default)]
pub struct Received {
    pub messages: Vec<Message>,
    /// The bodies that the webhook accepted.
    pub posts: Vec<Value>,
    /// Calls of the heartbeat URL.
    pub pings: usize,
    /// Calls of `getUpdates`.
    pub polls: usize,
    /// What the bot said to each press of a button.
    pub press_answers: Vec<String>,
    /// The reason given for each request that was refused.
    pub refusals: Vec<String>,
}

/// A Telegram message that was accepted, as its last edit left it.
#[derive(Debug, Clone)]
pub struct Message {
    pub id: i64,
    pub chat_id: i64,
    /// As it was sent.
    pub html: String,
    /// As a reader sees it.
    pub text: String,
    pub buttons: Vec<Button>,
    pub at: Instant,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Button {
    pub label: String,
    pub data: String,
}

impl StandIn {
    /// The only token that it accepts.
    pub const TOKEN: &str = "7000000001:SIMULATEDx4Jq9Zr2Vb7Nw5Kd8Hs3Lp6Tc0";
    /// The only chat that it knows, until `migrate`, or until someone writes in another.
    pub const CHAT_ID: i64 = 12345;
    pub const BOT_NAME: &str = "simulated_bot";

    pub fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on 127.0.0.1")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared { service: Mutex::new(Service::new()), answered: Condvar::new() });
        let router = axum::Router::new().fallback(answer).with_state(shared.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        let (keep_serving, dropped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("stand-in".into()).spawn(move || {
            runtime.spawn(axum::serve(listener, router).into_future());
            let _ = runtime.block_on(dropped);
        })?;
        Ok(Self { address, shared, server: Some((keep_serving, thread)) })
    }

    /// A Telegram channel's `api_url`.
    pub fn api_url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn webhook_url(&self) -> String {
        self.api_url() + service::WEBHOOK_PATH
    }

    pub fn heartbeat_url(&self) -> String {
        self.api_url() + service::HEARTBEAT_PATH
    }

    /// While it is down, every request gets a 502.
    pub fn set_down(&self, down: bool) {
        self.shared.service.lock().down = down;
    }

    /// A message that follows the last one sooner than this gets a 429. One second unless set.
    pub fn set_pace(&self, pace: Duration) {
        self.shared.service.lock().pace = pace;
    }

    /// Tells the next message or post to wait this long, and refuses all until that has passed.
    pub fn retry_after(&self, seconds: u64) {
        self.shared.service.lock().next_wait = Some(Duration::from_secs(seconds));
    }

    /// Gives the chat a new number. A message to the old one is answered with `migrate_to_chat_id`.
    pub fn migrate(&self, chat_id: i64) {
        self.shared.service.lock().chat_id = chat_id;
    }

    /// While the bot has a webhook, `getUpdates` gets a 409.
    pub fn set_webhook(&self, is_set: bool) {
        self.shared.service.lock().updates.has_webhook = is_set;
    }

    /// As Telegram does after a week without an update.
    pub fn restart_update_ids(&self, after: i64) {
        self.shared.service.lock().updates.last_id = after;
    }

    /// Offers every update again, as if no confirmation had arrived.
    pub fn repeat_updates(&self) {
        self.shared.service.lock().updates.unconfirm();
    }

    pub fn unconfirmed_updates(&self) -> usize {
        self.shared.service.lock().updates.unconfirmed()
    }

    pub fn received(&self) -> Received {
        self.shared.service.lock().received.clone()
    }

    /// Blocks until what has been received satisfies `enough`.
    pub fn wait_for(&self, patience: Duration, enough: impl Fn(&Received) -> bool) -> anyhow::Result<Received> {
        let mut service = self.shared.service.lock();
        self.shared.answered.wait_while_for(&mut service, |service| !enough(&service.received), patience);
        ensure!(enough(&service.received), "after {patience:?} the stand-in had only {:?}", service.received);
        Ok(service.received.clone())
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Some((keep_serving, thread)) = self.server.take() {
            drop(keep_serving);
            let _ = thread.join();
        }
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    body: Result<Json<Value>, JsonRejection>,
) -> Response {
    let body = match body {
        Ok(Json(body)) if method == Method::POST => Some(body),
        _ => None,
    };
    let answer = shared.service.lock().answer(uri.path(), body, Instant::now());
    shared.answered.notify_all();
    let answer = match answer {
        Ok(Answer::Now(result)) => Ok(result),
        Ok(Answer::Held(poll)) => loop {
            let polled = shared.service.lock().polled(&poll, Instant::now());
            match polled {
                Some(polled) => break polled,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        },
        Err(refusal) => Err(refusal),
    };
    match answer {
        Ok(result) => Json(json!({"ok": true, "result": result})).into_response(),
        Err(Refusal { code, description, parameters }) => {
            let wait = parameters["retry_after"].as_u64().map(|seconds| [(header::RETRY_AFTER, seconds)]);
            let body = json!({"ok": false, "error_code": code, "description": description, "parameters": parameters});
            (StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_REQUEST), wait, Json(body)).into_response()
        }
    }
}
