//! A stored value, kept exactly: its type counts, and text need not be UTF-8.

use std::fmt;

use lantern_base::text::{excerpt, from_hex, hex};
use rusqlite::types::{Assign, ValueRef};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl Value {
    pub fn as_sql(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }

    /// The values in some of a row's columns.
    pub fn of_row(row: &rusqlite::Row<'_>, columns: std::ops::Range<usize>) -> Vec<Self> {
        columns.map(|index| row.get_ref_unwrap(index).into()).collect()
    }

    /// For people to read, so cut short if long.
    pub fn shown(&self) -> serde_json::Value {
        match crate::sql::json(self.as_sql()) {
            serde_json::Value::String(text) => excerpt(&text, 120).into(),
            other => other,
        }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) => Self::Text(bytes.into()),
            ValueRef::Blob(bytes) => Self::Blob(bytes.into()),
        }
    }
}

impl rusqlite::ToSql for Value {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        self.as_sql().to_sql(assign)
    }
}

/// What JSON has no form for becomes `{"blob": hex}`, `{"text": hex}` or `{"real": "inf"}`.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (tag, text) = match self {
            Self::Null => return serializer.serialize_unit(),
            Self::Integer(number) => return serializer.serialize_i64(*number),
            Self::Real(number) if number.is_finite() => return serializer.serialize_f64(*number),
            Self::Real(number) => ("real", number.to_string()),
            Self::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => return serializer.serialize_str(text),
                Err(_) => ("text", hex(bytes)),
            },
            Self::Blob(bytes) => ("blob", hex(bytes)),
        };
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(tag, &text)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Stored)
    }
}

struct Stored;

impl<'de> de::Visitor<'de> for Stored {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a stored value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Integer(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        number.try_into().map(Value::Integer).map_err(E::custom)
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Real(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (tag, text): (String, String) = map.next_entry()?.unwrap_or_default();
        let value = match tag.as_str() {
            "real" => text.parse().ok().map(Value::Real),
            "text" => from_hex(&text).map(Value::Text),
            "blob" => from_hex(&text).map(Value::Blob),
            _ => None,
        };
        value.ok_or_else(|| de::Error::custom("not a stored value"))
    }
}
