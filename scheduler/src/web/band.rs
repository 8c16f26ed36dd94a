//! A series of scores as inline SVG: a line, its interval as a band, and the baseline.
//!
//! Positions across are percentages, so it takes any width and its text keeps its size. Results are evenly spaced,
//! since a trial and its readout can be a day apart in a year of others.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_proto::v1::Score;
use maud::{Markup, html};

const HEIGHT_PX: f64 = 210.0;
const TOP_PX: f64 = 20.0;
const BOTTOM_PX: f64 = 182.0;
const LEFT_PERCENT: f64 = 14.0;
const RIGHT_PERCENT: f64 = 93.0;
/// Half the width of the band of a result that has no neighbour to join.
const LONE_PERCENT: f64 = 5.0;
const MOST_DATES: usize = 4;

/// `scores` share a scale, and go from oldest to newest.
pub fn svg(label: &str, scores: &[&Score], zone: &TimeZone) -> Markup {
    let axis = Axis::covering(scores.iter().flat_map(|s| [s.value, s.low, s.high, s.baseline]).flatten());
    let x = |index: usize| match scores.len() {
        1 => f64::midpoint(LEFT_PERCENT, RIGHT_PERCENT),
        count => LEFT_PERCENT + (RIGHT_PERCENT - LEFT_PERCENT) * index as f64 / (count - 1) as f64,
    };
    let y = |value: f64| format!("{:.1}", axis.y_px(value));
    let placed: Vec<(f64, &Score)> = scores.iter().enumerate().map(|(index, score)| (x(index), *score)).collect();
    let trace = |stretch: &[(f64, &Score)], value: fn(&Score) -> Option<f64>| -> Vec<String> {
        let widened = |&(x, score)| [(x - LONE_PERCENT, score), (x + LONE_PERCENT, score)];
        let points = if let [lone] = stretch { widened(lone).to_vec() } else { stretch.to_vec() };
        points.iter().filter_map(|(x, score)| Some(format!("{x:.2},{}", y(value(score)?)))).collect()
    };
    let stretches = |has: fn(&Score) -> bool| {
        placed.chunk_by(move |(_, a), (_, b)| has(a) == has(b)).filter(move |stretch| has(stretch[0].1))
    };
    let time = |score: &Score| Some(score.at.parse::<Timestamp>().ok()?.to_zoned_datetime(zone.clone()));
    let day = |score: Option<&&Score>| time(score?).map(|time| time.date());
    let is_one_day = scores.len() > 1 && day(scores.first()) == day(scores.last());
    let unit = if scores.iter().any(|score| score.scale == "percent") { "%" } else { "" };
    html! {
        svg.plot width="100%" height=(HEIGHT_PX) role="img" aria-label=(label) {
            @for tick in axis.ticks() {
                line.grid x1="0" x2="100%" y1=(y(tick)) y2=(y(tick)) {}
                text x="0" y=(y(tick)) dy="-4" { (axis.name(tick)) (unit) }
            }
            svg viewBox={ "0 0 100 " (HEIGHT_PX) } preserveAspectRatio="none" width="100%" height=(HEIGHT_PX) {
                @for stretch in stretches(|score| score.low.is_some() && score.high.is_some()) {
                    @let back = trace(stretch, |score| score.low).into_iter().rev();
                    polygon.band points=(trace(stretch, |score| score.high).into_iter().chain(back).collect::<Vec<_>>().join(" ")) {}
                }
                @for stretch in stretches(|score| score.baseline.is_some()) {
                    polyline.baseline points=(trace(stretch, |score| score.baseline).join(" ")) {}
                }
                polyline.line points=(trace(&placed, |score| score.value).join(" ")) {}
            }
            @for (age, (x, score)) in placed.iter().rev().enumerate() {
                @let across = format!("{x:.2}%");
                @if let Some(value) = score.value {
                    circle cx=(across) cy=(y(value)) r=(if age == 0 { 4.5 } else { 3.0 }) { title { (score.job) ": " (score.text) } }
                }
                @if let (0, Some(at)) = (age % placed.len().div_ceil(MOST_DATES), time(score)) {
                    text x=(across) y=(HEIGHT_PX - 8.0) text-anchor="middle" { (at.strftime(if is_one_day { "%H:%M" } else { "%b %-d" })) }
                }
            }
        }
    }
}

/// Round steps around the values. Unlike a rate's, it need not reach zero: 73.7 against 76.2 should be seen.
struct Axis {
    lowest: f64,
    step: f64,
    steps: u8,
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64>) -> Self {
        let range = values.filter(|value| value.is_finite()).map(|value| (value, value));
        let (least, most) = range.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
        let rough = (most / 4.0 - least / 4.0).max(most.abs() / 100.0).max(1e-9);
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|step| *step >= rough);
        let step = step.unwrap_or(10.0 * power);
        let (bottom, top) = ((least / step).floor(), (most / step).ceil());
        let (bottom, top) = if bottom == top { (bottom - 1.0, top + 1.0) } else { (bottom, top) };
        Self { lowest: bottom * step, step, steps: (top - bottom) as u8 }
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps).map(|steps| self.lowest + f64::from(steps) * self.step)
    }

    fn y_px(&self, value: f64) -> f64 {
        BOTTOM_PX - (value / self.step - self.lowest / self.step) / f64::from(self.steps) * (BOTTOM_PX - TOP_PX)
    }

    fn name(&self, tick: f64) -> String {
        format!("{tick:.*}", (-self.step.log10().floor()).clamp(0.0, 9.0) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(points: &[(f64, Option<f64>)]) -> String {
        let score = |&(value, margin): &(f64, Option<f64>)| Score {
            value: Some(value),
            low: margin.map(|margin| value - margin),
            high: margin.map(|margin| value + margin),
            ..Score::default()
        };
        let scores: Vec<Score> = points.iter().map(score).collect();
        svg("scores", &scores.iter().collect::<Vec<_>>(), &TimeZone::UTC).0
    }

    #[test]
    fn the_band_breaks_where_a_result_has_no_interval() {
        let chart = drawn(&[(50.0, Some(5.0)), (55.0, Some(5.0)), (60.0, None), (62.0, Some(9.0))]);
        assert_eq!((chart.matches("<polygon").count(), chart.matches("<circle").count()), (2, 4));
    }

    #[test]
    fn any_values_give_a_finite_chart() {
        for points in [&[][..], &[(0.0, None)], &[(-3.0, Some(0.0))], &[(1e-12, None), (1e300, Some(1e300))]] {
            let chart = drawn(points);
            assert!(!chart.contains("NaN") && !chart.contains("inf"), "{chart}");
        }
    }
}
