//! Lengths of time as people write them: `500ms`, `1h30m`, `15 minutes`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const DAY_MS: i64 = 86_400_000;
/// Keeps every sum of a time and a span inside the range of a timestamp.
const LONGEST_DAYS: i64 = 365_000;

/// A length of time. Days are kept apart from the rest, because a period counts calendar days.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Span {
    days: i64,
    rest_ms: i64,
}

impl Span {
    pub const fn millis(ms: i64) -> Self {
        Self { days: 0, rest_ms: ms }
    }

    pub const fn seconds(seconds: i64) -> Self {
        Self::millis(seconds * 1000)
    }

    pub const fn hours(hours: i64) -> Self {
        Self::seconds(hours * 3600)
    }

    pub const fn days(days: i64) -> Self {
        Self { days, rest_ms: 0 }
    }

    /// A measured length, rounded to the two units that a reader cares about.
    pub fn roughly(ms: i64) -> Self {
        let ms = ms.max(0);
        match ms {
            ..1_000 => Self::millis(ms),
            1_000..3_600_000 => Self::seconds((ms + 500) / 1000),
            3_600_000..172_800_000 => Self::seconds(ms / 60_000 * 60),
            _ => Self { days: ms / DAY_MS, rest_ms: ms % DAY_MS / 3_600_000 * 3_600_000 },
        }
    }

    /// The length in milliseconds, with days of 24 hours.
    pub const fn ms(self) -> i64 {
        self.days * DAY_MS + self.rest_ms
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.ms().max(0).unsigned_abs())
    }

    /// The calendar days, and the milliseconds beyond them.
    pub fn calendar(self) -> (i64, i64) {
        (self.days, self.rest_ms)
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let lower = text.to_lowercase();
        let mut rest = lower.trim();
        ensure!(!rest.is_empty(), "it is empty");
        let mut span = Self::default();
        while !rest.is_empty() {
            let digits = rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len());
            let number: f64 = rest[..digits].parse().ok().context("each part must start with a number")?;
            rest = rest[digits..].trim_start();
            let (unit, tail) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
            let unit_ms = match unit {
                "ms" | "msec" | "millisecond" | "milliseconds" => 1,
                "s" | "sec" | "secs" | "second" | "seconds" => 1000,
                "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
                "d" | "day" | "days" => DAY_MS,
                "w" | "wk" | "week" | "weeks" => 7 * DAY_MS,
                "" => bail!("the number has no unit"),
                other => bail!("`{other}` is not a unit"),
            };
            let ms = (number * unit_ms as f64).round();
            ensure!(ms + span.ms() as f64 <= (LONGEST_DAYS * DAY_MS) as f64, "it is over 1,000 years");
            let days = if unit_ms >= DAY_MS { ms as i64 / DAY_MS } else { 0 };
            span.days += days;
            span.rest_ms += ms as i64 - days * DAY_MS;
            rest = tail.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        }
        Ok(span)
    }
}

impl FromStr for Span {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Self::parse(text).map_err(|cause| {
            anyhow::anyhow!("{text:?} is not a duration: {cause}. Write it like 500ms, 90s, 15m, 1h30m or 7d")
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ms() == 0 {
            return f.write_str("0s");
        }
        let ms = self.rest_ms;
        [(self.days, "d"), (ms / 3_600_000, "h"), (ms / 60_000 % 60, "m"), (ms / 1000 % 60, "s"), (ms % 1000, "ms")]
            .into_iter()
            .filter(|(count, _)| *count != 0)
            .try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::config::Scalar::deserialize(deserializer)?.0.parse().map_err(serde::de::Error::custom)
    }
}

impl schemars::JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "examples": ["90s", "15m", "1h30m", "7d"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, ms) in [
            ("500ms", 500),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("15 minutes", 900_000),
            (" 1 Hour, 30 min ", 5_400_000),
            ("1.5d", 129_600_000),
            ("2w", 14 * DAY_MS),
        ] {
            assert_eq!(text.parse::<Span>().unwrap().ms(), ms, "{text}");
        }
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for text in ["", "15", "-5m", "m", "1 month", "1..2s", "99999999999999999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn hours_never_become_calendar_days() {
        assert_eq!("48h".parse::<Span>().unwrap().calendar(), (0, 2 * DAY_MS));
        assert_eq!("2d".parse::<Span>().unwrap().calendar(), (2, 0));
    }

    proptest::proptest! {
        #[test]
        fn what_it_prints_reads_back(days in 0i64..9999, rest_ms in 0i64..999_999_999) {
            let span = Span { days, rest_ms };
            assert_eq!(span.to_string().parse::<Span>().unwrap(), span);
        }
    }
}
