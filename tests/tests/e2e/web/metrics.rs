//! `/metrics`.

use lantern_tests::{AGENT, Lab};

use super::HELLO;
use super::client::Browser;

#[test]
fn metrics_count_runs_and_follow_the_agent_without_a_login() {
    let lab = Lab::with_agent("");
    lab.job("hello", HELLO);
    lab.job("broken", "kind = 'command'\nargv = ['false']");
    lab.job("ticking", &format!("every = '1s'\n{HELLO}"));
    let finished = [lab.run("hello"), lab.run("broken"), lab.run("hello")][2]["finished_at"].clone();
    lab.wait_runs("ticking", "a success", |runs| runs.iter().any(|run| run["state"] == "succeeded"));
    let value = |series: &str| {
        let metrics = Browser::anonymous(&lab).page("/metrics").body;
        metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse::<f64>().ok())
    };
    let finished: jiff::Timestamp = finished.as_str().unwrap().parse().unwrap();
    let last_success = |job| value(&format!("lantern_job_last_success_timestamp_seconds{{job=\"{job}\"}}"));
    assert_eq!((last_success("hello"), last_success("broken")), (Some(finished.as_millisecond() as f64 / 1e3), None));
    assert!(value("lantern_run_lateness_seconds_bucket{le=\"+Inf\"}") >= Some(1.0));
    assert_eq!(value("lantern_agent_online{agent=\"firefly\"}"), Some(1.0));
    lab.agent.kill();
    lab.wait_online(AGENT, false);
    assert_eq!(value("lantern_agent_online{agent=\"firefly\"}"), Some(0.0));
    lab.bench.stop();
    lab.start_bench();
    let total = |job, state| value(&format!("lantern_runs_total{{job=\"{job}\",state=\"{state}\"}}"));
    let totals = [total("hello", "succeeded"), total("hello", "failed"), total("broken", "failed")];
    assert_eq!(totals, [Some(2.0), Some(0.0), Some(1.0)]);
}
