//! Finding the rows of an undo record in the store as it is now.

use lantern_jobs::sql::explain;
use lantern_jobs::writeback::value::Value;
use rusqlite::OptionalExtension;

use super::record::Entry;
use super::session::Session;
use super::shape::{Shape, matching, qualified};

/// What a row holds in the columns that the change wrote.
#[derive(Debug, PartialEq)]
pub enum Holds {
    New,
    Old,
    /// Its values now, in all the table's written columns.
    Other(Vec<Value>),
    Gone,
}

pub struct Locator<'a> {
    session: &'a Session,
    shapes: Vec<Shape>,
    selects: Vec<String>,
    /// Whether each table's rows have been indexed by their witness.
    indexed: Vec<bool>,
}

impl<'a> Locator<'a> {
    pub fn new(session: &'a Session, shapes: &[Shape]) -> Self {
        let select = |shape: &Shape| {
            let columns = qualified("t", &shape.columns).join(", ");
            format!("SELECT {columns} FROM {} t WHERE {}", shape.sql_name(), matching(&shape.key("t"), 1))
        };
        Self {
            session,
            shapes: shapes.to_vec(),
            selects: shapes.iter().map(select).collect(),
            indexed: vec![false; shapes.len()],
        }
    }

    /// Corrects the entry's key if the row has moved to another rowid.
    pub fn find(&mut self, entry: &mut Entry) -> anyhow::Result<Holds> {
        let mut values = self.read(entry)?;
        if values.is_none()
            && let Some(rowid) = self.moved_to(entry)?
        {
            entry.key[0] = Value::Integer(rowid);
            values = self.read(entry)?;
        }
        Ok(match values {
            None => Holds::Gone,
            Some(now) if entry.changed().all(|at| now[at] == entry.new[at]) => Holds::New,
            Some(now) if entry.changed().all(|at| now[at] == entry.old[at]) => Holds::Old,
            Some(now) => Holds::Other(now),
        })
    }

    fn read(&self, entry: &Entry) -> anyhow::Result<Option<Vec<Value>>> {
        let mut select = self.session.connection.prepare_cached(&self.selects[entry.table]).map_err(explain)?;
        let values =
            select.query_row(rusqlite::params_from_iter(&entry.key), |row| Ok(Value::of_row(row, 0..entry.new.len())));
        values.optional().map_err(explain)
    }

    /// The rowid of the only row that has the entry's witness.
    fn moved_to(&mut self, entry: &Entry) -> anyhow::Result<Option<i64>> {
        let (number, shape) = (entry.table, &self.shapes[entry.table]);
        if shape.witness.is_empty() {
            return Ok(None);
        }
        let names: Vec<String> = (0..shape.key_length()).map(|at| format!("k{at}")).collect();
        if !std::mem::replace(&mut self.indexed[number], true) {
            self.session.execute(&format!(
                "CREATE TEMP TABLE lantern_moved_{number} ({});
                 INSERT INTO temp.lantern_moved_{number} SELECT {} FROM {} t;
                 CREATE INDEX temp.lantern_moved_by_witness_{number} ON lantern_moved_{number} ({})",
                names.join(", "),
                shape.key("t").join(", "),
                shape.sql_name(),
                names[1..].join(", ")
            ))?;
        }
        let query = format!(
            "SELECT iif(count(*) = 1, min(k0), NULL) FROM temp.lantern_moved_{number} WHERE {}",
            matching(&names[1..], 1)
        );
        let mut select = self.session.connection.prepare_cached(&query)?;
        select.query_row(rusqlite::params_from_iter(&entry.key[1..]), |row| row.get(0)).map_err(explain)
    }
}
