//! Judges as real commands under a supervisor, and as a local stand-in for a chat-completions endpoint.

use std::sync::Arc;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use lantern_base::config::Source;
use lantern_base::span::Span;
use lantern_base::stop::{Halt, Stop};
use lantern_core::judges::{Judge, Setting};
use lantern_host::process::{Program, Supervisors};
use lantern_jobs::judged::Judged;
use lantern_jobs::kind::Labeller;
use lantern_jobs::sql::Row;
use parking_lot::Mutex;
use serde_json::{Value, json};

const KEY: &str = "Zx81KqPw55Lm20Rt";
const ALLOWED: Option<&[&str]> = Some(&["repeat", "clean"]);
const SAYS_CLEAN: &str = r#"cat >> seen; echo '{"label": "clean"}'"#;

struct Bench {
    setting: Setting,
    runtime: tokio::runtime::Runtime,
    home: tempfile::TempDir,
    /// Each request to the endpoint, with its `Authorization` header added.
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Bench {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("key"), format!("{KEY}\n")).unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let setting = Setting {
            supervisors: Supervisors::of(env!("CARGO_BIN_EXE_lantern")),
            program: Program::new(&[], home.path()),
            home: home.path().to_owned(),
            runtime: runtime.handle().clone(),
        };
        Self { setting, runtime, home, requests: Arc::default() }
    }

    fn command(&self, script: &str, more: &str) -> Judge {
        std::fs::write(self.home.path().join("judge.sh"), script).unwrap();
        parse(&format!("argv = ['sh', 'judge.sh']\n{more}"))
    }

    /// `answer` gets the request and its number from 0. The status 0 never answers.
    fn endpoint(&self, more: &str, answer: fn(&Value, usize) -> (u16, Value)) -> Judge {
        let requests = self.requests.clone();
        let handler = async move |headers: HeaderMap, Json(mut request): Json<Value>| {
            request["authorization"] = headers["authorization"].to_str().unwrap().into();
            let (status, body) = answer(&request, requests.lock().len());
            requests.lock().push(request);
            match StatusCode::from_u16(status) {
                Ok(status) => (status, [("retry-after", "0")], Json(body)),
                Err(_) => std::future::pending().await,
            }
        };
        let router = axum::Router::new().route("/v1/chat/completions", axum::routing::post(handler));
        let listener = self.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        self.runtime.spawn(axum::serve(listener, router).into_future());
        parse(&format!("url = '{url}'\nmodel = 'small'\nprompt = 'Is it a repeat?'\nkey_file = 'key'\n{more}"))
    }

    fn label(&self, judge: &Judge, count: usize) -> Judged {
        judge.begin(&self.setting).label(&rows(count), ALLOWED, &Stop::never()).unwrap()
    }

    fn seen(&self) -> String {
        std::fs::read_to_string(self.home.path().join("seen")).unwrap()
    }
}

fn parse(text: &str) -> Judge {
    Source { file: "lantern.toml", text }.parse().unwrap()
}

fn rows(count: usize) -> Vec<Row> {
    let row = |id| json!({"id": id, "result": "repeat", "log": {"lines": ["ask codename-owl"]}});
    (0..count).map(|id| row(id).as_object().unwrap().clone()).collect()
}

fn says(text: &str, input: u64, output: u64) -> (u16, Value) {
    let usage = json!({"prompt_tokens": input, "completion_tokens": output});
    (200, json!({"choices": [{"message": {"content": text}}], "usage": usage}))
}

#[track_caller]
fn assert_incomplete(judged: &Judged, rows: usize, calls: u64, cause: &str) {
    assert!(judged.incomplete.as_deref().unwrap().contains(cause), "{judged:?}");
    assert_eq!((judged.judged, judged.calls, judged.labels.len()), (rows, calls, judged.asked), "{judged:?}");
}

#[test]
fn a_command_sees_each_row_redacted_and_without_its_result() {
    let bench = Bench::new();
    let script = format!("echo \"$LANTERN_LABELS\" >> seen; echo '{{\"label\": \"repeat\"}}' >&2; {SAYS_CLEAN}");
    let judged = bench.label(&bench.command(&script, "redact = 'codename-[a-z]+'\nmodel = 'mine'"), 1);
    assert_eq!(bench.seen(), "[\"repeat\",\"clean\"]\n{\"id\":0,\"log\":{\"lines\":[\"ask [redacted]\"]}}\n");
    let labels = vec![Some("clean".into())];
    assert_eq!(judged, Judged { model: "mine".into(), labels, asked: 1, judged: 1, calls: 1, ..Judged::default() });
}

#[test]
fn a_command_is_given_its_own_key() {
    let mut bench = Bench::new();
    bench.setting.program.inherits = lantern_host::process::Inherits::AllBut(vec!["CARGO_PKG_NAME".into()]);
    bench.label(&bench.command("printf %s \"$CARGO_PKG_NAME\" > seen", "key_env = 'CARGO_PKG_NAME'"), 1);
    assert_eq!(bench.seen(), "lantern");
    let judged = bench.label(&bench.command(SAYS_CLEAN, "key_env = 'LANTERN_TEST_UNSET'"), 2);
    assert_incomplete(&judged, 0, 0, "LANTERN_TEST_UNSET, which should hold the judge's key, is not set");
}

#[test]
fn one_budget_of_calls_covers_the_whole_run() {
    let bench = Bench::new();
    let judge = bench.command(SAYS_CLEAN, "max_calls = 3");
    let mut session = judge.begin(&bench.setting);
    assert_eq!(session.label(&rows(2), None, &Stop::never()).unwrap().incomplete, None);
    assert_incomplete(&session.label(&rows(5), None, &Stop::never()).unwrap(), 1, 1, "max_calls = 3");
    assert_eq!(bench.seen().lines().count(), 3);
}

#[test]
fn a_budget_that_is_exactly_enough_is_complete() {
    let bench = Bench::new();
    let judge = bench.command(SAYS_CLEAN, "max_usd = 0.3\nusd_per_call = 0.1");
    let judged = bench.label(&judge, 3);
    assert_eq!((judged.judged, judged.cost_usd, judged.incomplete), (3, Some(0.3), None));
    assert_incomplete(&bench.label(&judge, 4), 3, 3, "max_usd = 0.3");
}

#[test]
fn the_budget_of_time_ends_a_call_that_hangs() {
    let bench = Bench::new();
    for judge in
        [bench.command("sleep 600", "max_time = '200ms'"), bench.endpoint("max_time = '200ms'", |_, _| (0, json!(0)))]
    {
        assert_incomplete(&bench.label(&judge, 3), 0, 1, "max_time = 200ms");
    }
}

#[test]
fn a_judge_that_never_answers_is_given_up() {
    let bench = Bench::new();
    assert_incomplete(&bench.label(&bench.command("sleep 600", "timeout = '30ms'"), 50), 0, 5, "within 30ms");
}

#[test]
fn the_runs_own_timeout_is_a_halt_and_not_an_incomplete_audit() {
    let bench = Bench::new();
    for judge in [bench.command("sleep 600", ""), bench.endpoint("", |_, _| (0, json!(0)))] {
        let ended = judge.begin(&bench.setting).label(&rows(1), None, &Stop::after(Span::millis(200)));
        assert_eq!(ended, Err(Halt::TimedOut(Span::millis(200))));
    }
}

#[test]
fn a_bad_reply_costs_only_its_own_row() {
    let bench = Bench::new();
    let script = r#"case "$(cat)" in
        *'"id":0'*) echo '{"label": "clean"}'; echo 'out of credit' >&2; exit 3;;
        *'"id":1'*) echo '{"label": "perhaps"}';;
        *) echo '{"label": "Repeat"}';; esac"#;
    let judged = bench.label(&bench.command(script, ""), 3);
    assert_eq!(judged.labels, [None, None, Some("repeat".into())]);
    assert_incomplete(
        &judged,
        1,
        3,
        "2 rows got no label, the first because the command exited with status 3: out of credit",
    );
}

#[test]
fn a_missing_program_is_tried_once() {
    assert_incomplete(&Bench::new().label(&parse("argv = './absent'"), 9), 0, 1, "cannot start");
}

#[test]
fn an_endpoint_gets_the_prompt_the_key_and_the_redacted_row() {
    let bench = Bench::new();
    let judged = bench.label(&bench.endpoint("redact = ['owl']", |_, _| says("{\"label\": \"repeat\"}", 9, 9)), 1);
    assert_eq!((judged.model.as_str(), judged.labels), ("small", vec![Some("repeat".into())]));
    let request = &bench.requests.lock()[0];
    assert_eq!(request["authorization"], format!("Bearer {KEY}"));
    assert!(request["messages"][0]["content"].as_str().unwrap().starts_with("Is it a repeat?"));
    assert_eq!(request["messages"][1]["content"], r#"{"id":0,"log":{"lines":["ask codename-[redacted]"]}}"#);
}

#[test]
fn no_call_starts_whose_longest_reply_would_pass_the_budget() {
    let bench = Bench::new();
    let prices = "max_usd = 1\nmax_tokens = 500\nusd_per_million_input = 0\nusd_per_million_output = 1000";
    let judged = bench.label(&bench.endpoint(prices, |_, _| says("clean", 100, 200)), 9);
    assert_incomplete(&judged, 3, 3, "max_usd");
    assert_eq!(judged.cost_usd, Some(0.6));
    let silent_on_usage = |_: &Value, _| (200, json!({"choices": [{"message": {"content": "clean"}}]}));
    assert_eq!(bench.label(&bench.endpoint(prices, silent_on_usage), 9).judged, 2);
    let ignores_the_limit = |_: &Value, _| says("clean", 0, 400);
    assert_eq!(bench.label(&bench.endpoint(&prices.replace("500", "10"), ignores_the_limit), 9).cost_usd, Some(0.8));
}

#[test]
fn an_outage_is_retried_and_each_try_counts() {
    let bench = Bench::new();
    let flaky = |_: &Value, number| if number < 2 { (503, json!({})) } else { says("clean", 1, 1) };
    assert_incomplete(&bench.label(&bench.endpoint("max_calls = 4", flaky), 3), 2, 4, "max_calls");
    assert_incomplete(&bench.label(&bench.endpoint("", |_, _| (500, json!({}))), 50), 0, 5, "not available");
}

#[test]
fn options_that_an_endpoint_refuses_are_given_up_but_never_the_limit_on_tokens() {
    let bench = Bench::new();
    let strict = |request: &Value, _| {
        let refused = [
            ("max_tokens", "use max_completion_tokens"),
            ("temperature", "no temperature"),
            ("response_format", "no schema"),
        ];
        let refused = refused.iter().find(|(option, _)| request.get(option).is_some());
        refused.map_or(says("clean", 1, 1), |(_, message)| (400, json!({"error": {"message": message}})))
    };
    let judged = bench.label(&bench.endpoint("", strict), 2);
    assert_eq!((judged.judged, judged.calls), (2, 5));
    assert_eq!(bench.requests.lock()[4]["max_completion_tokens"], 256);
}

#[test]
fn a_key_that_the_endpoint_echoes_is_not_recorded() {
    let bench = Bench::new();
    let refuses = bench.label(&bench.endpoint("", |request, _| (401, json!({"error": request["authorization"]}))), 5);
    assert_incomplete(&refuses, 0, 1, "refused the key");
    let babbles = bench.label(&bench.endpoint("", |_, _| says(KEY, 1, 1)), 1);
    assert_incomplete(&babbles, 0, 1, "cannot be read");
    assert!(!format!("{refuses:?}{babbles:?}").contains(KEY));
}

#[test]
fn a_wrong_table_names_its_key() {
    let endpoint = "url = 'http://127.0.0.1:1'\nmodel = 'm'\nprompt = 'p'";
    for (text, key) in [
        ("max_calls = 1", "argv"),
        ("argv = 'j'\nurl = 'http://h'", "url"),
        ("argv = 'j'\nprompt = 'p'", "prompt"),
        ("argv = 'j'\nmax_usd = 1", "max_usd"),
        ("argv = 'j'\nusd_per_call = -1", "usd_per_call"),
        ("argv = 'j'\nredact = ['(']", "redact"),
        ("url = 'http://h'\nprompt = 'p'", "model"),
        (&format!("{endpoint}\nusd_per_million_input = 1"), "usd_per_million_input"),
        (&format!("{endpoint}\nkey_env = 'sk-abc'"), "key_env"),
    ] {
        assert_eq!(parse(text).validate().unwrap_err().key, key, "{text}");
    }
}
