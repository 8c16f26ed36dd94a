//! One call to Telegram's Bot API, and what its answer means.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::{Client, Url};
use serde_json::{Value, json};

use super::Channel;
use super::http::{self, Reply};
use super::secret::{Secret, web_url};

pub const BUTTON_DATA_BYTES: usize = 64;
const API_URL: &str = "https://api.telegram.org";
/// For a 429 that names no time.
const USUAL_WAIT_SECONDS: u64 = 30;
/// The 400s that are about the text. Any other is taken to be about the chat, so that its message is kept.
const ABOUT_THE_TEXT: [&str; 6] =
    ["parse entities", "too long", "too_long", "text is empty", "must be non-empty", "encoded in utf-8"];

/// Has no `Debug`, since it holds the token.
#[derive(Clone, PartialEq, Eq)]
pub struct Bot {
    server: Url,
    token: Secret,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Button {
    pub label: String,
    /// What comes back when it is pressed.
    pub data: String,
}

/// None of these holds the token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("Telegram asked for a pause of {seconds} s")]
    Wait { seconds: u64 },
    #[error("the chat has become chat {chat_id}")]
    Moved { chat_id: i64 },
    #[error("Telegram refused this message's text ({0})")]
    Text(String),
    /// The call itself is wrong, or the bot may not make it.
    #[error("Telegram refused the call ({0})")]
    Refused(String),
    #[error(
        "another program or a webhook reads this bot's updates ({0}), so orders may not arrive; \
         give lantern a bot of its own"
    )]
    Conflict(String),
    /// An outage, or a wrong token or server.
    #[error("{0}")]
    Failed(String),
}

impl Bot {
    pub fn of(channel: &Channel, home: &Path) -> anyhow::Result<Self> {
        let token = Secret::read("the bot's token", channel.token_env.as_deref(), channel.token_file.as_deref(), home)?;
        let token = token.context("the channel has no token; set `token_env` or `token_file`")?;
        ensure!(
            token.expose().chars().all(|c| c.is_ascii_alphanumeric() || ":_-".contains(c)),
            "the bot's token has characters that no token has; give it alone, without quotes, as @BotFather wrote it"
        );
        let server = web_url(channel.api_url.as_deref().unwrap_or(API_URL)).context("`api_url` is wrong")?;
        Ok(Self { server, token })
    }

    /// Gives the answer's `result`.
    pub async fn call(&self, client: &Client, method: &str, body: &Value) -> Result<Value, CallError> {
        let mut url = self.server.clone();
        url.set_path(&format!("{}/bot{}/{method}", self.server.path().trim_end_matches('/'), self.token.expose()));
        let held_open = Duration::from_secs(body["timeout"].as_u64().unwrap_or(0));
        match Reply::to(client.post(url).json(body).timeout(http::TIMEOUT + held_open)).await {
            Ok(reply) => self.interpret(&reply, &body["chat_id"]),
            Err(error) => Err(CallError::Failed(format!("cannot reach Telegram: {}", http::cause(error, &self.token)))),
        }
    }

    /// The operator's own words, in case the token was pasted among them.
    pub(super) fn quote(&self, text: &str) -> String {
        self.token.quote(text)
    }

    fn interpret(&self, reply: &Reply, chat: &Value) -> Result<Value, CallError> {
        let mut answer = reply.json();
        if answer["ok"] == true && reply.status.is_success() {
            return Ok(answer["result"].take());
        }
        let parameters = &answer["parameters"];
        if let Some(chat_id) = parameters["migrate_to_chat_id"].as_i64().filter(|new| chat != new) {
            return Err(CallError::Moved { chat_id });
        }
        let code = answer["error_code"].as_u64().unwrap_or(reply.status.as_u16().into());
        let asked_seconds = parameters["retry_after"].as_f64().map(|seconds| seconds.ceil() as u64);
        if let Some(seconds) =
            asked_seconds.or((code == 429).then(|| reply.retry_after_seconds.unwrap_or(USUAL_WAIT_SECONDS)))
        {
            return Err(CallError::Wait { seconds: seconds.max(1) });
        }
        let description = answer["description"].as_str().unwrap_or_default().to_lowercase();
        let said = reply.describe(&self.token);
        let failure = match code {
            413 => return Err(CallError::Text(said)),
            400 if ABOUT_THE_TEXT.iter().any(|sign| description.contains(sign)) => return Err(CallError::Text(said)),
            400 | 403 if answer["ok"] == false => return Err(CallError::Refused(said)),
            409 => return Err(CallError::Conflict(said)),
            401 => format!("Telegram refused the bot's token ({said}); check it against the one from @BotFather"),
            404 => {
                format!("Telegram knows no bot with this token ({said}); check the token, and `api_url` if it is set")
            }
            500.. => format!("Telegram is not working ({said})"),
            _ => format!("the answer is not one of Telegram's ({said}); check `api_url`"),
        };
        Err(CallError::Failed(failure))
    }
}

/// The body of `sendMessage`, which `editMessageText` shares.
pub fn message_body(chat: &Value, html: &str, buttons: &[Button]) -> Value {
    // A preview would have Telegram fetch any address that a store's text mentions.
    let mut body =
        json!({"chat_id": chat, "text": html, "parse_mode": "HTML", "link_preview_options": {"is_disabled": true}});
    if !buttons.is_empty() {
        let row: Vec<Value> = buttons.iter().map(|it| json!({ "text": it.label, "callback_data": it.data })).collect();
        body["reply_markup"] = json!({ "inline_keyboard": [row] });
    }
    body
}
