//! A table as an undo record knows it.

use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::{self, quote};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};

/// A row's key is its locator and then its witness. The first format had only the first five fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub table: String,
    pub locator: Vec<String>,
    /// A rowid that is not a declared key can move in a `VACUUM` or a rebuild. These columns are a key that stays.
    pub witness: Vec<String>,
    /// The witness is recorded as one digest, which is how the first format knew the rows of a table with no key.
    pub digest: bool,
    /// The writable columns that are written.
    pub columns: Vec<String>,
    /// Those of them that only the application's triggers write.
    pub by_triggers: Vec<String>,
    /// Those of them that both the job and triggers write, so that the two can cancel out.
    pub shared: Vec<String>,
    /// The columns that are not the locator. Each row has a mark of each, to show later that it is the same row.
    pub others: Vec<Other>,
    /// The table is `AUTOINCREMENT`, so SQLite gives no id twice.
    pub fresh_ids: bool,
    /// The row that had the highest key when the change was made.
    pub last: Option<Last>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Other {
    pub name: String,
    pub role: Role,
    /// It rises from row to row, as the time of an insert does.
    pub is_serial: bool,
    /// A row with no key is looked for by the marks of these columns.
    pub names_the_row: bool,
}

/// How much a column's value says about which row holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A constraint keeps its values apart.
    Unique,
    /// Nearly every row has a value of its own.
    Distinct,
    /// The same, in a table so small that it may be chance.
    Varied,
    /// An integer that starts from a default or from 0.
    Counter,
    Common,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Last {
    pub id: i64,
    pub marks: Vec<Value>,
}

/// Each name as a column of the row called `row`.
pub fn qualified(row: &str, names: &[String]) -> Vec<String> {
    names.iter().map(|name| format!("{row}.{}", quote(name))).collect()
}

/// A condition that each expression has the value of a parameter, counting from `?first`.
pub fn matching(expressions: &[String], first: usize) -> String {
    let terms: Vec<String> = expressions.iter().zip(first..).map(|(it, n)| format!("{it} IS ?{n}")).collect();
    terms.join(" AND ")
}

impl Shape {
    pub fn sql_name(&self) -> String {
        format!("main.{}", quote(&self.table))
    }

    /// The expressions that make up the key of the row called `row`.
    pub fn key(&self, row: &str) -> Vec<String> {
        let witness = qualified(row, &self.witness);
        let witness = if self.digest { vec![format!("lantern_digest({})", witness.join(", "))] } else { witness };
        [qualified(row, &self.locator), witness].concat()
    }

    pub fn key_length(&self) -> usize {
        self.locator.len() + if self.digest { 1 } else { self.witness.len() }
    }

    /// The columns that have marks, of the row called `row`.
    pub fn other_columns(&self, row: &str) -> Vec<String> {
        self.others.iter().map(|other| format!("{row}.{}", quote(&other.name))).collect()
    }

    /// A query for these expressions of `t`, the row whose locator is in the first parameters.
    pub fn select(&self, expressions: &[String]) -> String {
        let located = matching(&qualified("t", &self.locator), 1);
        format!("SELECT {} FROM {} t WHERE {located}", expressions.join(", "), self.sql_name())
    }

    /// The part of a key that means something to people, by column.
    pub fn shown_key(&self, key: &[Value]) -> sql::Row {
        let (locator, witness) = key.split_at(self.locator.len());
        let by_locator = self.digest || witness.iter().all(|value| *value == Value::Null);
        let (names, values) = if by_locator { (&self.locator, locator) } else { (&self.witness, witness) };
        names.iter().cloned().zip(values.iter().map(Value::shown)).collect()
    }
}

/// Adds `lantern_digest(…)`. Undo records hold its values, so they must never change.
pub fn add_digest(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("lantern_digest", -1, flags, |call| {
        let mut hasher = blake3::Hasher::new();
        for index in 0..call.len() {
            match call.get_raw(index) {
                ValueRef::Null => hasher.update(b"n"),
                ValueRef::Integer(number) => hasher.update(b"i").update(&number.to_le_bytes()),
                ValueRef::Real(number) => hasher.update(b"r").update(&number.to_le_bytes()),
                ValueRef::Text(bytes) => hasher.update(b"t").update(&(bytes.len() as u64).to_le_bytes()).update(bytes),
                ValueRef::Blob(bytes) => hasher.update(b"b").update(&(bytes.len() as u64).to_le_bytes()).update(bytes),
            };
        }
        Ok(hasher.finalize().to_hex()[..16].to_owned())
    })
}
