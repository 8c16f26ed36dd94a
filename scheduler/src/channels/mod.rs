//! Telling the operator: Telegram's Bot API and JSON webhooks.

mod config;
pub(crate) mod secret;

pub use config::{Channel, Kind, SecretUrl};
