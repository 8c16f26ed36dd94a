//! What a table looks like, and how one of its rows is found again.

use anyhow::{Context, bail, ensure};
use lantern_base::text::nearest;
use lantern_jobs::sql::{self, quote};
use lantern_jobs::writeback::value::Value;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

/// SQLite limits the arguments of a function.
const MOST_DIGESTED: usize = 100;

/// A table of the store as it is now.
#[derive(Debug)]
pub struct Table {
    pub name: String,
    /// Without the generated ones.
    pub columns: Vec<String>,
    generated: Vec<String>,
    primary_key: Vec<String>,
    /// The rowid by one of its names, or the key of a table without one.
    pub locator: Vec<String>,
    /// The columns of each unique index, or `None` for one that depends on more than its columns.
    unique: Vec<Option<Vec<String>>>,
}

/// A table as an undo record knows it. A row's key is its locator and then its witness.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub table: String,
    pub locator: Vec<String>,
    /// A rowid that is not a declared key can move in a `VACUUM`, or pass to another row. These columns
    /// tell whether it is still the same row.
    pub witness: Vec<String>,
    /// The table has no key at all, so the witness is a digest of the columns that are not written.
    pub digest: bool,
    /// The writable columns that are written.
    pub columns: Vec<String>,
}

fn names(connection: &Connection, query: &str, of: &str) -> rusqlite::Result<Vec<String>> {
    connection.prepare(query)?.query_map([of], |row| row.get(0))?.collect()
}

impl Table {
    pub fn read(connection: &Connection, name: &str) -> anyhow::Result<Self> {
        let listed = "SELECT l.name, l.type, l.wr FROM pragma_table_list(?1) l
                      JOIN pragma_database_list d ON d.name = l.schema AND d.seq = 0";
        let found = connection.query_row(listed, [name], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)));
        let Some((name, kind, without_rowid)): Option<(String, String, bool)> = found.optional()? else {
            let all = names(connection, "SELECT name FROM main.sqlite_schema WHERE type = ?1", "table")?;
            let near = nearest(name, all.iter().map(String::as_str)).map(|near| format!("; the nearest is {near}"));
            bail!("the store has no table {name}{}", near.unwrap_or_default());
        };
        ensure!(kind != "view", "{name} is a view; update the table under it");
        ensure!(kind != "virtual", "{name} is a virtual table, whose changes cannot be undone; update an ordinary one");
        let columns_where = |rest: &str| {
            names(connection, &format!("SELECT name FROM pragma_table_xinfo(?1, 'main') WHERE {rest}"), &name)
        };
        let (columns, generated) = (columns_where("hidden = 0")?, columns_where("hidden != 0")?);
        let primary_key = columns_where("pk > 0 ORDER BY pk")?;
        let indexes_where = |rest: &str| {
            names(connection, &format!("SELECT name FROM pragma_index_list(?1, 'main') WHERE {rest}"), &name)
        };
        let mut unique = vec![None; indexes_where("\"unique\" AND partial")?.len()];
        for index in indexes_where("\"unique\" AND NOT partial")? {
            let parts = names(connection, "SELECT coalesce(name, '') FROM pragma_index_info(?1, 'main')", &index)?;
            unique.push(Some(parts).filter(|parts| parts.iter().all(|part| columns.contains(part))));
        }
        // A primary key that needs no index of its own is the rowid.
        let locator = if without_rowid || !primary_key.is_empty() && indexes_where("origin = 'pk'")?.is_empty() {
            primary_key.clone()
        } else {
            let taken = |alias: &str| columns.iter().chain(&generated).any(|column| column.eq_ignore_ascii_case(alias));
            let alias = ["rowid", "_rowid_", "oid"].into_iter().find(|alias| !taken(alias));
            vec![alias.with_context(|| format!("the columns of {name} hide its rowid; rename one"))?.to_owned()]
        };
        Ok(Self { name, columns, generated, primary_key, locator, unique })
    }

    /// The column's name as the table spells it.
    pub fn column(&self, name: &str) -> anyhow::Result<String> {
        let all = || self.columns.iter().chain(&self.generated).chain(&self.locator);
        all().find(|column| column.eq_ignore_ascii_case(name)).cloned().with_context(|| {
            let near = nearest(name, all().map(String::as_str)).unwrap_or_default();
            format!("the store has no column {}.{name}; the nearest is {near}", self.name)
        })
    }

    /// Whether updating the column could break a unique index, and so make `OR REPLACE` delete a row.
    pub fn may_conflict(&self, column: &String) -> bool {
        self.unique.iter().any(|parts| parts.as_ref().is_none_or(|parts| parts.contains(column)))
    }

    /// `known_key` is one that the job names, for a table that declares none.
    pub fn shape(&self, columns: Vec<String>, unwritten: Vec<String>, known_key: Option<&[String]>) -> Shape {
        let steady = |key: &&[String]| !key.is_empty() && *key != self.locator;
        let indexed = self.unique.iter().flatten().map(Vec::as_slice);
        let key = [self.primary_key.as_slice()].into_iter().chain(known_key).chain(indexed).find(steady);
        let (witness, digest) = match key {
            _ if self.locator == self.primary_key => (Vec::new(), false),
            Some(key) => (key.to_vec(), false),
            None => (unwritten.iter().take(MOST_DIGESTED).cloned().collect(), !unwritten.is_empty()),
        };
        Shape { table: self.name.clone(), locator: self.locator.clone(), witness, digest, columns }
    }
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

    /// The part of a key that means something to people, by column.
    pub fn shown_key(&self, key: &[Value]) -> sql::Row {
        let by_locator = self.digest || self.witness.is_empty();
        let (names, skipped) = if by_locator { (&self.locator, 0) } else { (&self.witness, self.locator.len()) };
        names.iter().cloned().zip(key.iter().skip(skipped).map(Value::shown)).collect()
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
