//! One value of a row.

use std::borrow::Cow;
use std::fmt;

use rusqlite::types::{Assign, ValueRef};

/// A value with the type that its source gave it. CSV has no types: its cells are trimmed `Text`, or `Null` if blank.
/// A blob is the text of its SQL literal, and a nested JSON value is its JSON text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(&'a str),
}

impl<'a> Cell<'a> {
    /// The value as a name or a key: trimmed, empty for `Null`, and the same for `7`, `7.0` and `"7"`.
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Null => "".into(),
            Self::Text(text) => text.trim().into(),
            other => other.to_string().into(),
        }
    }

    pub fn is_blank(self) -> bool {
        match self {
            Self::Null => true,
            Self::Text(text) => text.trim().is_empty(),
            _ => false,
        }
    }

    /// The value as SQLite holds it, where a boolean is 0 or 1.
    pub fn sql(self) -> ValueRef<'a> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Bool(value) => ValueRef::Integer(value.into()),
            Self::Integer(number) => ValueRef::Integer(number),
            Self::Real(number) => ValueRef::Real(number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
        }
    }

    pub fn json(self) -> serde_json::Value {
        match self {
            Self::Bool(value) => value.into(),
            other => crate::sql::json(other.sql()),
        }
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Real(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl serde::Serialize for Cell<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Null => serializer.serialize_none(),
            Self::Bool(value) => serializer.serialize_bool(value),
            Self::Integer(number) => serializer.serialize_i64(number),
            Self::Real(number) => serializer.serialize_f64(number),
            Self::Text(text) => serializer.serialize_str(text),
        }
    }
}

impl rusqlite::ToSql for Cell<'_> {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        self.sql().to_sql(assign)
    }
}
