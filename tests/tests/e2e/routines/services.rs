//! Slack, Discord, ntfy and healthchecks, each simulated on loopback from its documentation.

use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use lantern_tests::{Lab, wait_for};
use serde_json::Value;

use super::piper::text;

const SLACK: &str = "/services/T0000/B0000/simulatedKey";
const DISCORD: &str = "/api/webhooks/1234567890/simulatedKey";
const NTFY: &str = "/piper-alerts";
const HOSTILE: &str = "<!channel> @everyone *a* & ```b```";

#[derive(Default)]
struct Posts {
    /// The path and the body of each that was accepted.
    accepted: Vec<(String, String)>,
    /// Once so many have been accepted, the rest get a 503.
    room: Option<usize>,
    /// Whether Discord has had its turn to ask for a pause.
    has_limited: bool,
}

impl Posts {
    fn answer(&mut self, uri: &Uri, body: String) -> (StatusCode, &'static str) {
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        let content = json["content"].as_str().unwrap_or_default();
        let said = match uri.path() {
            _ if self.room.is_some_and(|room| self.accepted.len() >= room) => {
                return (StatusCode::SERVICE_UNAVAILABLE, "");
            }
            SLACK if !json["text"].is_string() => return (StatusCode::BAD_REQUEST, "no_text"),
            SLACK => "ok",
            DISCORD if !(1..=2000).contains(&content.chars().count()) => {
                return (StatusCode::BAD_REQUEST, r#"{"code": 50035, "message": "Invalid Form Body"}"#);
            }
            DISCORD if !std::mem::replace(&mut self.has_limited, true) => {
                return (
                    StatusCode::TOO_MANY_REQUESTS,
                    r#"{"message": "You are being rate limited.", "retry_after": 0.3}"#,
                );
            }
            // Without `wait`, one that is not saved gets no error.
            DISCORD if uri.query() != Some("wait=true") => return (StatusCode::NO_CONTENT, ""),
            NTFY if body.len() >= 4096 => return (StatusCode::BAD_REQUEST, r#"{"error": "attachments not allowed"}"#),
            DISCORD | NTFY => "{}",
            "/busy" => return (StatusCode::OK, "OK (rate limited)"),
            _ => return (StatusCode::OK, "OK (not found)"),
        };
        self.accepted.push((uri.path().to_owned(), body));
        (StatusCode::OK, said)
    }
}

struct Services {
    url: String,
    posts: Arc<Mutex<Posts>>,
    _server: tokio::runtime::Runtime,
}

impl Services {
    fn start() -> Self {
        let posts = Arc::<Mutex<Posts>>::default();
        let shared = posts.clone();
        let router =
            axum::Router::new().fallback(async move |uri: Uri, body: String| shared.lock().unwrap().answer(&uri, body));
        let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        server.spawn(axum::serve(listener, router).into_future());
        Self { url, posts, _server: server }
    }

    /// Its URL is in a file, so that only sending can tell the service.
    fn add_channel(&self, lab: &Lab, name: &str, path: &str, more_keys: &str) {
        lab.bench.write(name, format!("{}{path}\n", self.url));
        lab.bench.configure(&format!("[channels.{name}]\nkind = 'webhook'\nurl_file = '{name}'\n{more_keys}"));
    }

    fn bodies(&self, path: &str) -> Vec<String> {
        let posts = self.posts.lock().unwrap();
        posts.accepted.iter().filter(|(to, _)| to == path).map(|(_, body)| body.clone()).collect()
    }
}

/// Its result is over 8,000 bytes of text, with `HOSTILE` in each of its 50 lines.
fn send_long_result(lab: &Lab, channels: &str) {
    let query = |number| {
        let wide = "я".repeat(55);
        format!(
            "q{number} = \"SELECT column1 AS n, '{HOSTILE}' AS said, '{wide}' AS wide FROM (VALUES (1), (2), (3), (4), (5))\"\n"
        )
    };
    let queries: String = (0..10).map(query).collect();
    lab.job("long", &format!("kind = 'audit'\nsnapshot = ['firefly/log']\nsend = [{channels}]\n[queries]\n{queries}"));
    assert_eq!(lab.run("long")["state"], "succeeded");
}

fn lab() -> Lab {
    let lab = Lab::with_agent("[stores.log]\npath = 'log.jsonl'");
    lab.agent.write("log.jsonl", "{}\n");
    lab
}

fn wait_until_sent(lab: &Lab) {
    wait_for("the outbox to empty", || {
        lab.json(&["status"])["channels"].as_array().unwrap().iter().all(|channel| channel["unsent"] == 0)
    });
}

#[test]
fn each_service_gets_the_whole_of_a_long_message_as_text_that_pages_nobody() {
    let lab = lab();
    let services = Services::start();
    services.add_channel(&lab, "slack", SLACK, "");
    services.add_channel(&lab, "discord", DISCORD, "");
    services.add_channel(&lab, "ntfy", NTFY, "service = 'ntfy'");
    send_long_result(&lab, "'slack', 'discord', 'ntfy'");
    wait_until_sent(&lab);

    let ntfy = services.bodies(NTFY);
    let whole = ntfy.join("\n");
    assert!(
        ntfy.len() > 1 && whole.starts_with("long: succeeded\n") && whole.matches(HOSTILE).count() == 50,
        "{whole}"
    );

    let [slack] = &services.bodies(SLACK)[..] else { panic!() };
    let json: Value = serde_json::from_str(slack).unwrap();
    assert!(!slack.contains('<') && json["mrkdwn"] == false, "{slack}");
    assert_eq!(text(&json["text"]).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"), whole);

    let shown = |body: &String| {
        let json: Value = serde_json::from_str(body).unwrap();
        assert_eq!(json["allowed_mentions"], serde_json::json!({ "parse": [] }));
        let inside = text(&json["content"]).strip_prefix("```\n").unwrap().strip_suffix("\n```").unwrap();
        assert!(!inside.contains("``"), "{inside}");
        inside.replace('\u{200b}', "")
    };
    assert_eq!(services.bodies(DISCORD).iter().map(shown).collect::<Vec<_>>().join("\n"), whole);
}

#[test]
fn a_message_in_parts_goes_on_from_the_next_part_after_an_outage_and_a_restart() {
    let lab = lab();
    let services = Services::start();
    services.posts.lock().unwrap().room = Some(2);
    services.add_channel(&lab, "discord", DISCORD, "");
    send_long_result(&lab, "'discord'");
    wait_for("the outage to show", || lab.cli(&["status"]).text().contains("not working"));
    lab.bench.kill();
    services.posts.lock().unwrap().room = None;
    lab.start_bench();
    wait_until_sent(&lab);
    assert_eq!(services.bodies(DISCORD).concat().matches("@everyone").count(), 50);
}

#[test]
fn a_success_that_healthchecks_threw_away_is_a_failure() {
    let lab = Lab::bench_only();
    let services = Services::start();
    for (path, cause) in [("/unknown", "no such check"), ("/busy", "call less often")] {
        lab.bench.configure(&format!("heartbeat_url = '{}{path}'\nheartbeat_every = '1s'", services.url));
        wait_for(cause, || lab.cli(&["status"]).text().contains(cause));
    }
    services.add_channel(&lab, "check", "/unknown", "");
    lab.cli(&["test-channel", "check"]).exits(1).says("no such check");
}
