//! Readouts: their timing, their frozen rules, and the headline.

use jiff::{SignedDuration, Timestamp};
use lantern_tests::{Lab, wait_for};
use serde_json::{Value, json};

use super::piper::{
    TRIAL, assert_ended, assert_near, assert_says, column, ended_run, execute, files_holding, take_agent_offline, text,
    time,
};

const PRE: &str = include_str!("../../../../jobs/tests/cases/did-pre.csv");
const IMMEDIATE: &str = include_str!("../../../../jobs/tests/cases/did-immediate.csv");
const DELAYED: &str = include_str!("../../../../jobs/tests/cases/did-delayed.csv");

/// `sealed/ask NAME` spoils its copy of the store, waits while `hold` exists, and gives `sealed/NAME.csv`.
fn unstarted() -> Lab {
    let lab = Lab::new();
    lab.agent.write("agent.toml", "[stores.cards]\npath = 'cards.db'");
    execute(&lab.agent, "cards.db", "CREATE TABLE answers (at, correct)");
    for (name, rows) in [("pre", PRE), ("immediate", IMMEDIATE), ("delayed", DELAYED)] {
        lab.bench.write(&format!("sealed/{name}.csv"), rows);
    }
    lab.bench.write("sealed/PREREG.md", "the sealed plan");
    let ask = "echo $1 >> asked; test -s \"$LANTERN_SNAPSHOT\" || exit 9; echo > \"$LANTERN_SNAPSHOT\"
               while test -e hold; do sleep 0.05; done; cp sealed/$1.csv \"$LANTERN_OUT/rows.csv\"";
    lab.bench.script("sealed/ask", ask);
    lab
}

fn started() -> Lab {
    let lab = unstarted();
    lab.start();
    lab
}

fn readout(rows: &str, more_keys: &str) -> String {
    format!(
        "kind = 'readout'\nsnapshot = ['firefly/cards']\nfrozen = ['sealed/PREREG.md']\nrun = ['sealed/ask', '{rows}']\n\
         baseline = 'sealed/pre.csv'\nexpect_rows = 288\nstatistic = 'did'\nkeep_if = ['low > 0']\n\
         revert_if = ['high < 0']\nseries = 'learning'\n{more_keys}"
    )
}

fn frozen_job(lab: &Lab, name: &str, toml: &str) {
    lab.job(name, toml);
    lab.cli(&["freeze", name]).ok();
}

fn waiting_for(lab: &Lab, job: &str) -> Value {
    lab.job_status(job).unwrap()["waiting_for"].clone()
}

#[test]
fn the_delayed_score_replaces_the_immediate_one_and_suites_stay_apart() {
    let lab = started();
    frozen_job(&lab, "trial", &readout("immediate", "suite = 'v1'"));
    frozen_job(&lab, "delayed", &readout("delayed", "suite = 'v1'"));
    frozen_job(&lab, "next", &readout("immediate", "suite = 'v2'"));
    let trial = lab.run("trial")["result"].clone();
    let delayed = lab.run("delayed")["result"].clone();
    assert_near(&trial["estimate"], 0.3403, 0.0001);
    assert_near(&trial["score"], 55.06, 0.005);
    assert_near(&delayed["estimate"], 0.3889, 0.0001);
    assert_near(&delayed["score"], 62.92, 0.005);
    assert_near(&delayed["low"], 0.1552, 0.0001);
    assert_near(&delayed["high"], 0.6226, 0.0001);
    assert_eq!((&delayed["rows"], &delayed["decision"]), (&json!(288), &json!("keep")));
    lab.cli(&["run", "next"]).ok().says("treated").says("T1");

    let scores = lab.json(&["scores"]);
    let suite = |name: &str| scores.as_array().unwrap().iter().find(|line| line["suite"] == name).unwrap();
    assert_eq!([&suite("v1")["headline"]["job"], &suite("v1")["history"][0]["job"]], ["delayed", "trial"]);
    assert_eq!((&suite("v2")["headline"]["job"], &suite("v2")["history"]), (&json!("next"), &json!([])));
    lab.cli(&["scores"]).ok().says("62.9 (").says("55.1 (").says("suite v2");
    assert_eq!(column(&lab.agent, "cards.db", "SELECT count(*) FROM answers"), "0");
    assert!(files_holding(lab.agent.home(), "sealed").is_empty());
}

#[test]
fn at_with_after_runs_once_when_both_hold_across_restarts_and_an_offline_agent() {
    let lab = started();
    lab.job("trial", TRIAL);
    let at = Timestamp::from_second(Timestamp::now().as_second() + 3).unwrap();
    frozen_job(
        &lab,
        "delayed",
        &readout("delayed", &format!("at = '{at}'\nafter = {{ job = 'trial', delay = '1s' }}")),
    );
    assert_says(&waiting_for(&lab, "delayed"), "trial");
    take_agent_offline(&lab);
    let succeeded_at = time(&lab.run("trial")["finished_at"]);
    lab.bench.kill();
    lab.start_bench();
    wait_for("it to wait for the agent", || waiting_for(&lab, "delayed").to_string().contains("offline"));
    lab.bench.kill();
    lab.start_bench();
    lab.start_agent();

    let run = ended_run(&lab, "delayed", 0);
    assert_ended(&run, "succeeded", "after");
    assert_eq!(time(&run["scheduled_at"]), at.max(succeeded_at + SignedDuration::from_secs(1)));
    let gap_seconds = |until: &Value| time(until).duration_since(succeeded_at).as_secs_f64();
    let stated = run["result"]["gap_seconds"].as_f64().unwrap();
    assert!((gap_seconds(&run["started_at"]) - 0.01..=gap_seconds(&run["finished_at"])).contains(&stated), "{run:#}");
    lab.run("trial");
    assert!(lab.job_status("delayed").unwrap()["next_at"].is_null());
    assert_eq!(lab.bench.read("asked"), "delayed\n");
}

#[test]
fn before_its_delay_is_over_only_a_dry_run_is_allowed_and_that_asks_nothing() {
    let lab = started();
    lab.job("trial", TRIAL);
    lab.job(
        "delayed",
        &readout("delayed", "after = { job = 'trial', delay = '24h' }\nrehearse = ['touch', 'rehearsed']"),
    );
    lab.cli(&["run", "delayed"]).exits(1).says("has not begun");
    lab.run("trial");
    assert_says(&waiting_for(&lab, "delayed"), "after");
    lab.cli(&["run", "delayed"]).exits(1).says("too early");
    lab.cli(&["run", "delayed", "--dry-run"]).exits(1).says("never frozen");
    lab.cli(&["status"]).ok().says("would be void");
    lab.cli(&["check"]).ok().says("would be void");

    lab.cli(&["freeze", "delayed"]).ok().says("sealed/ask").says("sealed/pre.csv").says("sealed/PREREG.md");
    assert!(!lab.cli(&["status"]).text().contains("void"));
    lab.cli(&["run", "delayed", "--dry-run"]).ok().says("hashes match").says("firefly/cards");
    assert_eq!((lab.bench.has("rehearsed"), lab.bench.has("asked")), (true, false));
    assert_eq!(lab.json(&["scores"]), json!([]));
    lab.cli(&["freeze", "trial"]).exits(2).says("not a readout");
}

#[test]
fn a_readout_is_void_unless_its_rules_are_frozen_before_and_unchanged_after() {
    let lab = started();
    lab.job("delayed", &readout("delayed", ""));
    assert_ended(&lab.run("delayed"), "void", "never frozen");
    lab.cli(&["freeze", "delayed"]).ok();
    lab.bench.write("sealed/PREREG.md", "a second plan");
    lab.cli(&["status"]).ok().says("sealed/PREREG.md");
    assert_ended(&lab.run("delayed"), "void", "sealed/PREREG.md");
    lab.cli(&["freeze", "delayed"]).ok().says("again");
    lab.job("delayed", &readout("delayed", "seed = 2"));
    assert_ended(&lab.run("delayed"), "void", "jobs/delayed.toml");
    assert!(!lab.bench.has("asked"));

    lab.cli(&["freeze", "delayed"]).ok();
    assert_eq!(lab.run("delayed")["result"]["refrozen"], false);
    lab.bench.write("hold", "");
    let id = lab.detach("delayed");
    wait_for("the program to start", || lab.bench.read("asked").lines().count() == 2);
    lab.bench.write("sealed/PREREG.md", "a third plan");
    lab.cli(&["freeze", "delayed"]).ok();
    lab.bench.remove("hold");
    let run = lab.wait_ended(&id);
    assert_ended(&run, "void", "sealed/PREREG.md");
    assert!(run["result"]["score"].is_null());
    assert_eq!(lab.json(&["scores"])[0]["history"], json!([]));

    assert_ended(&lab.run("delayed"), "succeeded", "frozen again after an earlier result");
}

#[test]
fn a_run_that_stopped_part_way_or_failed_has_no_score() {
    let lab = started();
    lab.bench.write("sealed/short.csv", DELAYED.lines().take(129).collect::<Vec<_>>().join("\n"));
    frozen_job(&lab, "short", &readout("short", ""));
    frozen_job(&lab, "broken", &readout("missing", ""));
    assert_ended(&lab.run("short"), "void", "128 rows, and expect_rows is 288");
    let broken = lab.run("broken");
    assert_eq!((&broken["state"], &broken["exit_code"]), (&json!("failed"), &json!(1)));
    assert_eq!(lab.json(&["scores"]), json!([]));
}

#[test]
fn too_few_rows_get_one_more_run_over_the_longer_period_and_the_earlier_headline_stands() {
    let lab = started();
    let rate = |more_keys: &str| {
        format!(
            "kind = 'readout'\nsnapshot = ['firefly/cards']\nperiod = '1h'\nseries = 'memory'\nextend = '500ms'\n\
             sql = 'SELECT correct FROM answers WHERE at >= :since AND at < :until'\n{more_keys}"
        )
    };
    execute(
        &lab.agent,
        "cards.db",
        "INSERT INTO answers SELECT unixepoch() - 60, value FROM json_each('[1, 1, 1, 0]')",
    );
    frozen_job(&lab, "before", &rate(""));
    frozen_job(&lab, "since", &rate("min_rows = 5"));
    assert_near(&lab.run("before")["result"]["estimate"], 0.75, 1e-9);

    let first = lab.run("since");
    assert_ended(&first, "void", "one more run");
    let second = ended_run(&lab, "since", 1);
    assert_ended(&second, "void", "the earlier headline stands");
    assert_eq!(second["result"]["period"]["since"], first["result"]["period"]["since"]);
    assert!(time(&second["result"]["period"]["until"]) > time(&first["result"]["period"]["until"]));
    assert!(lab.job_status("since").unwrap()["next_at"].is_null());
    assert_eq!(text(&lab.json(&["scores"])[0]["headline"]["job"]), "before");
}

#[test]
fn an_external_scorer_gives_the_headline_and_the_figures_of_the_decision() {
    let lab = started();
    lab.bench.script(
        "score",
        r#"echo '{"score": 76.2, "low": 71, "high": 80.9, "new": 0.4, "old": 0.5}' > "$LANTERN_OUT/metrics.json""#,
    );
    let job = "kind = 'readout'\nrun = ['./score']\nstatistic = 'external'\nseries = 'memory'\n\
               keep_if = ['score > 73.7', 'new >= old']\nrevert_if = ['new < old']";
    frozen_job(&lab, "follow-up", job);
    let result = &lab.run("follow-up")["result"];
    assert_eq!((&result["metrics"]["score"], &result["decision"]), (&json!(76.2), &json!("revert")));
    lab.cli(&["scores"]).ok().says("76.2 (71.0 to 80.9)");
}

#[test]
fn show_gives_a_did_result_though_the_run_also_wrote_a_report() {
    let lab = started();
    lab.bench
        .script("sealed/ask", "cp sealed/$1.csv \"$LANTERN_OUT/rows.csv\"; echo notes > \"$LANTERN_OUT/report.md\"");
    frozen_job(&lab, "noted", &readout("delayed", ""));
    let run = lab.run("noted");
    lab.cli(&["show", text(&run["id"])]).ok().says("treated_post").says("report.md");
}
