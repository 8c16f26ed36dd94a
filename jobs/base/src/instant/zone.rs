//! From a date and time on some clock to the time since the epoch.

use jiff::civil::{self, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{Doubt, Reading};

const EPOCH: DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);

/// The names that mean one offset, in minutes, wherever the store is. CST, IST, BST and AST do not.
const OFFSETS: [(&[&str], i32); 20] = [
    (&["Z", "UT", "UTC", "GMT", "WET"], 0),
    (&["WEST", "CET", "WAT"], 60),
    (&["CEST", "EET", "SAST", "CAT"], 120),
    (&["EEST", "MSK", "EAT"], 180),
    (&["PKT"], 300),
    (&["WIB"], 420),
    (&["HKT", "SGT", "AWST"], 480),
    (&["JST", "KST"], 540),
    (&["ACST"], 570),
    (&["AEST"], 600),
    (&["ACDT"], 630),
    (&["AEDT"], 660),
    (&["NZST"], 720),
    (&["NZDT"], 780),
    (&["EDT"], -240),
    (&["EST", "CDT"], -300),
    (&["MDT"], -360),
    (&["MST", "PDT"], -420),
    (&["PST", "AKDT"], -480),
    (&["HST"], -600),
];

pub fn at_offset(civil: DateTime, offset: Offset) -> SignedDuration {
    civil.duration_since(EPOCH) - SignedDuration::from_secs(offset.seconds().into())
}

/// A time that the clocks showed twice is the first of the two.
pub fn in_zone(civil: DateTime, zone: &TimeZone) -> SignedDuration {
    at_offset(civil, offsets(civil, zone)[0])
}

/// `name` is an IANA name or an abbreviation, which first means what it does in the store's own zone.
pub fn in_named(civil: DateTime, name: &str, own: &TimeZone) -> Reading {
    if name.contains('/') {
        return TimeZone::get(name).map(|zone| in_zone(civil, &zone)).map_err(|_| Doubt::ZoneName);
    }
    let is_called_so = |since_epoch: &SignedDuration| {
        let time = Timestamp::from_duration(*since_epoch);
        time.is_ok_and(|time| own.to_offset_info(time).abbreviation().eq_ignore_ascii_case(name))
    };
    if let Some(reading) = offsets(civil, own).map(|offset| at_offset(civil, offset)).into_iter().find(is_called_so) {
        return Ok(reading);
    }
    let known = OFFSETS.iter().find(|(names, _)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    let offset = known.and_then(|(_, minutes)| Offset::from_seconds(minutes * 60).ok());
    offset.map(|offset| at_offset(civil, offset)).ok_or(Doubt::ZoneName)
}

/// Before and after the change of the clocks that the time falls in, if it falls in one.
fn offsets(civil: DateTime, zone: &TimeZone) -> [Offset; 2] {
    match zone.to_ambiguous_timestamp(civil).offset() {
        AmbiguousOffset::Unambiguous { offset } => [offset, offset],
        AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after } => [before, after],
    }
}
