//! What a rater is shown of a row: the evidence, and nothing that gives away the arm or anyone's conclusion.

use indexmap::IndexSet;

use crate::sql::Row;

/// A column with one of these as a word of its name is taken to be a conclusion, or to give the arm.
const WORDS: [&str; 9] =
    ["why", "severity", "verifier", "verdict", "rationale", "repeat", "repeated", "repeats", "arm"];
/// So is one with one of these as its whole name. A `weight` tells the stratum, and so what a detector concluded.
const NAMES: [&str; 9] =
    ["result", "correct", "phase", "weight", "label", "labels", "reasons", "decided_by", "reviewed_by"];
const ARMS: [&str; 2] = ["control", "treated"];
/// These say which case it is, and nothing of what happened.
const IDENTITY: [&str; 3] = ["id", "family", "at"];

/// What else counts as a conclusion in one kind of job.
#[derive(Debug, Clone, Copy, Default)]
pub struct Conclusions<'a> {
    /// A column that holds nothing but these is a copy of one, as `SELECT *, outcome AS result` leaves it.
    pub values: &'a [&'a str],
    pub columns: &'a [String],
}

pub struct Blinds {
    pub hidden: Vec<String>,
    /// `why` had to stay, because the rows have nothing else to go on.
    pub only_why: bool,
}

impl Conclusions<'_> {
    pub(super) fn find(&self, rows: &[Row]) -> Blinds {
        let columns: IndexSet<&String> = rows.iter().flat_map(Row::keys).collect();
        let (mut hidden, shown): (Vec<String>, Vec<String>) =
            columns.into_iter().cloned().partition(|column| self.is_given_by(column, rows));
        let has_why = rows.iter().flatten().any(|(column, value)| is(column, &["why"]) && !value.is_null());
        let only_why = has_why && shown.iter().all(|column| is(column, &IDENTITY));
        if only_why {
            hidden.retain(|column| !is(column, &["why"]));
        }
        Blinds { hidden, only_why }
    }

    fn is_given_by(&self, column: &str, rows: &[Row]) -> bool {
        // A query that selects it twice has `result:2` as well.
        let name = column.split(':').next().unwrap_or_default();
        let holds_only = |values: &[&str]| {
            rows.iter().all(|row| row.get(column).and_then(|value| value.as_str()).is_some_and(|text| is(text, values)))
        };
        is(name, &NAMES)
            || is(name, self.columns)
            || name.split(|c: char| !c.is_alphanumeric()).any(|word| is(word, &WORDS))
            || holds_only(&ARMS)
            || (!is(name, &IDENTITY) && holds_only(self.values))
    }
}

pub(super) fn without(hidden: &[String], row: &Row) -> Row {
    let shown = row.iter().filter(|(column, _)| !hidden.contains(column));
    shown.map(|(column, value)| (column.clone(), value.clone())).collect()
}

fn is(text: &str, names: &[impl AsRef<str>]) -> bool {
    names.iter().any(|name| name.as_ref().eq_ignore_ascii_case(text.trim()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shown(row: Value) -> (Value, bool) {
        let rows = [serde_json::from_value(row).unwrap()];
        let blinds = Conclusions { values: &["repeat", "clean"], columns: &["abstained".into()] }.find(&rows);
        (json!(without(&blinds.hidden, &rows[0])), blinds.only_why)
    }

    #[test]
    fn conclusions_and_copies_of_the_result_are_hidden() {
        let row = json!({"id": 1, "Result": "repeat", "outcome": "Repeat", "severity": 3, "why": "w", "is_repeat": 1,
                         "result:2": 1, "why_charged": "w", "work_result": "timed out", "log": "l"});
        assert_eq!(shown(row), (json!({"id": 1, "work_result": "timed out", "log": "l"}), false));
    }

    #[test]
    fn the_arm_and_earlier_labels_are_hidden_but_not_the_answer_key() {
        let row = json!({"item": 1, "arm": "a", "group": "Treated", "correct": 1, "abstained": 0, "labels": {},
                         "alarm": "rang", "correct_answer": "4"});
        assert_eq!(shown(row).0, json!({"item": 1, "alarm": "rang", "correct_answer": "4"}));
    }

    #[test]
    fn why_is_shown_only_where_there_is_nothing_else() {
        let row = json!({"id": 1, "family": "L1", "result": "repeat", "severity": 3, "verifier": "pass", "why": "w"});
        assert_eq!(shown(row), (json!({"id": 1, "family": "L1", "why": "w"}), true));
    }
}
