//! One `[channels.NAME]` table of `lantern.toml`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use lantern_base::config::{Invalid, Scalar};
use lantern_base::span::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::secret::{check_file, check_variable, web_url};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    /// `telegram` or `webhook`.
    pub kind: Kind,
    /// Telegram: the environment variable that holds the bot's token.
    pub token_env: Option<String>,
    /// Telegram: a file that holds the bot's token, in place of `token_env`.
    pub token_file: Option<PathBuf>,
    /// Telegram: the chat's number, or `@name` for a public channel.
    pub chat_id: Option<Scalar>,
    /// Telegram: the Bot API server. `https://api.telegram.org` unless set.
    pub api_url: Option<String>,
    /// Webhook: where to post. It is treated as a secret.
    pub url: Option<SecretUrl>,
    /// Webhook: the environment variable that holds the URL, in place of `url`.
    pub url_env: Option<String>,
    /// Webhook: a file that holds the URL, in place of `url`.
    pub url_file: Option<PathBuf>,
    /// The least time between messages. Unless set: 1s for Telegram, 3s for a group there, none for a webhook.
    pub pace: Option<Span>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Telegram,
    Webhook,
}

/// A URL that lets whoever knows it post, so `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SecretUrl(pub String);

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl Channel {
    pub fn validate(&self) -> Result<(), Invalid> {
        let token = [("token_env", self.token_env.is_some()), ("token_file", self.token_file.is_some())];
        let chat = [("chat_id", self.chat_id.is_some()), ("api_url", self.api_url.is_some())];
        let url =
            [("url", self.url.is_some()), ("url_env", self.url_env.is_some()), ("url_file", self.url_file.is_some())];
        let (sources, foreign, other_kind, wanted) = match self.kind {
            Kind::Telegram => (&token[..], url.to_vec(), "webhook", "`token_env` or `token_file`"),
            Kind::Webhook => (&url[..], [token, chat].concat(), "telegram", "`url`, `url_env` or `url_file`"),
        };
        if let Some((key, _)) = foreign.iter().find(|(_, set)| *set) {
            return Err(Invalid::new(*key, format!("`{key}` is for a {other_kind} channel; remove it")));
        }
        match sources.iter().filter(|(_, set)| *set).collect::<Vec<_>>()[..] {
            [] => return Err(Invalid::new("kind", format!("this channel needs {wanted}; add one"))),
            [(first, _), (second, _), ..] => {
                return Err(Invalid::new(*second, format!("`{first}` and `{second}` are both set; keep one")));
            }
            [_] => {}
        }
        check_variable("token_env", self.token_env.as_deref())?;
        check_variable("url_env", self.url_env.as_deref())?;
        check_file("token_file", self.token_file.as_deref())?;
        check_file("url_file", self.url_file.as_deref())?;
        for (key, url) in [("url", self.url.as_ref().map(|url| &url.0)), ("api_url", self.api_url.as_ref())] {
            url.map(|url| web_url(url)).transpose().map_err(|cause| Invalid::new(key, format!("`{key}`: {cause}")))?;
        }
        if self.kind == Kind::Telegram && self.chat().is_empty() {
            return Err(Invalid::new("chat_id", "a telegram channel needs `chat_id`: the chat's number, or @name"));
        }
        Ok(())
    }

    /// The environment variable that holds this channel's secret, which no job's program should inherit.
    pub fn secret_env(&self) -> Option<&str> {
        self.token_env.as_deref().or(self.url_env.as_deref())
    }

    /// How long to leave between the end of one delivery and the start of the next.
    pub fn pace(&self) -> Duration {
        let usual = match self.kind {
            Kind::Webhook => 0,
            // Groups, whose numbers are negative, take 20 messages a minute.
            Kind::Telegram if self.chat().starts_with('-') => 3,
            Kind::Telegram => 1,
        };
        self.pace.map_or(Duration::from_secs(usual), Span::duration)
    }

    pub(super) fn chat(&self) -> &str {
        self.chat_id.as_ref().map_or("", |chat| chat.0.trim())
    }
}
