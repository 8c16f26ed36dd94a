//! Posting a notice to a URL, in the form that its service takes.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use lantern_base::names::random_hex;
use lantern_jobs::notice::Notice;

use super::http::{self, Reply};
use super::secret::{Secret, web_url};
use super::{Channel, Delivery, Sending, Service};

const FORMAT_VERSION: u32 = 1;

/// What is stored, whatever the service, since only the URL may tell that. The `id` lets a receiver recognise the
/// repeat that a crash may cause.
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

pub async fn deliver(
    channel: &Channel,
    client: &reqwest::Client,
    home: &Path,
    sending: Sending<'_>,
) -> anyhow::Result<Delivery> {
    let Ok(message) = serde_json::from_str(sending.payload) else {
        return Ok(Delivery::Rejected { cause: "this message was queued before the channel became a webhook".into() });
    };
    let stored = Secret::read("the webhook's URL", channel.url_env.as_deref(), channel.url_file.as_deref(), home)?;
    let url = stored.or(channel.url.as_ref().map(|url| Secret::new(&url.0))).context("the channel has no `url`")?;
    let address = web_url(url.expose()).context("the webhook's URL is wrong")?;
    let service = channel.service.unwrap_or_else(|| Service::of(&address));
    let bodies = service.bodies(&message);
    // Past the end only if the channel was pointed at another service between two parts.
    let part = if sending.parts_sent < bodies.len() { sending.parts_sent } else { 0 };
    let Some(body) = bodies.get(part) else {
        return Ok(Delivery::Rejected { cause: "this message has no text".into() });
    };
    let request = client.post(service.address(address)).header(reqwest::header::CONTENT_TYPE, service.content_type());
    let reply = Reply::to(request.body(body.clone())).await;
    let reply = reply.map_err(|error| anyhow!("cannot reach the webhook: {}", http::cause(error, &url)))?;
    if let Some(why) = reply.why_ignored() {
        bail!("the webhook {why}");
    }
    let said = reply.describe(&url);
    // Discord gives the wait in the body, and not always in a header.
    let asked_seconds = reply.json()["retry_after"].as_f64().map(|seconds| seconds.ceil() as u64);
    match (reply.status.as_u16(), reply.retry_after_seconds.or(asked_seconds)) {
        (200..300, _) if part + 1 < bodies.len() => Ok(Delivery::PartSent),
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
