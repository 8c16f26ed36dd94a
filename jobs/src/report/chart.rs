//! A value and its interval over time, as inline SVG.
//!
//! Positions across are percentages and there is no `viewBox`, so the chart takes any width and its text keeps
//! its size. It needs no style sheet: the axes take the text's colour, and the series may be given one with
//! `.chart .series { color: … }`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use crate::stats::Interval;

const HEIGHT_PX: f64 = 150.0;
const TOP_PX: f64 = 18.0;
const BOTTOM_PX: f64 = 124.0;
const LEFT_PERCENT: f64 = 17.0;
const RIGHT_PERCENT: f64 = 92.0;
/// A date takes about this much of a phone's width.
const DATE_PERCENT: f64 = 20.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    pub at: Timestamp,
    /// `None` is no data: a gap in the line, and not a zero.
    pub value: Option<f64>,
    pub interval: Option<Interval>,
    /// Shown when the pointer rests on it.
    pub note: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Values are fractions, shown as percentages.
    Percent,
    Plain,
}

/// `points` go from oldest to newest. `label` says what they are, to a screen reader.
pub fn svg(label: &str, points: &[Point], unit: Unit, zone: &TimeZone) -> Markup {
    let axis = Axis::covering(points);
    let across = positions(points);
    let percent = |x: f64| format!("{x:.2}%");
    let y = |value: f64| format!("{:.1}", axis.y_px(value));
    let value = |index: usize| points.get(index).and_then(|point| point.value).filter(|value| value.is_finite());
    html! {
        svg.chart width="100%" height=(HEIGHT_PX) role="img" aria-label=(label) font-size="11" fill="currentColor" {
            @for tick in axis.ticks() {
                line x1="0" x2="100%" y1=(y(tick)) y2=(y(tick)) stroke="currentColor" opacity=(if tick == 0.0 { 0.4 } else { 0.13 }) {}
                text x="0" y=(y(tick)) dy="-4" opacity="0.7" { (axis.name(tick, unit)) }
            }
            @for index in dated(&across) {
                text x=(percent(across[index])) y=(HEIGHT_PX - 6.0) text-anchor="middle" opacity="0.7" {
                    (points[index].at.to_zoned_datetime(zone.clone()).strftime("%b %-d"))
                }
            }
            g.series stroke="currentColor" fill="currentColor" stroke-linecap="round" {
                @for (index, point) in points.iter().enumerate() {
                    @let x = percent(across[index]);
                    @if let (Some(from), Some(to)) = (value(index), value(index + 1)) {
                        line x1=(x) y1=(y(from)) x2=(percent(across[index + 1])) y2=(y(to)) stroke-width="1.75" {}
                    }
                    g {
                        title { (point.note) }
                        @if let Some(Interval { low, high }) = point.interval.filter(|i| (i.high - i.low).is_finite()) {
                            line x1=(x) x2=(x) y1=(y(low)) y2=(y(high)) stroke-width="7" stroke-linecap="butt" opacity="0.25" {}
                        }
                        @if let Some(value) = value(index) {
                            circle cx=(x) cy=(y(value)) r=(if index + 1 == points.len() { 4.0 } else { 2.5 }) {}
                        }
                    }
                }
            }
        }
    }
}

fn positions(points: &[Point]) -> Vec<f64> {
    let times = || points.iter().map(|point| point.at.as_millisecond());
    let (first, last) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
    let share = |ms: i64| if last == first { 0.5 } else { (ms - first) as f64 / (last - first) as f64 };
    times().map(|ms| LEFT_PERCENT + (RIGHT_PERCENT - LEFT_PERCENT) * share(ms)).collect()
}

/// The points that have room for their date, starting from the newest.
fn dated(across: &[f64]) -> Vec<usize> {
    let mut dated: Vec<usize> = (0..across.len()).rev().collect();
    dated.dedup_by(|earlier, kept| across[*kept] - across[*earlier] < DATE_PERCENT);
    dated
}

/// Round steps that cover zero, every value and every interval.
struct Axis {
    step: f64,
    lowest_step: i32,
    highest_step: i32,
}

impl Axis {
    fn covering(points: &[Point]) -> Self {
        let values = points.iter().flat_map(|p| [p.value, p.interval.map(|i| i.low), p.interval.map(|i| i.high)]);
        let finite = values.flatten().filter(|value| value.is_finite());
        let (least, most) = finite.fold((0f64, 0f64), |(least, most), value| (least.min(value), most.max(value)));
        let most = if most - least > 1e-12 { most } else { 1.0 };
        let rough = most / 4.0 - least / 4.0;
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 2.5, 5.0].map(|factor| factor * power).into_iter().find(|step| *step >= rough);
        let step = step.unwrap_or(10.0 * power);
        Self {
            step,
            lowest_step: (least / step + 1e-9).floor() as i32,
            highest_step: (most / step - 1e-9).ceil() as i32,
        }
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.lowest_step..=self.highest_step).map(|steps| f64::from(steps) * self.step)
    }

    fn y_px(&self, value: f64) -> f64 {
        let share = (value / self.step - f64::from(self.lowest_step)) / f64::from(self.highest_step - self.lowest_step);
        BOTTOM_PX - share * (BOTTOM_PX - TOP_PX)
    }

    fn name(&self, tick: f64, unit: Unit) -> String {
        let (scale, sign) = if unit == Unit::Percent { (100.0, "%") } else { (1.0, "") };
        let decimals = (2.0 - (self.step * scale).log10().floor()).clamp(1.0, 14.0) as usize;
        format!("{}{sign}", format!("{:.decimals$}", tick * scale).trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(values: &[Option<f64>], unit: Unit) -> String {
        let point = |(week, value): (i64, &Option<f64>)| Point {
            at: crate::moment::from_ms(week * 604_800_000),
            value: *value,
            interval: None,
            note: "<b>".into(),
        };
        svg("\"><x", &(0..).zip(values).map(point).collect::<Vec<_>>(), unit, &TimeZone::UTC).0
    }

    #[test]
    fn no_data_is_a_gap_in_the_line() {
        let chart = drawn(&[Some(0.1), Some(0.0), None, Some(0.3)], Unit::Percent);
        assert_eq!((chart.matches("<circle").count(), chart.matches("\"1.75\"").count()), (3, 1));
        assert!(chart.contains(">30%<") && !chart.contains("<b>") && !chart.contains("<x"), "{chart}");
    }

    #[test]
    fn any_values_give_a_finite_chart() {
        for values in [&[][..], &[None], &[Some(0.0)], &[Some(f64::NAN), Some(-3.0)], &[Some(1e-7)], &[Some(1e300)]] {
            let chart = drawn(values, Unit::Plain);
            assert!(chart.contains(">0<") && !chart.contains("NaN") && !chart.contains("inf"), "{chart}");
        }
    }
}
