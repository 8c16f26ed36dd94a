//! `median`, `percentile`, `percentile_cont` and `percentile_disc`, as aggregates and over windows.

use rusqlite::functions::{Aggregate, Context, WindowAggregate};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Error, Result, ffi};

use super::{PURE, math, refusal};
use crate::sql::{self, budget};

/// Two fractions this close count as the same, as in SQLite.
const SAME_FRACTION: f64 = 0.001;

#[derive(Clone, Copy)]
struct Percentile {
    name: &'static str,
    /// The second argument that stands for the largest value. `median` has no such argument.
    whole: Option<f64>,
    /// Between two values it takes the lower, and not a point between them.
    is_discrete: bool,
}

const ALL: [Percentile; 4] = [
    Percentile { name: "median", whole: None, is_discrete: false },
    Percentile { name: "percentile", whole: Some(100.0), is_discrete: false },
    Percentile { name: "percentile_cont", whole: Some(1.0), is_discrete: false },
    Percentile { name: "percentile_disc", whole: Some(1.0), is_discrete: true },
];

pub fn add(connection: &Connection) -> Result<()> {
    for function in ALL {
        let arguments = if function.whole.is_some() { 2 } else { 1 };
        connection.create_window_function(function.name, arguments, PURE, function)?;
    }
    Ok(())
}

/// The values of one group or window. Their memory counts towards the job's.
struct Values {
    list: Vec<f64>,
    /// A window is asked for its value again and again, so from the first time the list is kept in order.
    is_sorted: bool,
    fraction: f64,
    counted_bytes: i64,
}

impl Values {
    fn insert(&mut self, value: f64) -> Result<()> {
        if self.list.len() == self.list.capacity() {
            let more = self.list.len().max(16);
            let bytes = (more * size_of::<f64>()) as i64;
            if !budget::allows_memory(bytes) {
                return Err(Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_NOMEM), None));
            }
            budget::count_memory(bytes);
            self.counted_bytes += bytes;
            self.list.reserve_exact(more);
        }
        let place = if self.is_sorted { self.list.partition_point(|other| *other <= value) } else { self.list.len() };
        self.list.insert(place, value);
        Ok(())
    }

    fn sorted(&mut self) -> &mut Vec<f64> {
        if !self.is_sorted {
            self.list.sort_unstable_by(f64::total_cmp);
            self.is_sorted = true;
        }
        &mut self.list
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        budget::count_memory(-self.counted_bytes);
    }
}

impl Percentile {
    fn fraction(&self, call: &Context<'_>) -> Result<f64> {
        let Some(whole) = self.whole else { return Ok(0.5) };
        match math::real(call, 1) {
            Some(part) if (0.0..=whole).contains(&part) => Ok(part / whole),
            _ => Err(refusal(format!("the second argument of {}() must be a number from 0 to {whole}", self.name))),
        }
    }

    /// `None` for NULL, which is left out.
    fn input(&self, call: &Context<'_>) -> Result<Option<f64>> {
        match call.get_raw(0) {
            ValueRef::Null => Ok(None),
            ValueRef::Integer(number) => Ok(Some(number as f64)),
            ValueRef::Real(number) if number.is_finite() => Ok(Some(number)),
            other => {
                let value = lantern_base::text::excerpt(&sql::json(other).to_string(), 80);
                Err(refusal(format!("{}() takes finite numbers, and {value} is not numeric", self.name)))
            }
        }
    }
}

impl Aggregate<Values, Option<f64>> for Percentile {
    fn init(&self, call: &mut Context<'_>) -> Result<Values> {
        Ok(Values { list: Vec::new(), is_sorted: false, fraction: self.fraction(call)?, counted_bytes: 0 })
    }

    fn step(&self, call: &mut Context<'_>, values: &mut Values) -> Result<()> {
        if (self.fraction(call)? - values.fraction).abs() > SAME_FRACTION {
            return Err(refusal(format!("the second argument of {}() must be the same for all rows", self.name)));
        }
        self.input(call)?.map_or(Ok(()), |value| values.insert(value))
    }

    fn finalize(&self, _: &mut Context<'_>, mut values: Option<Values>) -> Result<Option<f64>> {
        self.value(values.as_mut())
    }
}

impl WindowAggregate<Values, Option<f64>> for Percentile {
    fn value(&self, values: Option<&mut Values>) -> Result<Option<f64>> {
        let Some(values) = values.filter(|values| !values.list.is_empty()) else { return Ok(None) };
        let place = values.fraction * (values.list.len() - 1) as f64;
        let sorted = values.sorted();
        let below = sorted[place.floor() as usize];
        let above = sorted[place.ceil() as usize];
        Ok(Some(if self.is_discrete { below } else { below + (above - below) * place.fract() }))
    }

    fn inverse(&self, call: &mut Context<'_>, values: &mut Values) -> Result<()> {
        let Some(value) = self.input(call)? else { return Ok(()) };
        let sorted = values.sorted();
        let place = sorted.partition_point(|other| *other < value);
        if sorted.get(place) == Some(&value) {
            sorted.remove(place);
        }
        Ok(())
    }
}
