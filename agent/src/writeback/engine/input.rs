//! The table `input`, made from the file that came with the job.

use lantern_jobs::sql::quote;
use lantern_jobs::writeback::Input;
use lantern_jobs::writeback::value::Value;
use rusqlite::Connection;

/// The table under the view `input`.
pub(super) const TABLE: &str = "lantern_input";
/// Each index makes loading slower, and ids come first in a file.
const INDEXED_COLUMNS: usize = 4;

/// Makes the table, in place of any earlier one.
///
/// A column of plain numbers holds numbers, and the view takes its affinity away. So 7 matches the key 7
/// or '7' but not '007', and is less than 10. Any other column is text, exactly as the file has it.
pub fn load(input: &Input, connection: &Connection) -> rusqlite::Result<()> {
    let placeholder = ["lantern_none".to_owned()];
    let names = if input.columns.is_empty() { &placeholder } else { input.columns.as_slice() };
    let numeric: Vec<bool> = (0..names.len())
        .map(|at| input.rows.iter().filter_map(|row| row.get(at)).all(|value| as_number(value).is_some()))
        .collect();
    let (mut declared, mut shown) = (Vec::new(), Vec::new());
    for (at, name) in names.iter().enumerate() {
        declared.push(format!("c{at} {}", if numeric[at] { "" } else { "TEXT" }));
        shown.push(format!("{}c{at} AS {}", if numeric[at] { "+" } else { "" }, quote(name)));
    }
    connection.execute_batch(&format!(
        "DROP VIEW IF EXISTS temp.input; DROP TABLE IF EXISTS temp.{TABLE}; BEGIN;
             CREATE TEMP TABLE {TABLE} ({}); CREATE TEMP VIEW input AS SELECT {} FROM {TABLE};",
        declared.join(", "),
        shown.join(", ")
    ))?;
    let mut insert =
        connection.prepare(&format!("INSERT INTO temp.{TABLE} VALUES ({})", vec!["?"; names.len()].join(", ")))?;
    for row in &input.rows {
        for (at, numeric) in numeric.iter().enumerate() {
            let value = row.get(at).unwrap_or(&Value::Null);
            let number = numeric.then(|| as_number(value)).flatten();
            insert.raw_bind_parameter(at + 1, number.as_ref().unwrap_or(value))?;
        }
        insert.raw_execute()?;
    }
    for at in (0..names.len()).take(INDEXED_COLUMNS).filter(|at| !numeric[*at]) {
        connection.execute_batch(&format!("CREATE INDEX temp.{TABLE}_{at} ON {TABLE} (c{at})"))?;
    }
    connection.execute_batch("COMMIT")
}

/// Text is a number only if the number reads back as the same text, which "007" and "1.10" do not.
fn as_number(value: &Value) -> Option<Value> {
    let Value::Text(bytes) = value else { return Some(value.clone()) };
    let text = str::from_utf8(bytes).ok()?;
    let integer = text.parse().ok().filter(|number: &i64| number.to_string() == text);
    let real = || text.parse().ok().filter(|number: &f64| text.contains('.') && format!("{number:?}") == text);
    integer.map(Value::Integer).or_else(|| real().map(Value::Real))
}
