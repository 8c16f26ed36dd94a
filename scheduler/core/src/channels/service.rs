//! The services that a webhook can be, and the requests that each one's documentation asks for.

use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::text::{escaped, pieces};

/// Slack cuts off the rest.
const SLACK_CHARS: usize = 40_000;
/// Discord's 2,000, less the fences of a code block.
const DISCORD_UNITS: usize = 1990;
/// From 4,096 bytes on, ntfy makes an attachment of a message, or refuses it.
const NTFY_BYTES: usize = 4000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    /// A program of the operator's own.
    Json,
    Slack,
    Discord,
    Ntfy,
}

impl Service {
    /// Paths count as well as hosts, since Slack and Discord have several hosts, and relays keep the path.
    pub fn of(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let is_number = |id: &str| id.parse::<u64>().is_ok();
        // With a template, ntfy makes its own message from lantern's JSON.
        let has_template = url.query_pairs().any(|(key, _)| key == "template" || key == "tpl");
        match segments(url)[..] {
            _ if matches!(host, "hooks.slack.com" | "hooks.slack-gov.com") => Self::Slack,
            ["services", team, bot, _] if team.starts_with('T') && bot.starts_with('B') => Self::Slack,
            ["api", "webhooks", id, _, ..] | ["api", _, "webhooks", id, _, ..] if is_number(id) => Self::Discord,
            [_] if host.starts_with("ntfy.") && !has_template => Self::Ntfy,
            _ => Self::Json,
        }
    }

    pub fn address(self, mut url: Url) -> Url {
        if self != Self::Discord {
            return url;
        }
        // Discord's imitation of Slack has no way to keep `@everyone` from paging.
        if let Some(own) = url.path().trim_end_matches('/').strip_suffix("/slack").map(String::from) {
            url.set_path(&own);
        }
        // Without `wait`, Discord answers with success for a message that it did not save.
        let others: Vec<(String, String)> = url.query_pairs().into_owned().filter(|(key, _)| key != "wait").collect();
        url.query_pairs_mut().clear().extend_pairs(others).append_pair("wait", "true");
        url
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Ntfy => "text/plain; charset=utf-8",
            Self::Json | Self::Slack | Self::Discord => "application/json",
        }
    }

    /// The bodies that carry a message, in order. `message` is what a program would get.
    pub fn bodies(self, message: &Value) -> Vec<String> {
        let cut = |limit: usize, weight: fn(char) -> usize| {
            let text = message["text"].as_str().unwrap_or_default();
            pieces(text, limit, weight).into_iter().map(str::trim_end).filter(|piece| !piece.is_empty())
        };
        match self {
            Self::Json => vec![message.to_string()],
            Self::Slack => cut(SLACK_CHARS, slack_weight).map(|text| for_slack(message, text)).collect(),
            Self::Discord => cut(DISCORD_UNITS, discord_weight).map(for_discord).collect(),
            Self::Ntfy => cut(NTFY_BYTES, char::len_utf8).map(String::from).collect(),
        }
    }
}

fn segments(url: &Url) -> Vec<&str> {
    url.path().split('/').filter(|segment| !segment.is_empty()).collect()
}

fn slack_weight(c: char) -> usize {
    if matches!(c, '&' | '<' | '>') { "&amp;".len() } else { c.len_utf16() }
}

/// A Slack workflow can take any of the flat fields as a variable, so they stay.
fn for_slack(message: &Value, text: &str) -> String {
    let body = json!({
        "version": message["version"],
        "id": message["id"],
        "kind": message["kind"],
        "title": message["title"].as_str().map(escaped),
        "text": escaped(text),
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
    });
    body.to_string()
}

fn discord_weight(c: char) -> usize {
    if c == '`' { 2 } else { c.len_utf16() }
}

/// A code block is the one place where Discord reads no Markdown. A space of no width keeps the text from closing it.
fn for_discord(text: &str) -> String {
    let content = format!("```\n{}\n```", text.replace("``", "`\u{200b}`\u{200b}"));
    json!({ "content": content, "allowed_mentions": { "parse": [] } }).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_tells_its_service() {
        for (url, service) in [
            ("https://hooks.slack.com/services/T0/B0/x", Service::Slack),
            ("https://hooks.slack.com/triggers/T0/1/x", Service::Slack),
            ("https://relay.example/services/T0/B0/x", Service::Slack),
            ("https://discord.com/api/webhooks/123/x", Service::Discord),
            ("https://canary.discordapp.com/api/v10/webhooks/123/x/slack?thread_id=4", Service::Discord),
            ("https://ntfy.sh/piper", Service::Ntfy),
            ("https://me:pw@ntfy.home.example/piper/?priority=4", Service::Ntfy),
            ("https://ntfy.sh/piper?tpl=yes&m={{.text}}", Service::Json),
            ("https://example.org/api/webhooks/lantern/x", Service::Json),
            ("https://example.org/services/lantern/alerts/x", Service::Json),
            ("https://hooks.slack.com.example.org/x", Service::Json),
        ] {
            assert_eq!(Service::of(&url.parse().unwrap()), service, "{url}");
        }
    }

    #[test]
    fn discord_is_asked_to_confirm_at_its_own_address_and_in_the_same_thread() {
        let url = "https://discord.com/api/webhooks/1/x/slack?wait=false&thread_id=4".parse().unwrap();
        assert_eq!(
            Service::Discord.address(url).as_str(),
            "https://discord.com/api/webhooks/1/x?thread_id=4&wait=true"
        );
    }
}
