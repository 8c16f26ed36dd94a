//! What a judge is shown of a row: the evidence, and nothing that gives the recorded result away.

use crate::sql::Row;

/// A column with one of these as a word of its name is taken to be the record's conclusion.
const CONCLUSIONS: [&str; 8] = ["why", "severity", "verifier", "verdict", "rationale", "repeat", "repeated", "repeats"];
/// These say which case it is, and nothing of what happened.
const IDENTITY: [&str; 3] = ["id", "family", "at"];

/// Blinds a sample. True if `why` had to stay, because the rows have nothing else to go on.
pub fn blind(rows: &mut [Row]) -> bool {
    let mut columns: indexmap::IndexSet<String> = rows.iter().flat_map(|row| row.keys().cloned()).collect();
    columns.retain(|column| is(column, &IDENTITY) || !(names_a_conclusion(column) || mirrors_the_result(column, rows)));
    let has_why = rows.iter().any(|row| row.iter().any(|(column, value)| is(column, &["why"]) && !value.is_null()));
    let only_why = has_why && columns.iter().all(|column| is(column, &IDENTITY));
    for row in rows {
        row.retain(|column, _| columns.contains(column) || only_why && is(column, &["why"]));
    }
    only_why
}

fn is(column: &str, names: &[&str]) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(column.trim()))
}

fn names_a_conclusion(column: &str) -> bool {
    is(column, &["result"]) || column.split(|c: char| !c.is_alphanumeric()).any(|word| is(word, &CONCLUSIONS))
}

/// As `SELECT *, outcome AS result` leaves it.
fn mirrors_the_result(column: &str, rows: &[Row]) -> bool {
    rows.iter().all(|row| row.get(column).and_then(|value| value.as_str()).is_some_and(|text| is(text, super::LABELS)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shown(row: Value) -> (Value, bool) {
        let mut rows = [serde_json::from_value(row).unwrap()];
        let only_why = blind(&mut rows);
        (json!(rows[0]), only_why)
    }

    #[test]
    fn conclusions_and_copies_of_the_result_are_hidden() {
        let row = json!({"id": 1, "Result": "repeat", "outcome": "Repeat", "severity": 3, "why": "w", "is_repeat": 1,
                         "why_charged": "w", "work_result": "timed out", "log": "l"});
        assert_eq!(shown(row), (json!({"id": 1, "work_result": "timed out", "log": "l"}), false));
    }

    #[test]
    fn why_is_shown_only_where_there_is_nothing_else() {
        let row = json!({"id": 1, "family": "L1", "result": "repeat", "severity": 3, "verifier": "pass", "why": "w"});
        assert_eq!(shown(row), (json!({"id": 1, "family": "L1", "why": "w"}), true));
    }
}
