//! Guards on the SQL functions whose time grows with the product of two lengths. SQLite cannot be
//! interrupted inside a function, so one call in a snapshot's view could outlast any timeout.

use lantern_base::stop::Stop;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::limits::Limit;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql};

use crate::sql;

/// Each with its number of arguments.
const FUNCTIONS: [(&str, usize); 11] = [
    ("instr", 2),
    ("replace", 3),
    ("trim", 2),
    ("ltrim", 2),
    ("rtrim", 2),
    ("unhex", 2),
    ("like", 2),
    ("like", 3),
    ("glob", 2),
    ("json_patch", 2),
    ("jsonb_patch", 2),
];
/// Of the lengths of the first two arguments, in bytes.
const LARGEST_PRODUCT: u64 = 1 << 32;

/// A guarded call is slower, so only the functions that a store's views or generated columns may
/// use are guarded.
pub fn guard(connection: &Connection, schemas: &[&str], stop: &Stop) -> rusqlite::Result<()> {
    let mut named = Vec::new();
    for schema in schemas {
        let select = format!(
            "SELECT 1 FROM {}.sqlite_schema WHERE instr(lower(sql), ?1)
             AND sql NOT LIKE 'create trigger %' AND sql NOT LIKE 'create index %'",
            sql::quote(schema)
        );
        let mut select = connection.prepare(&select)?;
        for (name, arguments) in FUNCTIONS {
            if select.exists([name])? && !named.contains(&(name, arguments)) {
                named.push((name, arguments));
            }
        }
    }
    named.into_iter().try_for_each(|(name, arguments)| replace(connection, name, arguments, stop.clone()))
}

/// The answer still comes from SQLite's own function, on a connection where it is not replaced.
fn replace(connection: &Connection, name: &'static str, arguments: usize, stop: Stop) -> rusqlite::Result<()> {
    let plain = Connection::open_in_memory()?;
    plain.set_limit(Limit::SQLITE_LIMIT_LENGTH, connection.limit(Limit::SQLITE_LIMIT_LENGTH)?)?;
    let select = format!("SELECT \"{name}\"({})", vec!["?"; arguments].join(", "));
    let flags = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS
        | FunctionFlags::SQLITE_RESULT_SUBTYPE;
    // How SQLite marks a text as JSON, for the function that takes it next.
    let subtype = (name == "json_patch").then_some(b'J'.into());
    connection.create_scalar_function(name, arguments as i32, flags, move |call| {
        let refuse = |cause: String| rusqlite::Error::UserFunctionError(cause.into());
        stop.check().map_err(|halt| refuse(halt.to_string()))?;
        let first = length(call, 0);
        let second = length(call, 1);
        if first * second > LARGEST_PRODUCT {
            return Err(refuse(format!("{name}() on {first} and {second} bytes would take too long")));
        }
        let values = rusqlite::params_from_iter((0..arguments).map(|index| call.get_raw(index)));
        plain.prepare_cached(&select)?.query_row(values, |row| Ok((Answer::from(row.get_ref(0)?), subtype)))
    })
}

fn length(call: &Context<'_>, index: usize) -> u64 {
    call.get_raw(index).as_bytes().map_or(0, |bytes| bytes.len() as u64)
}

/// Unlike rusqlite's own value, it can hold text that is not UTF-8.
enum Answer {
    Bare(ValueRef<'static>),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl From<ValueRef<'_>> for Answer {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Bare(ValueRef::Null),
            ValueRef::Integer(number) => Self::Bare(ValueRef::Integer(number)),
            ValueRef::Real(number) => Self::Bare(ValueRef::Real(number)),
            ValueRef::Text(bytes) => Self::Text(bytes.to_vec()),
            ValueRef::Blob(bytes) => Self::Blob(bytes.to_vec()),
        }
    }
}

impl ToSql for Answer {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Bare(value) => value.to_sql(target),
            Self::Text(bytes) => ValueRef::Text(bytes).to_sql(target),
            Self::Blob(bytes) => ValueRef::Blob(bytes).to_sql(target),
        }
    }
}
