//! What every request must pass, and every answer carries: the Host and Origin checks, and the browser's restrictions.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{Problem, Web};
use crate::api::{DashboardHosts, split_address};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// Each holds unless the answer has set its own.
const RESTRICTIONS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // Under `no-referrer`, a browser would post our own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

pub async fn check(State(web): State<Arc<Web>>, request: Request, next: Next) -> Response {
    let hosts = web.gate.dashboard_hosts();
    let host = text(request.headers(), header::HOST.as_str()).unwrap_or_default();
    let mut response = if !is_ours(host, &hosts) {
        let why = "the dashboard is not served under this host name; add the name to `web_hosts` in lantern.toml\n";
        (StatusCode::FORBIDDEN, why).into_response()
    } else if !request.method().is_safe() && is_cross_site(request.headers(), host, &hosts.listed) {
        Problem::new(StatusCode::FORBIDDEN, "the request came from another site, so nothing was changed")
            .into_response()
    } else {
        in_our_words(next.run(request).await)
    };
    for (name, value) in RESTRICTIONS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// The framework turns down an address that it cannot read in its parser's words, or in none.
fn in_our_words(response: Response) -> Response {
    let is_a_page = text(response.headers(), "content-type").is_some_and(|kind| kind.starts_with("text/html"));
    if is_a_page || !response.status().is_client_error() {
        return response;
    }
    Problem::new(
        response.status(),
        "the dashboard has no page at an address like this; it may be mistyped or cut short",
    )
    .into_response()
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

/// A name that someone else's DNS points here is not ours. The port is free, since a tunnel changes it.
fn is_ours(host: &str, hosts: &DashboardHosts) -> bool {
    let name = without_port(host);
    let address = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    let mut named = hosts.listed.iter().chain([&hosts.configured]).map(|known| without_port(authority(known)));
    address.is_ok_and(|address| address.is_loopback() || address == hosts.bound || hosts.bound.is_unspecified())
        || name.eq_ignore_ascii_case("localhost")
        || !name.is_empty() && named.any(|known| known.eq_ignore_ascii_case(name))
}

/// Here the port counts: another server on this machine is another site. A proxy may have replaced `host`.
fn is_cross_site(headers: &HeaderMap, host: &str, web_hosts: &[String]) -> bool {
    let mut ours = web_hosts.iter().map(|known| authority(known)).chain([host]);
    text(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
        || text(headers, "origin").is_some_and(|origin| !ours.any(|own| own.eq_ignore_ascii_case(authority(origin))))
}

fn authority(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/')
}

fn without_port(host: &str) -> &str {
    split_address(host).map_or(host, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_the_bound_address_and_listed_names_are_ours() {
        let ours = |host, bound: &str| {
            let listed = vec!["https://Bench.example/".into()];
            is_ours(
                host,
                &DashboardHosts { bound: bound.parse().unwrap(), configured: "127.0.0.1:7421".into(), listed },
            )
        };
        for host in ["localhost", "LOCALHOST:9", "127.0.0.1:7421", "[::1]:80", "[::1]", "bench.example:8443"] {
            assert!(ours(host, "127.0.0.1"), "{host}");
        }
        for host in ["", "other.example", "localhost.other.example", "127.0.0.1.other.example:7421", "192.0.2.1"] {
            assert!(!ours(host, "127.0.0.1"), "{host}");
        }
        assert!(ours("192.0.2.1:7421", "192.0.2.1") && ours("192.0.2.1", "0.0.0.0"));
        assert!(!ours("other.example", "0.0.0.0"));
    }
}
