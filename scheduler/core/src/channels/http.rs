//! The HTTP client for outside services: bounded in time and memory, with errors that never show a URL.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::{Client, NoProxy, Proxy, RequestBuilder, StatusCode};

use super::secret::{Secret, web_url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const BODY_BYTES: usize = 1 << 20;
const PROXY_SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

type ProxyAt = fn(String) -> reqwest::Result<Proxy>;

/// Follows no redirect, which would hand a token or a report to an address that nobody configured.
pub fn client() -> anyhow::Result<Client> {
    let mut builder = (Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
        .user_agent(concat!("lantern/", env!("CARGO_PKG_VERSION")));
    // reqwest reads these variables by itself, but would send even a local model's rows to the proxy.
    let variable = |name: &str| {
        [name.to_lowercase(), name.to_owned()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|v| !v.is_empty()))
    };
    let direct = format!("localhost,127.0.0.0/8,::1,{}", variable("NO_PROXY").unwrap_or_default());
    let via: [(&str, ProxyAt); 3] =
        [("HTTPS_PROXY", Proxy::https), ("HTTP_PROXY", Proxy::http), ("ALL_PROXY", Proxy::all)];
    for (name, proxy_at) in via {
        let Some(address) = variable(name) else { continue };
        // Going round a proxy that cannot be used would defeat its purpose. Its value may hold a password.
        let proxy = proxy_url(address.trim()).and_then(|url| proxy_at(url).ok());
        let proxy = proxy.with_context(|| {
            format!("{name} is not a proxy's URL; write it like http://HOST:PORT or socks5h://HOST:PORT")
        })?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(direct.trim_end_matches(','))));
    }
    builder.build().context("cannot set up HTTPS; install the system's CA certificates")
}

fn proxy_url(address: &str) -> Option<String> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    match scheme.to_lowercase().as_str() {
        // As GNOME's settings write it.
        "socks" => Some(format!("socks5h://{rest}")),
        known if PROXY_SCHEMES.contains(&known) => Some(format!("{known}://{rest}")),
        _ => None,
    }
}

/// Calls a monitor's heartbeat URL, which is as secret as a webhook's.
pub async fn ping(client: &Client, url: &str) -> anyhow::Result<()> {
    let request = client.get(web_url(url).context("the heartbeat URL is wrong")?);
    let reply = Reply::to(request).await;
    let reply =
        reply.map_err(|error| anyhow!("cannot reach the heartbeat URL: {}", cause(error, &Secret::new(url))))?;
    ensure!(reply.status.is_success(), "the heartbeat URL answered {}; check it", reply.status);
    if let Some(why) = reply.why_ignored() {
        bail!("the heartbeat URL {why}");
    }
    Ok(())
}

pub(crate) struct Reply {
    pub status: StatusCode,
    /// The `Retry-After` header, whether it gave seconds or a date.
    pub retry_after_seconds: Option<u64>,
    /// As much of the body as arrived, up to a limit.
    pub body: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let mut response = request.send().await?;
        let retry_after = response.headers().get(reqwest::header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        let retry_after_seconds = retry_after.and_then(seconds_to_wait);
        let mut body = Vec::new();
        while body.len() < BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Self { status: response.status(), retry_after_seconds, body: String::from_utf8_lossy(&body).into_owned() })
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.body.trim_start_matches('\u{feff}')).unwrap_or_default()
    }

    /// healthchecks answers a ping that it has thrown away with a success, and says so only in the body.
    pub fn why_ignored(&self) -> Option<&'static str> {
        match self.body.trim() {
            "OK (not found)" => Some("answered \"OK (not found)\": the monitor has no such check, so correct the URL"),
            "OK (rate limited)" => Some("answered \"OK (rate limited)\": the monitor ignored it, so call less often"),
            _ => None,
        }
    }

    /// The status, and the server's own explanation unless that is a whole web page.
    pub fn describe(&self, secret: &Secret) -> String {
        let json = self.json();
        let said =
            ["/description", "/error/message", "/error", "/message"].iter().find_map(|at| json.pointer(at)?.as_str());
        match secret.quote(said.unwrap_or(&self.body)) {
            said if said.is_empty() || said.starts_with('<') => self.status.to_string(),
            said => format!("{}, {said:?}", self.status.as_u16()),
        }
    }
}

fn seconds_to_wait(header: &str) -> Option<u64> {
    header.trim().parse().ok().or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        Some((until.as_second() - jiff::Timestamp::now().as_second()).max(0).unsigned_abs())
    })
}

/// Why a request got no answer. reqwest's own message would print the URL.
pub(crate) fn cause(error: reqwest::Error, secret: &Secret) -> String {
    if error.is_timeout() {
        return "it did not answer in time".to_owned();
    }
    secret.quote(&anyhow::Error::from(error.without_url()).root_cause().to_string())
}
