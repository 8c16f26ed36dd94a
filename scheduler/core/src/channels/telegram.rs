//! One `sendMessage` call, and what Telegram's answer means for the outbox.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::http::{self, Reply};
use super::secret::{Secret, web_url};
use super::{Channel, Delivery};

const API_URL: &str = "https://api.telegram.org";
/// For a 429 that names no time.
const USUAL_WAIT_SECONDS: u64 = 30;
/// The 400s that are about the text. Any other is taken to be about the chat, so that its message is kept.
const ABOUT_THE_TEXT: [&str; 6] =
    ["parse entities", "too long", "too_long", "text is empty", "must be non-empty", "encoded in utf-8"];

pub async fn deliver(
    channel: &Channel,
    client: &reqwest::Client,
    home: &Path,
    moved_to: Option<i64>,
    html: &str,
) -> anyhow::Result<Delivery> {
    let token = Secret::read("the bot's token", channel.token_env.as_deref(), channel.token_file.as_deref(), home)?;
    let token = token.context("the channel has no token; set `token_env` or `token_file`")?;
    ensure!(
        token.expose().chars().all(|c| c.is_ascii_alphanumeric() || ":_-".contains(c)),
        "the bot's token has characters that no token has; give it alone, without quotes, as @BotFather wrote it"
    );
    let mut url = web_url(channel.api_url.as_deref().unwrap_or(API_URL)).context("`api_url` is wrong")?;
    url.set_path(&format!("{}/bot{}/sendMessage", url.path().trim_end_matches('/'), token.expose()));
    let chat = moved_to.or(channel.chat().parse().ok()).map_or_else(|| Value::from(channel.chat()), Value::from);
    // A preview would have Telegram fetch any address that a store's text mentions.
    let body =
        json!({"chat_id": chat, "text": html, "parse_mode": "HTML", "link_preview_options": {"is_disabled": true}});
    let reply = Reply::to(client.post(url).json(&body)).await;
    let reply = reply.map_err(|error| anyhow!("cannot reach Telegram: {}", http::cause(error, &token)))?;
    interpret(&reply, &chat, &token)
}

fn interpret(reply: &Reply, chat: &Value, token: &Secret) -> anyhow::Result<Delivery> {
    let answer = reply.json();
    if answer["ok"] == true && reply.status.is_success() {
        return Ok(Delivery::Sent);
    }
    let parameters = &answer["parameters"];
    if let Some(chat_id) = parameters["migrate_to_chat_id"].as_i64().filter(|new| chat != new) {
        return Ok(Delivery::Moved { chat_id });
    }
    let code = answer["error_code"].as_u64().unwrap_or(reply.status.as_u16().into());
    let asked_seconds = parameters["retry_after"].as_f64().map(|seconds| seconds.ceil() as u64);
    if let Some(seconds) =
        asked_seconds.or((code == 429).then(|| reply.retry_after_seconds.unwrap_or(USUAL_WAIT_SECONDS)))
    {
        return Ok(Delivery::Wait { seconds: seconds.max(1) });
    }
    let description = answer["description"].as_str().unwrap_or_default().to_lowercase();
    let about_the_text = code == 413 || (code == 400 && ABOUT_THE_TEXT.iter().any(|sign| description.contains(sign)));
    let said = reply.describe(token);
    match code {
        _ if about_the_text => {
            Ok(Delivery::Rejected { cause: format!("Telegram refused this message's text ({said})") })
        }
        401 => bail!("Telegram refused the bot's token ({said}); check it against the one from @BotFather"),
        404 => bail!("Telegram knows no bot with this token ({said}); check the token, and `api_url` if it is set"),
        500.. => bail!("Telegram is not working ({said})"),
        400 | 403 if answer["ok"] == false => bail!(
            "the bot cannot write to chat {} ({said}); check `chat_id`, and that the bot was started in that chat",
            token.quote(&chat.to_string())
        ),
        _ => bail!("the answer is not one of Telegram's ({said}); check `api_url`"),
    }
}
