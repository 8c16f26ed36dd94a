//! SQLite's math functions.

use std::f64::consts::PI;

use rusqlite::Connection;
use rusqlite::functions::Context;
use rusqlite::types::{Value, ValueRef};

use super::PURE;

type OfOne = fn(f64) -> f64;
type OfTwo = fn(f64, f64) -> f64;

const OF_ONE: [(&str, OfOne); 20] = [
    ("acosh", f64::acosh),
    ("asinh", f64::asinh),
    ("atanh", f64::atanh),
    ("acos", f64::acos),
    ("asin", f64::asin),
    ("atan", f64::atan),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
    ("exp", f64::exp),
    ("sqrt", f64::sqrt),
    ("degrees", |x| x * (180.0 / PI)),
    ("radians", |x| x * (PI / 180.0)),
    ("ln", |x| positive(x).ln()),
    ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()),
    ("log2", |x| positive(x).log2()),
];
/// These leave an integer an integer.
const ROUNDING: [(&str, OfOne); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
const OF_TWO: [(&str, OfTwo); 5] = [
    ("atan2", f64::atan2),
    ("pow", f64::powf),
    ("power", f64::powf),
    ("mod", |x, y| x % y),
    ("log", |base, x| positive(x).ln() / positive(base.ln())),
];

/// An argument that is no number, or is outside the function's domain, gives NULL.
pub fn add(connection: &Connection) -> rusqlite::Result<()> {
    connection.create_scalar_function("pi", 0, PURE, |_| Ok(PI))?;
    for (name, function) in OF_ONE {
        connection.create_scalar_function(name, 1, PURE, move |call| Ok(real(call, 0).map(function)))?;
    }
    for (name, function) in OF_TWO {
        connection.create_scalar_function(name, 2, PURE, move |call| {
            Ok(real(call, 0).zip(real(call, 1)).map(|(x, y)| function(x, y)))
        })?;
    }
    for (name, function) in ROUNDING {
        connection.create_scalar_function(name, 1, PURE, move |call| {
            Ok(match number(call.get_raw(0)) {
                Value::Real(x) => Value::Real(function(x)),
                other => other,
            })
        })?;
    }
    Ok(())
}

/// SQLite stores NaN as NULL.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

pub fn number(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Integer(x) => Value::Integer(x),
        ValueRef::Real(x) => Value::Real(x),
        ValueRef::Text(text) => {
            let text = str::from_utf8(text).unwrap_or_default().trim_ascii();
            let real = || text.parse().ok().filter(|x: &f64| x.is_finite()).map(Value::Real);
            text.parse().ok().map(Value::Integer).or_else(real).unwrap_or(Value::Null)
        }
        ValueRef::Null | ValueRef::Blob(_) => Value::Null,
    }
}

pub fn real(call: &Context<'_>, argument: usize) -> Option<f64> {
    match number(call.get_raw(argument)) {
        Value::Integer(x) => Some(x as f64),
        Value::Real(x) => Some(x),
        _ => None,
    }
}
