//! The hours of the day in which a job may start.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const DAY_MINUTES: i64 = 24 * 60;

/// From its opening minute up to, not including, its closing one. It may cross midnight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    opens: i64,
    closes: i64,
}

impl Window {
    /// `now` if it is open, else when it next opens.
    pub fn open_from(self, now: Timestamp, zone: &TimeZone) -> Timestamp {
        let mut time = now;
        loop {
            let clock = zone.to_datetime(time);
            let minute = i64::from(clock.hour()) * 60 + i64::from(clock.minute());
            if (minute - self.opens).rem_euclid(DAY_MINUTES) < (self.closes - self.opens).rem_euclid(DAY_MINUTES) {
                return time;
            }
            let minute_start = time.as_millisecond().div_euclid(60_000) * 60_000;
            let opening =
                lantern_base::moment::from_ms(minute_start + (self.opens - minute).rem_euclid(DAY_MINUTES) * 60_000);
            // A clock change on the way may itself land inside the window, or move the opening.
            let change = zone.following(time).next().map(|change| change.timestamp());
            match change.filter(|change| *change <= opening) {
                Some(change) => time = change,
                None => return opening,
            }
        }
    }
}

impl FromStr for Window {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let minute = |time: &str| {
            let (hour, minute) = time.trim().split_once(':')?;
            let hour = i64::from(hour.parse::<u8>().ok()?);
            let minute = i64::from(minute.parse::<u8>().ok()?);
            (minute < 60 && hour * 60 + minute <= DAY_MINUTES).then_some((hour * 60 + minute) % DAY_MINUTES)
        };
        let ends = text.split_once(['-', '–']).and_then(|(opens, closes)| minute(opens).zip(minute(closes)));
        let (opens, closes) = ends.with_context(|| format!("{text:?} is not a window; write it like 23:00-06:00"))?;
        ensure!(opens != closes, "the window {text:?} opens as it closes; leave `window` out to allow any time");
        Ok(Self { opens, closes })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}-{:02}:{:02}", self.opens / 60, self.opens % 60, self.closes / 60, self.closes % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_by_the_local_clock() {
        let zone = lantern_base::moment::zone("America/New_York").unwrap();
        for (window, now, opens) in [
            ("23:00-06:00", "2026-06-02T04:30:10Z", "2026-06-02T04:30:10Z"),
            ("23:00-06:00", "2026-06-02T10:00:00Z", "2026-06-03T03:00:00Z"),
            ("02:30-04:00", "2026-03-08T01:00:30Z", "2026-03-08T07:00:00Z"),
            ("09:00-24:00", "2026-11-01T04:00:00Z", "2026-11-01T14:00:00Z"),
        ] {
            let found = window.parse::<Window>().unwrap().open_from(now.parse().unwrap(), &zone);
            assert_eq!(found.to_string(), opens, "{window} at {now}");
        }
    }
}
