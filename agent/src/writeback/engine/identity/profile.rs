//! Choosing what an undo record keeps of a table, from its keys and a look at its newest rows.

use std::collections::HashSet;

use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::{explain, quote};
use rusqlite::{Connection, OptionalExtension};

use super::{census, marks};
use crate::writeback::engine::shape::{Last, Other, Role, Shape, qualified};
use crate::writeback::engine::table::{Column, Table};

const ROWS_SAMPLED: usize = 256;
/// In fewer rows, even a column of a few kinds may have no value twice.
const ENOUGH_ROWS: usize = 8;

/// `updated` is every column that the job or a trigger may write, and `recorded` the writable ones among them. `known_key` is one that the job names.
pub fn shape(
    connection: &Connection,
    table: &Table,
    updated: &[String],
    recorded: Vec<String>,
    known_key: Option<&[String]>,
) -> anyhow::Result<Shape> {
    let mut keys =
        [table.primary_key.clone()].into_iter().chain(known_key.map(<[_]>::to_vec)).chain(table.unique_keys());
    let stays =
        |key: &Vec<String>| !key.is_empty() && *key != table.locator && !key.iter().any(|it| updated.contains(it));
    let witness = if table.locator == table.primary_key { None } else { keys.find(stays) };
    let is_unrecorded = |name: &String| updated.contains(name) && !recorded.contains(name);
    let marked: Vec<&Column> =
        table.plain_columns().filter(|it| !is_unrecorded(&it.name) && !table.locator.contains(&it.name)).collect();
    let others = others(connection, table, &marked, &recorded)?;
    Ok(Shape {
        table: table.name.clone(),
        locator: table.locator.clone(),
        witness: witness.unwrap_or_default(),
        columns: recorded,
        others,
        fresh_ids: table.says("AUTOINCREMENT"),
        ..Shape::default()
    })
}

fn others(
    connection: &Connection,
    table: &Table,
    columns: &[&Column],
    written: &[String],
) -> anyhow::Result<Vec<Other>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let query = format!(
        "SELECT {} FROM main.{} t ORDER BY {} DESC LIMIT {ROWS_SAMPLED}",
        qualified("t", &names).join(", "),
        quote(&table.name),
        qualified("t", &table.locator).join(" DESC, ")
    );
    let mut samples = vec![Vec::new(); columns.len()];
    let mut statement = connection.prepare(&query).map_err(explain)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(explain)? {
        for (sample, mark) in samples.iter_mut().zip(marks::of_row(row, 0..columns.len())) {
            sample.extend(Some(mark).filter(|mark| *mark != Value::Null));
        }
    }
    let mut others: Vec<Other> =
        columns.iter().zip(&samples).map(|(column, sample)| other(table, column, sample)).collect();
    // Where some text tells the rows apart, it alone names them, so that they are found whatever their numbers do.
    let is_a_name = |at: usize| others[at].role != Role::Common && samples[at].iter().any(marks::is_hash);
    let is_written = |at: usize| written.contains(&others[at].name);
    let mut naming: Vec<usize> = (0..others.len()).filter(|&at| is_a_name(at) && !is_written(at)).collect();
    if naming.is_empty() {
        let stays = |at: usize| !is_written(at) && others[at].role != Role::Counter;
        naming = (0..others.len()).filter(|&at| is_a_name(at) || stays(at)).collect();
    }
    naming.into_iter().for_each(|at| others[at].names_the_row = true);
    Ok(others)
}

/// `sample` has the marks that are not NULL, newest first.
fn other(table: &Table, column: &Column, sample: &[Value]) -> Other {
    let values = sample.iter().map(|mark| census::digest([mark])).collect::<HashSet<_>>().len();
    let is_serial = values > 1 && sample.is_sorted_by(|newer, older| newer == older || marks::rose(older, newer));
    let integers = sample.iter().all(|mark| matches!(mark, Value::Integer(_)));
    let has_default = column.default.as_ref().is_some_and(|default| default.parse::<i64>().is_ok());
    let is_distinct = values > 0 && values * 10 >= sample.len() * 9;
    let role = if table.unique_keys().any(|key| key == [column.name.as_str()]) {
        Role::Unique
    } else if integers && (has_default || !is_serial && !is_distinct && sample.contains(&Value::Integer(0))) {
        Role::Counter
    } else if is_distinct && sample.len() >= ENOUGH_ROWS {
        Role::Distinct
    } else if is_distinct {
        Role::Varied
    } else {
        Role::Common
    };
    Other { name: column.name.clone(), role, is_serial, names_the_row: false }
}

/// The row with the highest locator, if that is an integer.
pub fn last_row(connection: &Connection, shape: &Shape) -> anyhow::Result<Option<Last>> {
    let locator = qualified("t", &shape.locator);
    let [id] = locator.as_slice() else { return Ok(None) };
    let selected = [locator.clone(), shape.other_columns("t")].concat().join(", ");
    let query = format!("SELECT {selected} FROM {} t ORDER BY {id} DESC LIMIT 1", shape.sql_name());
    let read = |row: &rusqlite::Row<'_>| {
        let id = row.get_ref_unwrap(0).as_i64().ok();
        Ok(id.map(|id| Last { id, marks: marks::of_row(row, 1..shape.others.len() + 1) }))
    };
    Ok(connection.query_row(&query, [], read).optional().map_err(explain)?.flatten())
}
