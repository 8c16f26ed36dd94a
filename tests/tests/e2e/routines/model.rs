//! A simulated chat-completions endpoint on loopback.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

pub const KEY: &str = "Zx81KqPw55Lm20Rt";

/// It calls every row a repeat, and bills 1,000 tokens in and 100 out. It serves until it is dropped.
pub struct Model {
    url: String,
    requests: Arc<Mutex<Vec<Value>>>,
    _server: tokio::runtime::Runtime,
}

impl Model {
    pub fn answering() -> Self {
        Self::start(true)
    }

    /// It takes each request, and never replies.
    pub fn silent() -> Self {
        Self::start(false)
    }

    fn start(answers: bool) -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let seen = requests.clone();
        let complete = async move |headers: HeaderMap, Json(request): Json<Value>| {
            let given = headers.get("authorization").and_then(|value| value.to_str().ok()).unwrap_or_default();
            if given != format!("Bearer {KEY}") {
                return (StatusCode::UNAUTHORIZED, Json(json!({"error": {"message": format!("unknown: {given}")}})));
            }
            seen.lock().unwrap().push(request);
            if !answers {
                std::future::pending::<()>().await;
            }
            let choices = json!([{"message": {"content": r#"{"label": "repeat"}"#}}]);
            (
                StatusCode::OK,
                Json(json!({"choices": choices, "usage": {"prompt_tokens": 1000, "completion_tokens": 100}})),
            )
        };
        let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let router = axum::Router::new().route("/v1/chat/completions", axum::routing::post(complete));
        server.spawn(axum::serve(listener, router).into_future());
        Self { url, requests, _server: server }
    }

    /// The table of a judge named `model`, whose key is in the file `key`.
    pub fn judge(&self, more_keys: &str) -> String {
        let keys = "model = 'small'\nprompt = 'Is it a repeat?'\nkey_file = 'key'";
        format!("[judges.model]\nurl = '{}'\n{keys}\n{more_keys}", self.url)
    }

    /// Those that had the right key, oldest first.
    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }
}
