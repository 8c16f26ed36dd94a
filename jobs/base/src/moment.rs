//! Points in time: the clock, time zones, and times as the operator writes and reads them.

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// The wall clock, to the millisecond, which is what lantern stores.
pub fn now() -> Timestamp {
    from_ms(Timestamp::now().as_millisecond())
}

/// Saturates at the ends of the range of a timestamp.
pub fn from_ms(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or(if ms < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub fn plus_ms(time: Timestamp, ms: i64) -> Timestamp {
    from_ms(time.as_millisecond().saturating_add(ms))
}

/// Milliseconds from `earlier` to `later`; negative if they are the other way round.
pub fn ms_between(earlier: Timestamp, later: Timestamp) -> i64 {
    later.as_millisecond() - earlier.as_millisecond()
}

/// Looks an IANA name up in the machine's zone data.
pub fn zone(name: &str) -> anyhow::Result<TimeZone> {
    TimeZone::get(name.trim()).map_err(|_| {
        let known: Vec<String> = jiff::tz::db().available().map(|known| known.to_string()).collect();
        match crate::text::nearest(name, known.iter().map(String::as_str).filter(|known| known.contains('/'))) {
            Some(near) => anyhow!("unknown time zone {name:?}; use an IANA name, such as {near}"),
            None => anyhow!("unknown time zone {name:?}: this machine has no zone data, so install tzdata"),
        }
    })
}

/// RFC 3339, or a date and time without an offset, which is read in `zone`.
pub fn parse(text: &str, zone: &TimeZone) -> anyhow::Result<Timestamp> {
    let time = crate::instant::parse_text(text, zone)
        .with_context(|| format!("{text:?} is not a time. Write it like 2026-10-12 03:30 or 2026-10-12T03:30:00Z"))?;
    Ok(from_ms(time.as_millisecond()))
}

/// A time for people to read, to the second, with its zone.
pub fn local(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}
