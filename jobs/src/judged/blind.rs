//! What a rater is shown of a row: the evidence, and nothing that gives away the arm or anyone's conclusion.

use indexmap::IndexSet;

use super::ADDED;
use crate::sql::Row;

/// A column with one of these as a word of its name is taken to be a conclusion.
const WORDS: [&str; 8] = ["why", "severity", "verifier", "verdict", "rationale", "repeat", "repeated", "repeats"];
/// So is one with one of these as its whole name. A `weight` tells the stratum, and so what a detector concluded.
const NAMES: [&str; 2] = ["phase", "weight"];
/// Lantern's own names for a conclusion.
const SCORED: [&str; 2] = ["result", "correct"];
const ARMS: [&str; 2] = ["control", "treated"];
/// A column that goes with the arm gives it away if it has one of these in its name, or a switch's values.
const ARM_STEMS: [&str; 6] = ["treat", "control", "condition", "variant", "group", "flag"];
const SWITCH: [&str; 2] = ["on", "off"];
/// These say which case it is, and nothing of what happened.
const IDENTITY: [&str; 3] = ["id", "family", "at"];

/// What else counts as a conclusion in one kind of job.
#[derive(Debug, Clone, Copy, Default)]
pub struct Conclusions<'a> {
    /// A column that holds nothing but these is a copy of one, as `SELECT *, outcome AS result` leaves it.
    pub values: &'a [&'a str],
    pub columns: &'a [String],
    /// What an experiment sets its flag to.
    pub flag_values: &'a [&'a str],
    /// The store's own conclusions are what the judge is to check, so it must see them.
    pub are_checked: bool,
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
        let has_word = |words: &[&str]| name.split(|c: char| !c.is_alphanumeric()).any(|word| is(word, words));
        let holds_only = |values: &[&str]| {
            rows.iter().all(|row| row.get(column).and_then(|value| value.as_str()).is_some_and(|text| is(text, values)))
        };
        let gives_arm = has_word(&["arm"]) || holds_only(&ARMS) || self.stands_for_arm(column, rows);
        let is_earlier_rating = is(name, &ADDED) && rows.iter().any(|row| row.contains_key("decided_by"));
        if gives_arm || is_earlier_rating || is(name, &SCORED) {
            return true;
        }
        if self.are_checked {
            return false;
        }
        is(name, &NAMES)
            || is(name, &ADDED)
            || is(name, self.columns)
            || has_word(&WORDS)
            || (!is(name, &IDENTITY) && holds_only(self.values))
    }

    /// Going with the arm is not enough, since the very answer that is to be judged may do that.
    fn stands_for_arm(&self, column: &str, rows: &[Row]) -> bool {
        let [Some(control), Some(treated)] = ARMS.map(|arm| only_value(column, arm, rows)) else { return false };
        let are_among = |values: &[&str]| is(&control, values) && is(&treated, values);
        let is_named_so = ARM_STEMS.iter().any(|stem| column.to_lowercase().contains(*stem));
        control != treated && (is_named_so || are_among(self.flag_values) || are_among(&SWITCH))
    }
}

/// As text, if every row of the arm has the same.
fn only_value(column: &str, arm: &str, rows: &[Row]) -> Option<String> {
    let is_of_arm = |row: &&Row| {
        row.iter().any(|(name, value)| is(name, &["arm"]) && value.as_str().is_some_and(|text| is(text, &[arm])))
    };
    let mut values = rows.iter().filter(is_of_arm).map(|row| row.get(column));
    let first = values.next()??;
    let text = first.as_str().map_or_else(|| first.to_string(), str::to_owned);
    values.all(|value| value == Some(first)).then_some(text)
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
        let columns = ["abstained".into()];
        let blinds =
            Conclusions { values: &["repeat", "clean"], columns: &columns, ..Conclusions::default() }.find(&rows);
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
