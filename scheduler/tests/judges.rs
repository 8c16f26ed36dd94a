//! Judges as real commands under a supervisor, and as a local stand-in for a chat-completions endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use lantern_base::config::Source;
use lantern_base::span::Span;
use lantern_base::stop::{Halt, Stop};
use lantern_core::judges::{Answers, Judge, Setting, answers};
use lantern_host::dispatch::Dispatch;
use lantern_host::process::{Program, Supervisors};
use lantern_host::run_folder::RunFolder;
use lantern_jobs::judged::Rating;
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
    folder: RunFolder,
}

impl Bench {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("key"), format!("{KEY}\n")).unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let folder = RunFolder::of(home.path(), &Dispatch { run: "audit-1".parse().unwrap(), number: 1 });
        folder.prepare().unwrap();
        let setting = Setting {
            answers: Answers::new(home.path(), &folder, jiff::Timestamp::UNIX_EPOCH),
            supervisors: Supervisors::of(env!("CARGO_BIN_EXE_lantern")),
            program: Program::new(&[], home.path()),
            home: home.path().to_owned(),
            runtime: runtime.handle().clone(),
        };
        Self { setting, runtime, home, requests: Arc::default(), folder }
    }

    fn command(&self, script: &str, more: &str) -> Judge {
        std::fs::write(self.home.path().join("judge.sh"), script).unwrap();
        parse(&format!("argv = ['sh', 'judge.sh']\n{more}"))
    }

    /// `answer` gets the request and its number from 0, and may block. The status 0 never answers. A body that is a
    /// string is sent as it is.
    fn endpoint(&self, more: &str, answer: impl Fn(&Value, usize) -> (u16, Value) + Send + Sync + 'static) -> Judge {
        let requests = self.requests.clone();
        let answer = Arc::new(answer);
        let handler = async move |headers: HeaderMap, Json(mut request): Json<Value>| {
            request["authorization"] = headers["authorization"].to_str().unwrap().into();
            let number = {
                let mut requests = requests.lock();
                requests.push(request.clone());
                requests.len() - 1
            };
            let (status, body) = tokio::task::spawn_blocking(move || answer(&request, number)).await.unwrap();
            let wait = body["retry_after"].as_str().map(|seconds| [("retry-after", seconds.to_owned())]);
            match StatusCode::from_u16(status) {
                Ok(status) => (status, wait, body.as_str().map_or_else(|| body.to_string(), String::from)),
                Err(_) => std::future::pending().await,
            }
        };
        let router = axum::Router::new().route("/v1/chat/completions", axum::routing::post(handler));
        let listener = self.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        self.runtime.spawn(axum::serve(listener, router).into_future());
        parse(&format!("url = '{url}'\nmodel = 'small'\nprompt = 'Is it a repeat?'\nkey_file = 'key'\n{more}"))
    }

    /// With no answer kept from before.
    fn label(&self, judge: &Judge, count: usize) -> Rating {
        answers::forget(self.home.path(), &self.folder).unwrap();
        self.label_again(judge, count)
    }

    fn label_again(&self, judge: &Judge, count: usize) -> Rating {
        self.begin(judge).label(&rows(count), ALLOWED, &Stop::never()).unwrap()
    }

    fn begin<'a>(&'a self, judge: &'a Judge) -> impl Labeller {
        judge.begin("first", &self.setting, |_| {})
    }

    fn seen(&self) -> String {
        std::fs::read_to_string(self.home.path().join("seen")).unwrap()
    }
}

fn parse(text: &str) -> Judge {
    Source { file: "lantern.toml", text }.parse().unwrap()
}

fn rows(count: usize) -> Vec<Row> {
    let row = |id| json!({"id": id, "log": {"lines": ["ask codename-owl"]}});
    (0..count).map(|id| row(id).as_object().unwrap().clone()).collect()
}

fn says(text: &str, input: u64, output: u64) -> (u16, Value) {
    let usage = json!({"prompt_tokens": input, "completion_tokens": output});
    (200, json!({"choices": [{"message": {"content": text}}], "usage": usage}))
}

fn id_of(request: &Value) -> u64 {
    request["messages"][1]["content"].as_str().unwrap().parse::<Value>().unwrap()["id"].as_u64().unwrap()
}

fn labels(rating: &Rating) -> Vec<Option<&str>> {
    rating.answers.iter().map(|answer| answer.as_ref().map(|answer| answer.label.as_str())).collect()
}

fn labelled(rating: &Rating) -> usize {
    rating.answers.iter().flatten().count()
}

#[track_caller]
fn assert_incomplete(rating: &Rating, rows: usize, calls: u64, cause: &str) {
    assert!(rating.incomplete.as_deref().unwrap().contains(cause), "{rating:?}");
    assert_eq!((labelled(rating), rating.usage.calls), (rows, calls), "{rating:?}");
}

#[test]
fn a_command_sees_each_row_redacted() {
    let bench = Bench::new();
    let script = format!("echo \"$LANTERN_LABELS\" >> seen; echo '{{\"label\": \"repeat\"}}' >&2; {SAYS_CLEAN}");
    let judged = bench.label(&bench.command(&script, "redact = 'codename-[a-z]+'\nmodel = 'mine'"), 1);
    assert_eq!(bench.seen(), "[\"repeat\",\"clean\"]\n{\"id\":0,\"log\":{\"lines\":[\"ask [redacted]\"]}}\n");
    assert_eq!((labels(&judged), judged.usage.model.as_str(), judged.usage.calls), (vec![Some("clean")], "mine", 1));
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
    let mut session = bench.begin(&judge);
    assert_eq!(session.label(&rows(2), None, &Stop::never()).unwrap().incomplete, None);
    assert_incomplete(&session.label(&rows(7)[2..], None, &Stop::never()).unwrap(), 1, 1, "max_calls = 3");
    assert_eq!(bench.seen().lines().count(), 3);
}

#[test]
fn a_budget_that_is_exactly_enough_is_complete() {
    let bench = Bench::new();
    let judge = bench.command(SAYS_CLEAN, "max_usd = 0.3\nusd_per_call = 0.1");
    let judged = bench.label(&judge, 3);
    assert_eq!((labelled(&judged), judged.usage.cost_usd, judged.incomplete), (3, Some(0.3), None));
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
        let ended = bench.begin(&judge).label(&rows(1), None, &Stop::after(Span::millis(200)));
        assert_eq!(ended.unwrap_err().downcast_ref(), Some(&Halt::TimedOut(Span::millis(200))));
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
    assert_eq!(labels(&judged), [None, None, Some("repeat")]);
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
    let judged = bench.label(
        &bench.endpoint("redact = ['owl']\nparams = { reasoning = { effort = 'low' }, temperature = 1 }", |_, _| {
            says("{\"label\": \"repeat\"}", 9, 9)
        }),
        1,
    );
    assert_eq!((judged.usage.model.as_str(), labels(&judged)), ("small", vec![Some("repeat")]));
    let request = &bench.requests.lock()[0];
    assert_eq!((&request["reasoning"], &request["temperature"]), (&json!({"effort": "low"}), &json!(1)));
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
    assert_eq!(judged.usage.cost_usd, Some(0.6));
    let silent_on_usage = |_: &Value, _| (200, json!({"choices": [{"message": {"content": "clean"}}]}));
    assert_eq!(labelled(&bench.label(&bench.endpoint(prices, silent_on_usage), 9)), 2);
    let ignores_the_limit = |_: &Value, _| says("clean", 0, 400);
    assert_eq!(
        bench.label(&bench.endpoint(&prices.replace("500", "10"), ignores_the_limit), 9).usage.cost_usd,
        Some(0.8)
    );
}

#[test]
fn an_outage_is_retried_and_each_try_counts() {
    let bench = Bench::new();
    let flaky = |_: &Value, number| if number < 2 { (503, json!({})) } else { says("clean", 1, 1) };
    assert_incomplete(&bench.label(&bench.endpoint("max_calls = 4", flaky), 3), 2, 4, "max_calls");
    bench.requests.lock().clear();
    let shaky = |_: &Value, number| match number {
        1..=7 => (502, json!({"retry_after": "0"})),
        _ => says("clean", 1, 1),
    };
    assert_eq!(labelled(&bench.label(&bench.endpoint("concurrency = 1", shaky), 2)), 2);
    let down = bench.endpoint("concurrency = 1", |_, _| (500, json!({"retry_after": "0"})));
    assert_incomplete(&bench.label(&down, 50), 0, 20, "not available");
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
    assert_eq!((labelled(&judged), judged.usage.calls), (2, 5));
    assert_eq!(bench.requests.lock()[4]["max_completion_tokens"], 8192);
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
fn calls_overlap_up_to_the_concurrency_and_each_answer_goes_to_its_own_row() {
    let bench = Bench::new();
    let under_way = AtomicUsize::new(0);
    let most = Arc::new(AtomicUsize::new(0));
    let seen = most.clone();
    let judge = bench.endpoint("", move |request, number| {
        seen.fetch_max(under_way.fetch_add(1, SeqCst) + 1, SeqCst);
        let deadline = Instant::now() + Duration::from_secs(30);
        while number > 0 && seen.load(SeqCst) < 4 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        under_way.fetch_sub(1, SeqCst);
        says(["repeat", "clean"][id_of(request) as usize % 2], 1, 1)
    });
    assert_eq!(labels(&bench.label(&judge, 40)), [Some("repeat"), Some("clean")].repeat(20));
    assert_eq!(most.load(SeqCst), 4);
}

#[test]
fn overlapping_calls_keep_to_the_budget_exactly_and_spend_it_on_the_first_rows() {
    for budget in ["max_calls = 7", "max_usd = 0.7\nusd_per_call = 0.1"] {
        let bench = Bench::new();
        let rating =
            bench.label(&bench.endpoint(&format!("{budget}\nconcurrency = 16"), |_, _| says("clean", 1, 1)), 40);
        assert_eq!(labels(&rating)[..7], [Some("clean"); 7]);
        assert_incomplete(&rating, 7, 7, "budget");
        assert_eq!(bench.requests.lock().len(), 7);
    }
}

#[test]
fn a_kept_answer_is_reused_until_the_judge_or_its_script_changes() {
    let bench = Bench::new();
    let paid = |judge: &Judge, rows| {
        let usage = bench.label_again(judge, rows).usage;
        (usage.calls, usage.reused)
    };
    assert_eq!(paid(&bench.command(SAYS_CLEAN, "max_calls = 2"), 5), (2, 0));
    assert_eq!(paid(&bench.command(SAYS_CLEAN, "max_calls = 9"), 5), (3, 2));
    assert_eq!(paid(&bench.command(SAYS_CLEAN, "reuse = false"), 1), (1, 0));
    assert_eq!(paid(&bench.command(SAYS_CLEAN, "model = 'other'"), 1), (1, 0));
    assert_eq!(paid(&bench.command("echo repeat", ""), 1), (1, 0));
    let twin = bench.command("echo repeat", "");
    let rating = twin.begin("second", &bench.setting, |_| {}).label(&rows(1), ALLOWED, &Stop::never()).unwrap();
    assert_eq!(rating.usage.calls, 1);
    answers::prune(bench.home.path(), jiff::Timestamp::now() - Duration::from_secs(3600)).unwrap();
    assert_eq!(paid(&twin, 1), (0, 1));
    answers::prune(bench.home.path(), jiff::Timestamp::now() + Duration::from_secs(1)).unwrap();
    assert_eq!(paid(&twin, 1), (1, 0));
}

#[test]
fn a_rate_limit_with_no_retry_after_slows_all_calls_and_is_outlasted() {
    let bench = Bench::new();
    let began = std::sync::OnceLock::new();
    let judge = bench.endpoint("max_usd = 2\nusd_per_call = 0.1", move |_, number| match number {
        2.. if began.get_or_init(Instant::now).elapsed() < Duration::from_secs(2) => (429, json!({})),
        _ => says("clean", 1, 1),
    });
    let rating = bench.label(&judge, 20);
    assert_eq!((labelled(&rating), &rating.incomplete), (20, &None));
    // The four that were under way, and then one after each pause.
    assert!((21..=26).contains(&rating.usage.calls), "{rating:?}");
    let daily = bench.endpoint("", |_, _| (429, json!({"retry_after": "3600"})));
    assert_incomplete(&bench.label(&daily, 1), 0, 1, "limits the rate");
}

#[test]
fn an_error_inside_a_200_and_a_body_that_breaks_off_are_tried_again() {
    for fault in [
        json!({"error": {"code": 502, "message": "Provider returned error"}}),
        json!({"error": {"code": 429, "message": "Slow down"}}),
        json!({"choices": [{"finish_reason": "error", "message": {"content": "{\"lab"}}]}),
        json!({"choices": [{"finish_reason": "stop", "message": {"content": ""}}]}),
        json!("{\"choices\": [{\"mess"),
    ] {
        let bench = Bench::new();
        let judge =
            bench.endpoint("", move |_, number| if number == 0 { (200, fault.clone()) } else { says("clean", 1, 1) });
        let rating = bench.label(&judge, 1);
        assert_eq!((labelled(&rating), rating.usage.calls), (1, 2), "{rating:?}");
    }
}

#[test]
fn moderation_costs_only_the_flagged_rows_and_a_spent_balance_stops_the_run() {
    let bench = Bench::new();
    let flagged = json!({"error": {"code": 403, "message": "Your input was flagged"}});
    let moderated = bench.endpoint("", move |request, _| match id_of(request) {
        ..6 => (403, flagged.clone()),
        _ => says("clean", 1, 1),
    });
    assert_incomplete(
        &bench.label(&moderated, 9),
        3,
        9,
        "6 rows got no label, the first because the endpoint refused the row",
    );
    for (status, message) in [(402, "No"), (400, "Your credit balance is too low"), (429, "insufficient_quota")] {
        let spent = bench.endpoint("concurrency = 1", move |_, _| (status, json!({"error": {"message": message}})));
        assert_incomplete(&bench.label(&spent, 9), 0, 1, "balance or spend limit is used up");
    }
}

#[test]
fn a_key_that_has_worked_outlasts_rows_that_are_refused_with_no_cause() {
    let bench = Bench::new();
    let refuses = |request: &Value, _| match id_of(request) {
        1..9 => (403, json!({"error": {"message": "Input rejected"}})),
        _ => says("clean", 1, 1),
    };
    assert_incomplete(&bench.label(&bench.endpoint("concurrency = 1", refuses), 12), 4, 12, "8 rows got no label");
}

#[test]
fn a_limit_that_passes_in_seconds_is_waited_out_and_a_monthly_one_is_not() {
    let bench = Bench::new();
    let brief = bench.endpoint("", |_, number| match number {
        0 => (429, json!({"error": {"message": "You have reached the usage limit. Try again in 1s."}})),
        _ => says("clean", 1, 1),
    });
    assert_eq!(labelled(&bench.label(&brief, 2)), 2);
    for (status, error) in [
        (
            429,
            json!({"message": "Your project has exceeded its monthly spending cap.", "status": "RESOURCE_EXHAUSTED"}),
        ),
        (400, json!({"message": "Your account has exceeded its monthly budget"})),
    ] {
        let spent = bench.endpoint("", move |_: &Value, _| (status, json!({"error": error})));
        assert_incomplete(&bench.label(&spent, 1), 0, 1, "balance or spend limit is used up");
    }
}

#[test]
fn a_draft_in_a_reply_that_was_cut_off_is_no_label_and_a_blank_error_is_no_error() {
    let bench = Bench::new();
    let cut_off = |text: &'static str| {
        let reply = json!({"error": "", "choices": [{"finish_reason": "length", "message": {"content": text}}]});
        bench.label(&bench.endpoint("", move |_: &Value, _| (200, reply.clone())), 1)
    };
    assert_incomplete(&cut_off(r#"Perhaps {"label": "clean"}, but then the log sh"#), 0, 1, "cut off");
    assert_eq!(labelled(&cut_off(r#"<think>So.</think> {"label": "clean"} I say so beca"#)), 1);
}

#[test]
fn the_default_limit_leaves_room_to_reason_and_a_reply_that_was_cut_off_says_so() {
    let bench = Bench::new();
    let reasons = |request: &Value, _| match request["max_tokens"].as_u64().unwrap() {
        ..2000 => (200, json!({"choices": [{"finish_reason": "length", "message": {"content": null}}]})),
        _ => says("clean", 1, 2000),
    };
    assert_eq!(labelled(&bench.label(&bench.endpoint("", reasons), 1)), 1);
    assert_incomplete(&bench.label(&bench.endpoint("max_tokens = 256", reasons), 1), 0, 1, "cut off");
    let small_context = |request: &Value, _| match request["max_tokens"].as_u64().unwrap() {
        ..4000 => says("clean", 1, 1),
        _ => (400, json!({"error": {"message": "max_tokens is too large"}})),
    };
    let rating = bench.label(&bench.endpoint("concurrency = 1", small_context), 3);
    assert_eq!((labelled(&rating), rating.usage.calls), (3, 5));
    let small_budget = "max_usd = 0.05\nusd_per_million_input = 1\nusd_per_million_output = 10";
    assert_eq!(labelled(&bench.label(&bench.endpoint(small_budget, |_, _| says("clean", 9, 9)), 3)), 3);
}

#[test]
fn a_wrong_table_names_its_key() {
    let endpoint = "url = 'http://127.0.0.1:1'\nmodel = 'm'\nprompt = 'p'";
    for (text, key) in [
        ("max_calls = 1", "argv"),
        ("argv = 'j'\nurl = 'http://h'", "url"),
        ("argv = 'j'\nprompt = 'p'", "prompt"),
        ("argv = 'j'\nconcurrency = 0", "concurrency"),
        ("argv = 'j'\nparams = { seed = 1 }", "params"),
        (&format!("{endpoint}\nparams = {{ max_tokens = 9 }}"), "params"),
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
