//! Reading timestamps in the forms that stores hold them. A form that could mean two dates is refused.

mod number;
#[cfg(test)]
mod tests;
mod written;
mod zone;

use anyhow::anyhow;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rusqlite::types::ValueRef;

/// Why a value gives no instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Doubt {
    #[error("it must be a date with its year, as in 2026-10-12 03:30, or epoch seconds")]
    Unknown,
    #[error("either number could be the month; put the year first, with substr()")]
    DayOrMonth,
    #[error("its zone's name is unknown, or stands for several offsets; set the store's `timezone`")]
    ZoneName,
    #[error("a number of this size could count from several starts; turn it into epoch seconds in the SQL")]
    Scale,
}

/// Since the Unix epoch. A `Timestamp` ends a day short of the end of 9999, which stores use for "never".
type Reading = Result<SignedDuration, Doubt>;

/// Epoch seconds for a stored value, or `None` for NULL and blank text.
pub fn of_value(value: ValueRef<'_>, zone: &TimeZone) -> anyhow::Result<Option<f64>> {
    match value {
        ValueRef::Null => Ok(None),
        ValueRef::Integer(number) => named(number::of_integer(number, zone), number),
        ValueRef::Real(number) => named(number::of_real(number, zone), number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => of_text(&crate::text::lossy(bytes), zone),
    }
}

pub fn of_text(text: &str, zone: &TimeZone) -> anyhow::Result<Option<f64>> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    named(number::of_text(text, zone).unwrap_or_else(|| written::read(text, zone).map(seconds)), text)
}

/// A date and time in words or figures, but no count since an epoch. One without an offset is read in `zone`.
pub fn parse_text(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    Timestamp::from_duration(written::read(text.trim(), zone).ok()?).ok()
}

fn seconds(since_epoch: SignedDuration) -> f64 {
    since_epoch.as_secs() as f64 + f64::from(since_epoch.subsec_nanos()) / 1e9
}

fn named(seconds: Result<f64, Doubt>, value: impl ToString) -> anyhow::Result<Option<f64>> {
    let shown = || crate::text::excerpt(&value.to_string(), 80);
    seconds.map(Some).map_err(|doubt| anyhow!("cannot read {:?} as a time: {doubt}", shown()))
}
