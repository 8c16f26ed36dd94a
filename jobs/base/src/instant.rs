//! Reading timestamps in the forms that stores hold them. A form that could mean two dates is refused.

use anyhow::anyhow;
use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use rusqlite::types::ValueRef;

/// Epoch seconds for a stored value, or `None` for NULL and blank text.
pub fn of_value(value: ValueRef<'_>, zone: &TimeZone) -> anyhow::Result<Option<f64>> {
    match value {
        ValueRef::Null => Ok(None),
        ValueRef::Integer(number) => of_number(number as f64).map(Some),
        ValueRef::Real(number) => of_number(number).map(Some),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => of_text(&crate::text::lossy(bytes), zone),
    }
}

pub fn of_text(text: &str, zone: &TimeZone) -> anyhow::Result<Option<f64>> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    if let Ok(number) = text.parse() {
        return of_number(number).map(Some);
    }
    let time = parse_text(text, zone).ok_or_else(|| unreadable(text))?;
    Ok(Some(time.as_second() as f64 + f64::from(time.subsec_nanosecond()) / 1e9))
}

/// Seconds, milliseconds, microseconds or nanoseconds since the epoch, told apart by size: as
/// seconds, 1e11 would be the year 5138, and as milliseconds it is 1973.
fn of_number(number: f64) -> anyhow::Result<f64> {
    let seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|per_second| number / per_second).find(|s| s.abs() < 1e11);
    seconds.ok_or_else(|| unreadable(&number.to_string()))
}

fn unreadable(text: &str) -> anyhow::Error {
    anyhow!(
        "cannot read {:?} as a time: it must be year first (2026-10-12 03:30), RFC 2822 or epoch seconds",
        crate::text::excerpt(text, 80)
    )
}

/// A year-first or RFC 2822 time. One without an offset is read in `zone`.
pub fn parse_text(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let text = text.trim();
    iso(text, zone)
        .or_else(|| iso(&tidy(text)?, zone))
        .or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
}

fn iso(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(civil).ok(),
        None => pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone).to_timestamp(civil).ok(),
    }
}

/// Rewrites the looser year-first forms as ISO 8601: slashes or dots, no leading zeros, AM and PM,
/// a space before the offset, `UTC` for `Z`.
fn tidy(text: &str) -> Option<String> {
    static LOOSE: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(
            r"(?xi-u) ^(\d{4})[-/.](\d\d?)[-/.](\d\d?)
              (?: [T\x20]+ (\d\d?) (:\d\d (?::\d\d (?:[.,]\d+)?)?) \x20* ([AP]M)? )?
              \x20* ([+-]\d\d (?::?\d\d)?)? \x20* (Z|UTC|GMT)? $",
        )
        .expect("the pattern is valid")
    });
    let found = LOOSE.captures(text)?;
    let part = |index: usize| found.get(index).map(|part| part.as_str());
    let hour: u8 = part(4).unwrap_or("0").parse().ok()?;
    let hour = match part(6) {
        Some(_) if hour > 12 => return None,
        Some(half) => hour % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
        None => hour,
    };
    let offset = part(7).or(part(8).map(|_| "Z")).unwrap_or("");
    Some(format!("{}-{:0>2}-{:0>2}T{hour:02}{}{offset}", &found[1], &found[2], &found[3], part(5).unwrap_or(":00")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looser_year_first_forms_give_the_same_instant() {
        for text in [
            "2026-10-12 3:30",
            "2026.10.12 03:30:00",
            "2026-10-12 03:30:00 UTC",
            "2026-10-11 20:30:00 -0700",
            "2026-10-12 03:30:00.000 +0000 UTC",
            "2026/10/12 3:30 AM",
            "2026-10-12 03:30:00,000",
            "1791775800000000",
        ] {
            assert_eq!(of_text(text, &TimeZone::UTC).unwrap(), Some(1_791_775_800.0), "{text}");
        }
    }

    #[test]
    fn impossible_values_are_named() {
        for text in ["2026-02-30", "NaN", "inf", "12.10.2026", "2026-10-12 13:30 PM"] {
            assert!(of_text(text, &TimeZone::UTC).unwrap_err().to_string().contains(text), "{text}");
        }
    }
}
