//! A run's result, whatever its kind, laid out for people: in a terminal, on a page or in a message.

mod message;
mod purge;

use jiff::tz::TimeZone;
use lantern_base::moment;
use serde_json::{Map, Value};

pub use message::lines;
pub use purge::without_rows;

/// Deeper than any result of lantern's own. An agent's could be nested without end.
const DEEPEST: usize = 5;
/// Counts of a write-back's oddities, which are worth a line only if there are any.
const ODDITIES: [&str; 6] =
    ["unknown_work", "unknown_recurrences", "unmatched_keys", "null_keys", "deferred", "unexplained"];
/// The parts of a write-back's example, each a few columns with their values.
const EXAMPLE_PARTS: [&str; 3] = ["key", "old", "new"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Section {
    /// The keys that lead to it, such as `checks dangling`. Empty at the top.
    pub title: String,
    pub facts: Vec<(String, String)>,
    pub table: Option<Table>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many more rows the result has.
    pub more: usize,
}

/// Plain values become facts, and lists of objects become tables of at most `most_rows` rows.
pub fn outline(result: &str, most_rows: usize, zone: &TimeZone) -> Vec<Section> {
    let mut layout = Layout { sections: Vec::new(), most_rows, zone };
    if let Ok(Value::Object(result)) = serde_json::from_str(result) {
        layout.object("", &result, 0);
    }
    layout.sections
}

struct Layout<'a> {
    sections: Vec<Section>,
    most_rows: usize,
    zone: &'a TimeZone,
}

impl Layout<'_> {
    fn object(&mut self, title: &str, object: &Map<String, Value>, depth: usize) {
        // A query that returned nothing is a finding, unlike other empty lists.
        let is_table = |value: &Value| {
            value
                .as_array()
                .is_some_and(|rows| rows.iter().all(Value::is_object) && (!rows.is_empty() || title == "queries"))
        };
        let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        let (nested, plain): (Vec<_>, Vec<_>) =
            object.iter().partition(|(_, value)| depth < DEEPEST && (value.is_object() || is_table(value)));
        let facts: Vec<_> = plain
            .into_iter()
            .filter(|(key, value)| !(is_empty(value) || depth == 0 && is_noise(key, value)))
            .map(|(key, value)| (key.clone(), self.cell(key, value, true)))
            .collect();
        let own_rows = object.get("rows").filter(|rows| is_table(rows)).and_then(Value::as_array);
        if !facts.is_empty() || own_rows.is_some() {
            self.sections.push(Section {
                title: title.to_owned(),
                facts,
                table: own_rows.map(|rows| self.table(rows, false)),
            });
        }
        for (key, value) in nested.into_iter().filter(|(key, _)| own_rows.is_none() || *key != "rows") {
            let inner = format!("{title} {key}").trim().to_owned();
            match value {
                Value::Array(rows) => self.sections.push(Section {
                    title: inner,
                    facts: Vec::new(),
                    table: Some(self.table(rows, title.is_empty())),
                }),
                Value::Object(cells) if inner == "cells" => {
                    let table = Some(self.table(&named_rows("cell", cells), true));
                    self.sections.push(Section { title: inner, facts: Vec::new(), table })
                }
                Value::Object(object) => self.object(&inner, object, depth + 1),
                _ => {}
            }
        }
    }

    fn table(&self, rows: &[Value], ours: bool) -> Table {
        let shown = &rows[..rows.len().min(self.most_rows)];
        let entries = shown.iter().filter_map(Value::as_object).flatten();
        let columns: indexmap::IndexSet<&String> = entries.map(|(key, _)| key).collect();
        let flat =
            |key: &&String| EXAMPLE_PARTS.contains(&key.as_str()) || shown.iter().all(|row| !row[key].is_object());
        let used = |key: &&String| !ours || shown.iter().any(|row| !row[key].is_null());
        let columns: Vec<String> = columns.into_iter().filter(flat).filter(used).cloned().collect();
        let rows_shown =
            shown.iter().map(|row| columns.iter().map(|key| self.cell(key, &row[key], ours)).collect()).collect();
        Table { columns, rows: rows_shown, more: rows.len() - shown.len() }
    }

    /// Lantern's own times and figures are tidied. A store's values are shown as they are.
    fn cell(&self, key: &str, value: &Value, ours: bool) -> String {
        match value {
            Value::Null => String::new(),
            Value::String(digest) if ours && key == "digest" => digest.chars().take(16).collect(),
            Value::String(text) => {
                text.parse().ok().filter(|_| ours).map_or_else(|| text.clone(), |time| moment::local(time, self.zone))
            }
            Value::Number(number) if number.is_f64() => {
                let figure = number.as_f64().unwrap_or_default();
                let decimals = if ours && figure.abs() >= 0.001 { 4 } else { 9 };
                format!("{figure:.decimals$}")
                    .parse::<f64>()
                    .ok()
                    .filter(|short| *short != 0.0)
                    .unwrap_or(figure)
                    .to_string()
            }
            Value::Array(items) => items.iter().map(|item| self.cell("", item, false)).collect::<Vec<_>>().join(", "),
            Value::Object(columns) => {
                columns.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
            }
            other => other.to_string(),
        }
    }
}

/// A result's format version is for programs.
fn is_noise(key: &str, value: &Value) -> bool {
    ["format", "version"].contains(&key) || ODDITIES.contains(&key) && value == 0
}

/// A row for each entry, with the entry's name in the first column.
fn named_rows(column: &str, entries: &Map<String, Value>) -> Vec<Value> {
    let row = |(name, entry): (&String, &Value)| {
        let own = entry.as_object().cloned().unwrap_or_default();
        Value::Object([(column.to_owned(), name.as_str().into())].into_iter().chain(own).collect())
    };
    entries.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    pub(super) fn audit() -> String {
        let queries = json!({"open": [{"n": 31, "oldest": "a secret"}], "all": [{"id": 1}, {"id": 2}], "none": []});
        json!({"queries": queries, "checks": {"dangling": {"violations": 1, "rows": [{"id": 7}]}, "fine": {"violations": 0, "rows": []}}}).to_string()
    }

    #[test]
    fn an_outline_has_a_section_for_each_query_and_check() {
        let sections = outline(&audit(), 1, &TimeZone::UTC);
        let titles: Vec<&str> = sections.iter().map(|section| section.title.as_str()).collect();
        assert_eq!(titles, ["queries open", "queries all", "queries none", "checks dangling", "checks fine"]);
        assert_eq!(
            sections[1].table,
            Some(Table { columns: vec!["id".into()], rows: vec![vec!["1".into()]], more: 1 })
        );
        assert_eq!(sections[3].facts, [("violations".into(), "1".into())]);
    }

    #[test]
    fn a_results_own_format_version_is_left_out_but_a_column_of_that_name_is_not() {
        let result = json!({"version": 1, "format": 1, "rows": 3, "metrics": {"version": 2}}).to_string();
        let facts: Vec<_> = outline(&result, 1, &TimeZone::UTC).into_iter().flat_map(|section| section.facts).collect();
        assert_eq!(facts, [("rows".into(), "3".into()), ("version".into(), "2".into())]);
    }
}
