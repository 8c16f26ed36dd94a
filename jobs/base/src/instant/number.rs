//! Times that are stored as numbers, which only their size tells apart.

use std::ops::{Range, RangeInclusive};

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::{Doubt, seconds, zone};

const DAY_SECONDS: f64 = 86_400.0;
/// From 1973 to 5138, and as far back. Each unit's range then ends where the next one's starts.
const EPOCH_SECONDS: Range<f64> = 1e8..1e11;
const UNITS_PER_SECOND: [f64; 4] = [1.0, 1e3, 1e6, 1e9];
/// The last days of 9999, in any zone.
const NEVER_SECONDS: Range<f64> = 253_402_128_000.0..253_402_387_200.0;
/// Our century in Chrome's microseconds, Windows' FILETIME and .NET's ticks, all of which could be Unix times too.
const OTHER_EPOCHS: [Range<f64>; 3] = [1.25e16..1.58e16, 1.25e17..1.58e17, 6.3e17..6.63e17];
const JULIAN_DAY_OF_EPOCH: f64 = 2_440_587.5;
/// 1900 to 2200, the first day of the year 1, and the last of 9999. Any other number of seven digits is likelier an id.
const JULIAN_DAYS: [RangeInclusive<f64>; 3] =
    [2_415_020.5..=2_524_958.5, 1_721_425.5..=1_721_426.5, 5_373_483.5..=5_373_484.5];
/// The years that a date in digits alone can have.
const YEARS: RangeInclusive<i64> = 1900..=2200;
/// Of `20261012`, and of that with the minute, the second and the millisecond.
const DATE_DIGITS: [u32; 4] = [8, 12, 14, 17];

/// `None` if the text is no number.
pub fn of_text(text: &str, zone: &TimeZone) -> Option<Result<f64, Doubt>> {
    // As .NET writes it in JSON. An offset after the milliseconds does not move them.
    if let Some(inner) = text.strip_prefix("/Date(").and_then(|rest| rest.strip_suffix(")/")) {
        let ms = inner.rfind(['+', '-']).filter(|at| *at > 0).map_or(inner, |at| &inner[..at]);
        return ms.parse().ok().map(|ms: i64| Ok(ms as f64 / 1e3));
    }
    // As `->` takes it from JSON.
    let text = text.trim_matches('"');
    // The date 00010101 would lose its zeros.
    if text.starts_with("00010101") {
        return None;
    }
    match text.parse() {
        Ok(integer) => Some(of_integer(integer, zone)),
        Err(_) => text.parse().ok().map(|real| of_real(real, zone)),
    }
}

pub fn of_integer(number: i64, zone: &TimeZone) -> Result<f64, Doubt> {
    of_digits(number, zone).unwrap_or_else(|| of_count(number as f64))
}

pub fn of_real(number: f64, zone: &TimeZone) -> Result<f64, Doubt> {
    let whole = number as i64;
    match of_digits(whole, zone) {
        None => of_count(number),
        Some(date) if number.fract() == 0.0 && digit_count(whole) < 17 => date,
        Some(date) if digit_count(whole) == 14 => Ok(date? + (number.fract() * 1e3).round() / 1e3),
        Some(_) => Err(Doubt::Scale),
    }
}

fn digit_count(number: i64) -> u32 {
    number.checked_ilog10().map_or(0, |log| log + 1)
}

/// `None` if it does not start as a date does. As an epoch time, one that does would be before 1977 or after 2570.
fn of_digits(number: i64, zone: &TimeZone) -> Option<Result<f64, Doubt>> {
    let count = digit_count(number);
    if !DATE_DIGITS.contains(&count) {
        return None;
    }
    let date = number / 10_i64.pow(count - 8);
    if !YEARS.contains(&(date / 10_000)) && date != 9999_1231 {
        return None;
    }
    let digits = format!("{number:0<17}");
    let civil: Result<DateTime, _> = format!("{}T{}.{}", &digits[..8], &digits[8..14], &digits[14..]).parse();
    Some(civil.map(|civil| seconds(zone::in_zone(civil, zone))).map_err(|_| Doubt::Unknown))
}

fn of_count(number: f64) -> Result<f64, Doubt> {
    if number == 0.0 {
        return Ok(0.0);
    }
    if JULIAN_DAYS.iter().any(|days| days.contains(&number)) {
        // A double holds a Julian day to some 40 microseconds, so SQLite too rounds to the millisecond.
        return Ok(((number - JULIAN_DAY_OF_EPOCH) * DAY_SECONDS * 1e3).round() / 1e3);
    }
    if number.abs() < EPOCH_SECONDS.start || OTHER_EPOCHS.iter().any(|counts| counts.contains(&number)) {
        return Err(Doubt::Scale);
    }
    let in_each_unit = UNITS_PER_SECOND.map(|per_second| number / per_second);
    let fits = |seconds: &f64| NEVER_SECONDS.contains(seconds) || EPOCH_SECONDS.contains(&seconds.abs());
    in_each_unit.into_iter().find(fits).ok_or(Doubt::Unknown)
}
