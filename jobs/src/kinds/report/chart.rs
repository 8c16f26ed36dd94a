//! A rate and its interval over time, as inline SVG.
//!
//! It needs no style sheet: the axes take the text's colour, and the series may be given one with
//! `.chart .series { color: … }`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use crate::axes::Axes;
use crate::stats::Interval;

const HEIGHT_PX: f64 = 150.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    pub at: Timestamp,
    /// A fraction. `None` is no data: a gap in the line, and not a zero.
    pub value: Option<f64>,
    pub interval: Option<Interval>,
    /// Shown when the pointer rests on it.
    pub note: String,
}

/// `points` go from oldest to newest. `label` says what they are, to a screen reader.
pub fn svg(label: &str, points: &[Point], zone: &TimeZone) -> Markup {
    let fractions = points.iter().flat_map(|p| [p.value, p.interval.map(|i| i.high)]).flatten();
    let most = fractions.filter(|fraction| *fraction > 0.0).reduce(f64::max).unwrap_or(1.0);
    let axes = Axes::covering(points.iter().map(|point| point.at), [0.0, 100.0 * most], HEIGHT_PX);
    let y = |fraction: f64| axes.y(100.0 * fraction);
    let value = |index: usize| points.get(index).and_then(|point| point.value).filter(|value| value.is_finite());
    html! {
        svg.chart width="100%" height=(HEIGHT_PX) role="img" aria-label=(label) font-size="11" fill="currentColor" {
            g stroke="currentColor" stroke-opacity="0.13" {
                (axes.grid())
                line x1="0" x2="100%" y1=(y(0.0)) y2=(y(0.0)) stroke-opacity="0.3" {}
            }
            g opacity="0.7" { (axes.labels("%", zone)) }
            g.series stroke="currentColor" fill="currentColor" stroke-linecap="round" {
                @for (index, point) in points.iter().enumerate() {
                    @let x = axes.x(point.at);
                    @if let (Some(from), Some(to)) = (value(index), value(index + 1)) {
                        line x1=(x) y1=(y(from)) x2=(axes.x(points[index + 1].at)) y2=(y(to)) stroke-width="1.75" {}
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

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(values: &[Option<f64>]) -> String {
        let point = |(week, value): (i64, &Option<f64>)| Point {
            at: lantern_base::moment::from_ms(week * 604_800_000),
            value: *value,
            interval: None,
            note: "<b>".into(),
        };
        svg("\"><x", &(0..).zip(values).map(point).collect::<Vec<_>>(), &TimeZone::UTC).0
    }

    #[test]
    fn no_data_is_a_gap_in_the_line() {
        let chart = drawn(&[Some(0.1), Some(0.0), None, Some(0.3)]);
        assert_eq!((chart.matches("<circle").count(), chart.matches("\"1.75\"").count()), (3, 1));
        assert!(chart.contains(">30%<") && !chart.contains("<b>") && !chart.contains("<x"), "{chart}");
    }

    #[test]
    fn any_values_give_a_finite_chart() {
        for values in [&[][..], &[None], &[Some(0.0)], &[Some(f64::NAN), Some(1.0)], &[Some(1e-7)]] {
            let chart = drawn(values);
            assert!(chart.contains(">0%<") && !chart.contains("NaN") && !chart.contains("inf"), "{chart}");
        }
    }
}
