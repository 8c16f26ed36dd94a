//! The due times of `cron` and `every`, across clock changes.

use std::collections::HashMap;

use anyhow::{anyhow, bail, ensure};
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment::{self, from_ms, ms_between, plus_ms};
use lantern_base::span::Span;

const SHORTEST_EVERY: Span = Span::millis(100);

#[derive(Debug, Clone)]
pub enum Calendar {
    Cron { text: String, cron: Box<croner::Cron>, zone: TimeZone },
    Every(Span),
}

impl Calendar {
    pub fn cron(text: &str, zone: &TimeZone) -> anyhow::Result<Self> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let expanded = match text.to_lowercase().as_str() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ => &text,
        };
        let fields: Vec<&str> = expanded.split(' ').collect();
        let ([minute, hour, day, _, weekday] | [_, minute, hour, day, _, weekday]) = fields[..] else {
            bail!(
                "{text:?} is not a cron expression: write five fields (minute hour day month weekday), six with seconds first, or @daily and its kin"
            );
        };
        // Debian's cron decides both rules by whether a field starts with a star.
        let starred = |field: &str| field.starts_with(['*', '?']);
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .dom_and_dow(starred(day) || starred(weekday))
            .fixed_time_rule(if starred(minute) || starred(hour) {
                FixedTimeRule::SingleValue
            } else {
                FixedTimeRule::All
            });
        let cron =
            parser.build().parse(expanded).map_err(|cause| anyhow!("{text:?} is not a cron expression: {cause}"))?;
        let calendar = Self::Cron { text: text.clone(), cron: Box::new(cron), zone: zone.clone() };
        ensure!(calendar.next_after(moment::now()).is_some(), "{text:?} never fires; check the day against the month");
        Ok(calendar)
    }

    pub fn every(span: Span) -> anyhow::Result<Self> {
        ensure!(span.ms() >= SHORTEST_EVERY.ms(), "`every` must be at least {SHORTEST_EVERY}");
        Ok(Self::Every(span))
    }

    /// The first due time strictly after `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let next = match self {
            Self::Every(span) => from_ms((time.as_millisecond().div_euclid(span.ms()) + 1) * span.ms()),
            Self::Cron { cron, zone, .. } => {
                let second = from_ms(time.as_millisecond().div_euclid(1000) * 1000);
                cron.find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false).ok()?.timestamp()
            }
        };
        (time < next && next < Timestamp::MAX).then_some(next)
    }

    pub fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(time), |due| self.next_after(*due))
    }

    pub fn is_due(&self, time: Timestamp) -> bool {
        self.next_after(plus_ms(time, -1)) == Some(time)
    }

    /// The last `limit` due times after `from` and up to `to`, without walking through the earlier ones.
    pub fn last_between(&self, from: Timestamp, to: Timestamp, limit: usize) -> Vec<Timestamp> {
        let mut reach_ms = 1000 * limit as i64;
        loop {
            let start = plus_ms(to, -reach_ms).max(from);
            let mut found: Vec<_> = self.after(start).take_while(|due| *due <= to).collect();
            if found.len() >= limit || start == from {
                return found.split_off(found.len().saturating_sub(limit));
            }
            reach_ms *= 4;
        }
    }

    /// How many due times lie after `from` and up to `to`. Decades are counted a day at a time.
    pub fn count_between(&self, from: Timestamp, to: Timestamp) -> u64 {
        let zone = match self {
            Self::Cron { zone, .. } => zone,
            Self::Every(span) => {
                let multiples = |time: Timestamp| time.as_millisecond().div_euclid(span.ms());
                return (multiples(to) - multiples(from)).max(0).unsigned_abs();
            }
        };
        // Whole days that start alike and are as long hold as many due times.
        let mut whole_days: HashMap<(i64, i64), u64> = HashMap::new();
        let mut count = 0;
        let mut cursor = from;
        while let Some(first) = self.next_after(cursor).filter(|first| *first <= to) {
            let day = first.to_zoned_datetime(zone.clone());
            let start = day.start_of_day().map_or(first, |start| start.timestamp());
            let end = day.end_of_day().map_or(to, |end| from_ms(end.timestamp().as_millisecond())).max(first);
            let walk = || self.after(cursor).take_while(|due| *due <= end.min(to)).count() as u64;
            count += match cursor < start && end <= to {
                true => *whole_days.entry((ms_between(start, first), ms_between(start, end))).or_insert_with(walk),
                false => walk(),
            };
            cursor = end;
        }
        count
    }
}

impl std::fmt::Display for Calendar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cron { text, zone, .. } => write!(f, "{text} ({})", zone.iana_name().unwrap_or("local time")),
            Self::Every(span) => write!(f, "every {span}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_york(text: &str) -> Calendar {
        Calendar::cron(text, &moment::zone("America/New_York").unwrap()).unwrap()
    }

    fn times(text: &str, from: &str, count: usize) -> Vec<String> {
        new_york(text).after(from.parse().unwrap()).take(count).map(|due| due.to_string()).collect()
    }

    #[test]
    fn a_stepped_range_of_hours_is_a_fixed_time() {
        let due = times("30 0-4/2 * * *", "2026-03-08T06:00:00Z", 2);
        assert_eq!(due, ["2026-03-08T07:00:00Z", "2026-03-08T08:30:00Z"]);
    }

    #[test]
    fn a_starred_day_must_match_along_with_the_weekday() {
        assert_eq!(times("0 12 */2 * MON", "2026-06-02T00:00:00Z", 1), ["2026-06-15T16:00:00Z"]);
    }

    #[test]
    fn last_days_and_nth_weekdays_are_understood() {
        assert_eq!(times("0 0 L * *", "2028-02-01T12:00:00Z", 1), ["2028-02-29T05:00:00Z"]);
        assert_eq!(times("0 0 * * fri#2", "2026-06-01T12:00:00Z", 1), ["2026-06-12T04:00:00Z"]);
        assert_eq!(times("@weekly", "2026-06-01T12:00:00Z", 1), ["2026-06-07T04:00:00Z"]);
    }

    #[test]
    fn a_fraction_of_a_second_does_not_skip_or_shift_a_due_time() {
        assert_eq!(times("* * * * * *", "2026-06-01T12:00:00.999Z", 1), ["2026-06-01T12:00:01Z"]);
    }

    #[test]
    fn counting_by_days_agrees_with_walking() {
        let from = "2026-02-03T10:17:00Z".parse().unwrap();
        let to = "2027-04-01T03:00:00Z".parse().unwrap();
        for calendar in [new_york("*/20 * * * *"), new_york("30 1,2 * * SUN"), Calendar::Every(Span::hours(7))] {
            let walked: Vec<_> = calendar.after(from).take_while(|due| *due <= to).collect();
            assert_eq!(calendar.count_between(from, to), walked.len() as u64, "{calendar}");
            assert_eq!(calendar.last_between(from, to, 50), walked[walked.len() - 50..], "{calendar}");
        }
    }
}
