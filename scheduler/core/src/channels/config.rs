//! One `[channels.NAME]` table of `lantern.toml`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use lantern_base::config::{Invalid, Scalar};
use lantern_base::span::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Service;
use super::secret::{check_file, check_variable, web_url};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// Telegram: whose orders are obeyed, as a name for the record and a user id. Without it, no update is read.
    #[serde(default)]
    pub operators: IndexMap<String, Scalar>,
    /// Webhook: where to post. It is treated as a secret.
    pub url: Option<SecretUrl>,
    /// Webhook: the environment variable that holds the URL, in place of `url`.
    pub url_env: Option<String>,
    /// Webhook: a file that holds the URL, in place of `url`.
    pub url_file: Option<PathBuf>,
    /// Webhook: `slack`, `discord`, `ntfy` or `json`, where the URL does not tell.
    pub service: Option<Service>,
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
        let chat = [
            ("chat_id", self.chat_id.is_some()),
            ("api_url", self.api_url.is_some()),
            ("operators", self.takes_orders()),
        ];
        let service = [("service", self.service.is_some())];
        let url =
            [("url", self.url.is_some()), ("url_env", self.url_env.is_some()), ("url_file", self.url_file.is_some())];
        let (sources, foreign, other_kind, wanted) = match self.kind {
            Kind::Telegram => (&token[..], [&url[..], &service].concat(), "webhook", "`token_env` or `token_file`"),
            Kind::Webhook => (&url[..], [&token[..], &chat].concat(), "telegram", "`url`, `url_env` or `url_file`"),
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
        self.check_operators().map_err(|cause| Invalid::new("operators", cause))
    }

    /// No id is quoted, in case it is the token that was pasted there.
    fn check_operators(&self) -> Result<(), String> {
        for (name, id) in &self.operators {
            if name.trim().is_empty() || name.contains(char::is_control) {
                return Err("each of `operators` needs a name for the record, as in { phone = 12345 }".into());
            }
            let Some(id) = user_id(id) else {
                return Err(format!(
                    "the operator {name:?} needs a Telegram user id: a positive number, and not an @name or a group's"
                ));
            };
            if let Some(first) = self.operator(id).filter(|first| first != name) {
                return Err(format!("the operators {first:?} and {name:?} have the same user id; keep one"));
            }
        }
        Ok(())
    }

    pub fn takes_orders(&self) -> bool {
        !self.operators.is_empty()
    }

    /// The name of the operator who has this Telegram user id.
    pub fn operator(&self, user: i64) -> Option<&str> {
        self.operators.iter().find(|(_, id)| user_id(id) == Some(user)).map(|(name, _)| name.as_str())
    }

    /// What a move of its chat is remembered by, so that editing `chat_id` ends the move.
    pub fn chat_key(&self) -> String {
        serde_json::json!(self.chat_id).to_string()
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

    pub fn chat(&self) -> &str {
        self.chat_id.as_ref().map_or("", |chat| chat.0.trim())
    }
}

fn user_id(written: &Scalar) -> Option<i64> {
    written.0.trim().parse().ok().filter(|id| *id > 0)
}
