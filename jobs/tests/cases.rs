//! The worked cases for schedules and stored timestamps.

use lantern_base::moment;
use lantern_jobs::calendar::Calendar;
use lantern_jobs::sql;
use rusqlite::types::Value as Stored;
use serde_json::Value;

fn cases(text: &str) -> Vec<Value> {
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() > 10);
    cases
}

#[test]
fn due_times_follow_debians_cron_across_clock_changes() {
    for case in cases(include_str!("cases/schedule.jsonl")) {
        let zone = moment::zone(case["timezone"].as_str().unwrap()).unwrap();
        let calendar = Calendar::cron(case["cron"].as_str().unwrap(), &zone).unwrap();
        let due: Vec<_> = calendar.after(case["from"].as_str().unwrap().parse().unwrap()).take(6).collect();
        assert_eq!(serde_json::json!(due), case["due"], "{case}");
    }
}

#[test]
fn instant_reads_stored_timestamps_or_names_the_value() {
    for case in cases(include_str!("cases/instants.jsonl")) {
        let database = rusqlite::Connection::open_in_memory().unwrap();
        let zone = moment::zone(case["timezone"].as_str().unwrap()).unwrap();
        sql::add_instant(&database, &[("store".into(), zone)]).unwrap();
        let stored = match &case["stored"] {
            Value::String(text) => Stored::Text(text.clone()),
            Value::Number(number) => number.as_i64().map_or(Stored::Real(number.as_f64().unwrap()), Stored::Integer),
            _ => Stored::Null,
        };
        match database.query_row("SELECT instant(?1)", [stored], |row| Ok(sql::json(row.get_ref(0)?))) {
            Ok(found) => assert_eq!(found, case["instant"], "{case}"),
            Err(error) => {
                assert_eq!(case["instant"], "error", "{case}");
                assert!(error.to_string().contains(case["stored"].to_string().trim_matches('"')), "{error}");
            }
        }
    }
}
