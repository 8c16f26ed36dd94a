//! Restoring rows that want each other's unique values, in time that grows with their number.
//!
//! A row is tried again only when the row that held its value has moved on. Rows that wait for each other in a circle
//! are freed by parking one of them on a value that no row has.

use std::collections::HashMap;

use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::{explain, quote};

use super::rows::{Refused, Restorer};
use crate::writeback::engine::computed::unique_inputs;
use crate::writeback::engine::identity::census::digest;
use crate::writeback::engine::record::Entry;

/// For conflicts that are not between equal values, as under an index on an expression.
const BLIND_PASSES: usize = 4;

/// A value in a unique index: the table, the index and a digest.
type Slot = (usize, usize, u64);

struct Tangle<'r, 'a> {
    restorer: &'r Restorer<'a>,
    rows: Vec<Refused>,
    done: Vec<bool>,
    /// What each row would give up.
    holds: Vec<Vec<Slot>>,
    wanted_by: HashMap<Slot, Vec<usize>>,
    /// By table and column, values that no row has or wants.
    parking: HashMap<(usize, usize), Vec<Value>>,
}

/// Returns the rows that stay refused.
pub fn untangle(restorer: &Restorer<'_>, refused: Vec<Refused>) -> anyhow::Result<Vec<Refused>> {
    if refused.is_empty() {
        return Ok(refused);
    }
    let mut tangle = Tangle::new(restorer, refused)?;
    let count = tangle.rows.len();
    for _ in 0..BLIND_PASSES {
        let waiting = (0..count).filter(|&row| !tangle.done[row]).collect();
        if tangle.drain(waiting)?.is_empty() {
            break;
        }
    }
    let mut tried = tangle.done.clone();
    for row in 0..count {
        if !tried[row] {
            tangle.break_circle(row)?.into_iter().for_each(|moved| tried[moved] = true);
        }
    }
    Ok(tangle.rows.into_iter().zip(tangle.done).filter(|(_, done)| !done).map(|(row, _)| row).collect())
}

impl<'r, 'a> Tangle<'r, 'a> {
    fn new(restorer: &'r Restorer<'a>, rows: Vec<Refused>) -> anyhow::Result<Self> {
        let indexes = restorer.tables.iter().map(unique_inputs).collect::<anyhow::Result<Vec<_>>>()?;
        let mut holds = Vec::new();
        let mut wanted_by = HashMap::<Slot, Vec<usize>>::new();
        for (row, (entry, _)) in rows.iter().enumerate() {
            let written = &restorer.shapes[entry.table].columns;
            let mut held = Vec::new();
            for (index, columns) in indexes[entry.table].iter().enumerate().filter(|(_, columns)| !columns.is_empty()) {
                let now = restorer.read(entry, columns)?;
                let mut wanted = now.clone();
                for at in entry.changed() {
                    if let Some(place) = columns.iter().position(|column| *column == written[at]) {
                        wanted[place] = entry.new[at].clone();
                    }
                }
                if wanted != now {
                    held.push((entry.table, index, folded(now)));
                    wanted_by.entry((entry.table, index, folded(wanted))).or_default().push(row);
                }
            }
            holds.push(held);
        }
        Ok(Self { restorer, done: vec![false; rows.len()], rows, holds, wanted_by, parking: HashMap::new() })
    }

    fn waiting_for(&self, row: usize) -> impl Iterator<Item = usize> {
        let waiting = self.holds[row].iter().filter_map(|slot| self.wanted_by.get(slot)).flatten();
        waiting.copied().filter(|&other| !self.done[other])
    }

    /// Tries the rows, last first, and then those that each success frees. Returns the ones that were written.
    fn drain(&mut self, mut queue: Vec<usize>) -> anyhow::Result<Vec<usize>> {
        let mut written = Vec::new();
        while let Some(row) = queue.pop() {
            if self.done[row] {
                continue;
            }
            match self.restorer.write_own(&self.rows[row].0)? {
                Some(why) => self.rows[row].1 = why,
                None => {
                    self.done[row] = true;
                    written.push(row);
                    queue.extend(self.waiting_for(row));
                }
            }
        }
        Ok(written)
    }

    /// Parks the row and restores those behind it. Unless that frees the row's own value, it is all taken back.
    /// Returns the rows that were moved.
    fn break_circle(&mut self, row: usize) -> anyhow::Result<Vec<usize>> {
        let mut queue: Vec<usize> = self.waiting_for(row).collect();
        if queue.is_empty() {
            return Ok(queue);
        }
        queue.insert(0, row);
        let why = self.rows[row].1.clone();
        let session = self.restorer.session;
        let outcome = session.tentatively(|| {
            let moved = if self.park(row)? { self.drain(queue)? } else { Vec::new() };
            Ok(if self.done[row] { Ok(moved) } else { Err(moved) })
        })?;
        Ok(outcome.unwrap_or_else(|moved| {
            moved.iter().for_each(|&other| self.done[other] = false);
            self.rows[row].1 = why;
            moved
        }))
    }

    fn park(&mut self, row: usize) -> anyhow::Result<bool> {
        let entry = self.rows[row].0.clone();
        let table = &self.restorer.tables[entry.table];
        let mut columns = self.restorer.own_columns(&entry);
        columns.retain(|&at| table.may_conflict(&self.restorer.shapes[entry.table].columns[at]));
        let choices = columns.iter().map(|&at| self.free_values(&entry, at)).collect::<anyhow::Result<Vec<_>>>()?;
        for choice in 0..choices.iter().map(Vec::len).min().unwrap_or(0) {
            let mut values = entry.old.clone();
            columns.iter().zip(&choices).for_each(|(&at, free)| values[at] = free[choice].clone());
            if self.restorer.write(&entry, &columns, &values)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Several, since a `CHECK` or `NOT NULL` may forbid some.
    fn free_values(&mut self, entry: &Entry, at: usize) -> anyhow::Result<Vec<Value>> {
        if let Some(known) = self.parking.get(&(entry.table, at)) {
            return Ok(known.clone());
        }
        let shape = &self.restorer.shapes[entry.table];
        let column = quote(&shape.columns[at]);
        let query = format!(
            "SELECT iif(typeof(top) IN ('integer', 'real'), top + 1, top || '~'),
                    iif(typeof(bottom) IN ('integer', 'real'), bottom - 1, CAST(top || '~' AS BLOB)), NULL
             FROM (SELECT max({column}) AS top, min({column}) AS bottom FROM {})",
            shape.sql_name()
        );
        let free = self
            .restorer
            .session
            .connection
            .query_row(&query, [], |row| Ok(Value::of_row(row, 0..3)))
            .map_err(explain)?;
        self.parking.insert((entry.table, at), free.clone());
        Ok(free)
    }
}

/// A digest that is the same for values that SQLite's own collations take to be equal.
fn folded(mut values: Vec<Value>) -> u64 {
    for value in &mut values {
        match value {
            Value::Text(text) => *text = text.trim_ascii().to_ascii_lowercase(),
            Value::Real(number) if number.fract() == 0.0 => *value = Value::Integer(*number as i64),
            _ => {}
        }
    }
    digest(&values)
}
