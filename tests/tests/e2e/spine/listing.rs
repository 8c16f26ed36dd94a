//! The order and the filters of `lantern runs`.

use lantern_tests::Lab;
use lantern_tests::json::{has_ended, text};

#[test]
fn runs_are_listed_by_due_time_and_filtered_by_state_and_time() {
    let lab = Lab::bench_only();
    let fails_at_two = "['sh', '-c', 'case $LANTERN_SCHEDULED_AT in *T02:*) exit 1; esac']";
    lab.job("hourly", &format!("kind = 'command'\nargv = {fails_at_two}\ncron = '0 * 1 1 *'\ntimezone = 'UTC'"));
    lab.cli(&["backfill", "hourly", "--from", "2020-01-01 02:00", "--to", "2020-01-01 04:00"]).ok();
    lab.cli(&["backfill", "hourly", "--from", "2020-01-01 00:00", "--to", "2020-01-01 02:00"]).ok();
    lab.wait_runs("hourly", "the backfills", |runs| runs.iter().all(has_ended));
    let hours = |filter: &[&str]| -> Vec<String> {
        let runs = lab.json(&[&["runs"], filter].concat());
        let dues = runs.as_array().unwrap().iter().map(|run| text(&run["scheduled_at"]));
        dues.filter_map(|due| due.strip_prefix("2020-01-01T")).map(|time| time[..2].to_owned()).collect()
    };
    assert_eq!(hours(&[]), ["03", "02", "01", "00"]);
    assert_eq!(hours(&["--state", "failed,timed_out"]), ["02"]);
    assert_eq!(hours(&["hourly", "--state", "succeeded", "--since", "2020-01-01T01:00:00Z"]), ["03", "01"]);
    assert_eq!(hours(&["--until", "2020-01-01T02:00:00Z", "--limit", "1"]), ["01"]);
    assert_eq!([hours(&["--since", "12h"]).len(), hours(&["--until", "12h"]).len()], [0, 4]);
    lab.cli(&["runs", "hourly", "--state", "lost"]).ok().says("No run fits");
    lab.cli(&["runs", "--state", "broken"]).exits(2).says("timed_out");
    lab.cli(&["runs", "--since", "last night"]).exits(2).says("last night");
    lab.cli(&["runs", "--since", "2020-02-01", "--until", "2020-01-01"]).exits(2).says("before");
    lab.cli(&["runs", "horly", "--state", "failed"]).exits(2).says("hourly");
}
