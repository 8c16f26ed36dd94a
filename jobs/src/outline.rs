//! A result laid out for people, which a terminal, a page and a message each render in their own way.

use indexmap::IndexSet;
use jiff::tz::TimeZone;
use lantern_base::moment;
use serde::Serialize;
use serde_json::{Value, json};

use crate::sql::Row;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Section {
    /// Such as `checks dangling`. Empty for the result's main figures.
    pub title: String,
    pub facts: Vec<(String, String)>,
    pub table: Option<Table>,
    /// Its name in a message, if its table belongs in one. Other rows stay on the bench.
    pub sent_as: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many more rows the result has.
    pub more: usize,
}

/// Collects a result's sections. Facts and tables go to the section that was begun last.
pub struct Outline<'a> {
    done: Vec<Section>,
    current: Section,
    most_rows: usize,
    zone: &'a TimeZone,
}

impl<'a> Outline<'a> {
    /// It begins in the untitled section.
    pub fn new(most_rows: usize, zone: &'a TimeZone) -> Self {
        Self { done: Vec::new(), current: Section::default(), most_rows, zone }
    }

    /// Without the sections that have nothing to show.
    pub fn finish(mut self) -> Vec<Section> {
        self.done.push(self.current);
        self.done.retain(|section| !section.facts.is_empty() || section.table.is_some());
        self.done
    }

    pub fn section(&mut self, title: impl Into<String>) -> &mut Self {
        let next = Section { title: title.into(), ..Section::default() };
        self.done.push(std::mem::replace(&mut self.current, next));
        self
    }

    pub fn sent_as(&mut self, name: &str) -> &mut Self {
        self.current.sent_as = Some(name.to_owned());
        self
    }

    /// One that has no value is left out.
    pub fn fact(&mut self, name: &str, value: impl Serialize) -> &mut Self {
        let text = self.figure(&json!(value));
        if !text.is_empty() {
            self.current.facts.push((name.to_owned(), text));
        }
        self
    }

    /// A fact for each field of a struct, or each entry of a map.
    pub fn facts(&mut self, fields: impl Serialize) -> &mut Self {
        for (name, value) in row(fields) {
            self.fact(&name, value);
        }
        self
    }

    /// A store's rows, whose values are shown as they are.
    pub fn rows(&mut self, rows: &[Row]) -> &mut Self {
        self.current.table = Some(self.table(rows, verbatim));
        self
    }

    /// A table of lantern's own figures, without the columns that are empty throughout.
    pub fn figures(&mut self, entries: impl IntoIterator<Item = impl Serialize>) -> &mut Self {
        let mut rows: Vec<Row> = entries.into_iter().map(row).collect();
        let filled = rows.iter().flatten().filter(|(_, value)| !value.is_null());
        let used: IndexSet<String> = filled.map(|(column, _)| column.clone()).collect();
        for row in &mut rows {
            row.retain(|column, _| used.contains(column));
        }
        if !rows.is_empty() {
            self.current.table = Some(self.table(&rows, |value| self.figure(value)));
        }
        self
    }

    fn table(&self, rows: &[Row], cell: impl Fn(&Value) -> String) -> Table {
        let shown = &rows[..rows.len().min(self.most_rows)];
        let columns: IndexSet<&String> = shown.iter().flat_map(Row::keys).collect();
        let cells = |row: &Row| columns.iter().map(|column| row.get(*column).map(&cell).unwrap_or_default()).collect();
        Table {
            rows: shown.iter().map(cells).collect(),
            columns: columns.into_iter().cloned().collect(),
            more: rows.len() - shown.len(),
        }
    }

    /// Times are made local, and fractions short.
    fn figure(&self, value: &Value) -> String {
        match value {
            Value::String(text) => text.parse().map_or_else(|_| text.clone(), |time| moment::local(time, self.zone)),
            Value::Number(number) if number.is_f64() => {
                let figure = number.as_f64().unwrap_or_default();
                rounded(figure, if figure.abs() >= 0.001 { 4 } else { 9 })
            }
            Value::Null => String::new(),
            other => verbatim(other),
        }
    }
}

fn row(fields: impl Serialize) -> Row {
    match json!(fields) {
        Value::Object(row) => row,
        _ => Row::new(),
    }
}

/// No two values look alike: a number has all its digits, and a text that could pass for something else is quoted
/// as in SQL.
fn verbatim(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::String(text) if is_mistakable(text) => format!("'{}'", text.replace('\'', "''")),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(verbatim).collect::<Vec<_>>().join(", "),
        Value::Object(columns) => {
            let column = |(name, value): (&String, &Value)| match value {
                Value::String(_) => format!("{name}={value}"),
                Value::Array(_) | Value::Object(_) => format!("{name}=({})", verbatim(value)),
                _ => format!("{name}={}", verbatim(value)),
            };
            columns.iter().map(column).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

fn is_mistakable(text: &str) -> bool {
    text.is_empty() || text == "NULL" || text.trim() != text || text.starts_with('\'') && text.ends_with('\'')
}

/// A figure that would round to nothing is shown whole.
pub fn rounded(figure: f64, decimals: usize) -> String {
    let short: f64 = format!("{figure:.decimals$}").parse().unwrap_or(figure);
    if short == 0.0 { figure.to_string() } else { short.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stores_values_are_shown_as_they_are() {
        let values = json!([1.0000000001, 0.0004, 1.0, 1, null, "", "NULL", "''", " a", "it's", {"id": 3, "to": null}]);
        let shown: Vec<String> = values.as_array().unwrap().iter().map(verbatim).collect();
        let wanted =
            ["1.0000000001", "0.0004", "1.0", "1", "NULL", "''", "'NULL'", "''''''", "' a'", "it's", "id=3 to=NULL"];
        assert_eq!(shown, wanted);
    }
}
