//! Telling the operator: Telegram's Bot API and webhooks. This is one try at one request; the
//! outbox keeps the order and tries again.

pub(crate) mod bot;
mod config;
pub(crate) mod http;
pub(crate) mod secret;
mod service;
mod shortcut;
pub(crate) mod split;
mod telegram;
mod text;
mod webhook;

use std::path::Path;

use lantern_jobs::notice::Notice;

pub use config::{Channel, Kind, SecretUrl};
pub use http::{client, ping};
pub use service::Service;
pub use shortcut::Shortcut;

/// A message of the outbox, with what earlier tries have come to.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sending<'a> {
    pub payload: &'a str,
    /// Its number in the record.
    pub number: i64,
    /// The number that the chat has moved to.
    pub moved_to: Option<i64>,
    pub parts_sent: usize,
}

/// How one try ended. No cause holds a token or a webhook's URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    Sent,
    /// The service takes it only in parts, and one more has gone. Go on with the next.
    PartSent,
    /// Send nothing on this channel for so long, which can be hours, and then try again.
    Wait {
        seconds: u64,
    },
    /// The chat has a new number. Try again with it as `moved_to`, now and from now on.
    Moved {
        chat_id: i64,
    },
    /// An outage, or a wrong token, chat or URL. Try again later.
    Failed {
        cause: String,
    },
    /// This payload can never be sent. Later ones may be.
    Rejected {
        cause: String,
    },
}

impl Channel {
    /// The messages that carry a notice, in order. They hold no secret and no address, so they can be
    /// stored, and still be delivered after the token or the chat has been corrected.
    pub fn payloads(&self, notice: &Notice, shortcuts: &[Shortcut]) -> Vec<String> {
        match self.kind {
            Kind::Telegram if self.takes_orders() => telegram::payloads(notice, shortcuts),
            Kind::Telegram => telegram::payloads(notice, &[]),
            Kind::Webhook => vec![webhook::body(notice)],
        }
    }

    /// What is wrong with its secret, which can be known before any message is due.
    pub fn missing_secret(&self, home: &Path) -> Option<String> {
        let (what, file) = match self.kind {
            Kind::Telegram => ("the bot's token", &self.token_file),
            Kind::Webhook => ("the webhook's URL", &self.url_file),
        };
        secret::Secret::read(what, self.secret_env(), file.as_deref(), home).err().map(|cause| format!("{cause:#}"))
    }

    /// The secret is read afresh each time, so a corrected `token_file` needs no restart.
    pub async fn deliver(&self, client: &reqwest::Client, home: &Path, sending: Sending<'_>) -> Delivery {
        let tried = match self.kind {
            Kind::Telegram => telegram::deliver(self, client, home, sending).await,
            Kind::Webhook => webhook::deliver(self, client, home, sending).await,
        };
        tried.unwrap_or_else(|cause| Delivery::Failed { cause: format!("{cause:#}") })
    }
}
