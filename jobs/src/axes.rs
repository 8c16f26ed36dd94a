//! The two axes of a chart in inline SVG: time across, and values in round steps.
//!
//! Positions across are percentages, so a chart takes any width and its text keeps its size.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment::ms_between;
use lantern_base::span::Span;
use maud::{Markup, html};

const TOP_PX: f64 = 18.0;
/// The room for the dates.
const BOTTOM_PX: f64 = 26.0;
const LEFT_PERCENT: f64 = 17.0;
const RIGHT_PERCENT: f64 = 92.0;
/// A date takes about this much of a phone's width.
const DATE_PERCENT: f64 = 20.0;

pub struct Axes {
    height_px: f64,
    /// Oldest first.
    times: Vec<Timestamp>,
    step: f64,
    /// The lowest tick, as a whole number of steps from zero.
    lowest: f64,
    steps: u8,
}

impl Axes {
    /// The values are covered closely, so that 73.7 against 76.2 can be seen. Add a 0 to them to start from zero.
    pub fn covering(
        times: impl IntoIterator<Item = Timestamp>,
        values: impl IntoIterator<Item = f64>,
        height_px: f64,
    ) -> Self {
        let mut times: Vec<Timestamp> = times.into_iter().collect();
        times.sort_unstable();
        let range = values.into_iter().filter(|value| value.is_finite()).map(|value| (value, value));
        let (least, most) = range.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let step = round_step((most / 4.0 - least / 4.0).max(most.abs() / 100.0));
        // A value that is on a tick but for rounding needs no further one.
        let bottom = (least / step + 1e-9).floor();
        let top = (most / step - 1e-9).ceil();
        let (bottom, top) = if bottom < top { (bottom, top) } else { (bottom - 1.0, bottom + 1.0) };
        Self { height_px, times, step, lowest: bottom, steps: (top - bottom) as u8 }
    }

    pub fn x_percent(&self, at: Timestamp) -> f64 {
        let share = match self.times[..] {
            [first, .., last] if ms_between(first, last) > 0 => {
                ms_between(first, at) as f64 / ms_between(first, last) as f64
            }
            _ => 0.5,
        };
        LEFT_PERCENT + (RIGHT_PERCENT - LEFT_PERCENT) * share
    }

    /// As an attribute's value.
    pub fn x(&self, at: Timestamp) -> String {
        format!("{:.2}%", self.x_percent(at))
    }

    /// In pixels, as an attribute's value.
    pub fn y(&self, value: f64) -> String {
        let share = (value / self.step - self.lowest) / f64::from(self.steps);
        let floor_px = self.height_px - BOTTOM_PX;
        format!("{:.1}", floor_px - share * (floor_px - TOP_PX))
    }

    /// A line across at each tick. The caller gives them their colour.
    pub fn grid(&self) -> Markup {
        html! { @for tick in self.ticks() { line.grid x1="0" x2="100%" y1=(self.y(tick)) y2=(self.y(tick)) {} } }
    }

    /// Each tick's value with `unit` after it, and the dates of as many points as have room.
    pub fn labels(&self, unit: &str, zone: &TimeZone) -> Markup {
        html! {
            @for tick in self.ticks() { text x="0" y=(self.y(tick)) dy="-4" { (self.name(tick)) (unit) } }
            @for (at, date) in self.dates(zone) { text x=(self.x(at)) y=(self.height_px - 6.0) text-anchor="middle" { (date) } }
        }
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps).map(|steps| (self.lowest + f64::from(steps)) * self.step)
    }

    fn name(&self, tick: f64) -> String {
        let decimals = (1.0 - self.step.log10().floor()).clamp(1.0, 14.0) as usize;
        format!("{tick:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }

    /// Newest first, since the latest point must have its date.
    fn dates(&self, zone: &TimeZone) -> Vec<(Timestamp, String)> {
        let form = match self.times[..] {
            [first, .., last] if zone.to_datetime(first).date() == zone.to_datetime(last).date() => "%H:%M",
            [first, .., last] if ms_between(first, last) > Span::days(365).ms() => "%b %Y",
            _ => "%b %-d",
        };
        let dated = |at: &Timestamp| (*at, zone.to_datetime(*at).strftime(form).to_string());
        let mut dates: Vec<_> = self.times.iter().rev().map(dated).collect();
        dates.dedup_by(|(at, date), (kept_at, kept_date)| {
            date == kept_date || self.x_percent(*kept_at) - self.x_percent(*at) < DATE_PERCENT
        });
        dates
    }
}

/// The least of 1, 2, 2.5 and 5, times a power of ten, that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    if rough < 1e-12 {
        return 1.0;
    }
    let power = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 2.5, 5.0].map(|factor| factor * power).into_iter().find(|step| *step >= rough).unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hours: i64) -> Timestamp {
        lantern_base::moment::from_ms(Span::hours(hours).ms())
    }

    #[test]
    fn dates_are_as_fine_as_the_span_needs_and_never_crowd() {
        for (hours, expected) in [
            (&[9][..], &["Jan 1"][..]),
            (&[9, 15], &["15:00", "09:00"]),
            (&[0, 24, 2376, 2400], &["Apr 11", "Jan 2"]),
            (&[0, 20_000], &["Apr 1972", "Jan 1970"]),
        ] {
            let dates = Axes::covering(hours.iter().copied().map(hour), [], 150.0).dates(&TimeZone::UTC);
            assert_eq!(dates.iter().map(|(_, date)| date).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        for (values, expected) in [
            (&[73.7, 76.2][..], "73 74 75 76 77"),
            (&[0.0, 0.1 + 0.2], "0 0.1 0.2 0.3"),
            (&[-3.0, 6.0, f64::NAN], "-5 -2.5 0 2.5 5 7.5"),
            (&[0.0, 100.0], "0 25 50 75 100"),
            (&[50.0], "49.5 50 50.5"),
            (&[0.0], "-1 0 1"),
            (&[], "-1 0 1"),
        ] {
            let axes = Axes::covering([], values.iter().copied(), 150.0);
            assert_eq!(axes.ticks().map(|tick| axes.name(tick)).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
