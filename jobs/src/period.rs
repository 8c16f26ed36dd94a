//! The stretch of time that a run looks at: `:since` and `:until` in its SQL.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_base::span::Span;
use serde::{Deserialize, Serialize};

/// From `since` up to, but not including, `until`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Period {
    /// The `length` before `until`. Its days are calendar days in `zone`.
    pub fn ending(until: Timestamp, length: Span, zone: &TimeZone) -> Self {
        let (days, rest_ms) = length.calendar();
        let start =
            jiff::Span::new().try_days(days).and_then(|days| until.to_zoned_datetime(zone.clone()).checked_sub(days));
        let start = start.map_or(Timestamp::MIN, |start| start.timestamp());
        Self { since: moment::plus_ms(start, -rest_ms), until }
    }

    pub fn since_seconds(&self) -> f64 {
        self.since.as_millisecond() as f64 / 1000.0
    }

    pub fn until_seconds(&self) -> f64 {
        self.until.as_millisecond() as f64 / 1000.0
    }

    pub fn contains(&self, epoch_seconds: f64) -> bool {
        self.since_seconds() <= epoch_seconds && epoch_seconds < self.until_seconds()
    }
}
