//! Reading and checking what `--json` prints.

use jiff::Timestamp;
use serde_json::Value;

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected text: {value}"))
}

/// It must be RFC 3339 UTC.
#[track_caller]
pub fn time(value: &Value) -> Timestamp {
    assert!(text(value).ends_with('Z'), "{value} is not UTC");
    text(value).parse().expect("a time")
}

/// Of a run or a change.
pub fn has_ended(record: &Value) -> bool {
    record["state"] != "waiting" && record["state"] != "running"
}

/// Checks a run's state, and that its reason has these words.
#[track_caller]
pub fn assert_ended(run: &Value, state: &str, words: &str) {
    assert!(run["state"] == state && text(&run["reason"]).contains(words), "expected {state}, {words:?}: {run:#}");
}
