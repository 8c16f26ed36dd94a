//! Posting a notice as JSON to a URL.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use lantern_base::names::random_hex;
use lantern_jobs::notice::Notice;

use super::http::{self, Reply};
use super::secret::{Secret, web_url};
use super::{Channel, Delivery};

const FORMAT_VERSION: u32 = 1;

/// The `id` is stored with the body, so a receiver can recognise the repeat that a crash may cause.
pub fn body(notice: &Notice) -> String {
    let body = serde_json::json!({
        "version": FORMAT_VERSION,
        "id": random_hex(12),
        "kind": notice.kind,
        "title": notice.title,
        "text": notice.to_string(),
        "data": notice.data,
    });
    body.to_string()
}

pub async fn deliver(channel: &Channel, client: &reqwest::Client, home: &Path, body: &str) -> anyhow::Result<Delivery> {
    if serde_json::from_str::<serde::de::IgnoredAny>(body).is_err() {
        return Ok(Delivery::Rejected { cause: "this message was queued before the channel became a webhook".into() });
    }
    let stored = Secret::read("the webhook's URL", channel.url_env.as_deref(), channel.url_file.as_deref(), home)?;
    let url = stored.or(channel.url.as_ref().map(|url| Secret::new(&url.0))).context("the channel has no `url`")?;
    let request = client.post(web_url(url.expose()).context("the webhook's URL is wrong")?);
    let reply =
        Reply::to(request.header(reqwest::header::CONTENT_TYPE, "application/json").body(body.to_owned())).await;
    let reply = reply.map_err(|error| anyhow!("cannot reach the webhook: {}", http::cause(error, &url)))?;
    let said = reply.describe(&url);
    match (reply.status.as_u16(), reply.retry_after_seconds) {
        (200..300, _) => Ok(Delivery::Sent),
        (429 | 503, Some(seconds)) => Ok(Delivery::Wait { seconds: seconds.max(1) }),
        (400 | 413 | 422, _) => Ok(Delivery::Rejected { cause: format!("the webhook refused this message ({said})") }),
        (300..400, _) => {
            bail!("the webhook redirects ({}), which lantern does not follow; set its final URL", reply.status)
        }
        (408 | 429 | 500.., _) => bail!("the webhook is not working ({said})"),
        _ => bail!("the webhook refused the request ({said}); check its URL"),
    }
}
