//! A series of scores over time as inline SVG: a line, its interval as a band, and the baseline.

use jiff::tz::TimeZone;
use lantern_jobs::axes::Axes;
use lantern_jobs::headline::{Plotted, Scale};
use maud::{Markup, html};

use crate::api::PlottedScore;

const HEIGHT_PX: f64 = 210.0;
/// Half the width of the band of a result that has no neighbour to join.
const LONE_PERCENT: f64 = 5.0;

/// `scores` share a scale.
pub fn svg(label: &str, scores: &[&PlottedScore], zone: &TimeZone) -> Markup {
    let mut dated = scores.to_vec();
    dated.sort_by_key(|score| score.at);
    let figures = scores.iter().map(|score| score.plotted);
    let values =
        figures.flat_map(|plotted| [Some(plotted.value), plotted.low, plotted.high, plotted.baseline]).flatten();
    let axes = Axes::covering(dated.iter().map(|score| score.at), values, HEIGHT_PX);
    let stretches = |has: fn(&Plotted) -> bool| {
        let alike = dated.chunk_by(move |a, b| has(&a.plotted) == has(&b.plotted));
        alike.filter(move |stretch| has(&stretch[0].plotted))
    };
    let unit = if scores.iter().any(|score| score.plotted.scale == Scale::Percent) { "%" } else { "" };
    html! {
        svg.plot width="100%" height=(HEIGHT_PX) role="img" aria-label=(label) {
            (axes.grid())
            (axes.labels(unit, zone))
            // A polygon takes no percentages, so these lie in a box that is 100 wide.
            svg viewBox={ "0 0 100 " (HEIGHT_PX) } preserveAspectRatio="none" width="100%" height=(HEIGHT_PX) {
                @for stretch in stretches(|score| score.low.is_some() && score.high.is_some()) {
                    @let back = trace(&axes, stretch, |score| score.low).into_iter().rev();
                    polygon.band points=(trace(&axes, stretch, |score| score.high).into_iter().chain(back).collect::<Vec<_>>().join(" ")) {}
                }
                @for stretch in stretches(|score| score.baseline.is_some()) {
                    polyline.baseline points=(trace(&axes, stretch, |score| score.baseline).join(" ")) {}
                }
                polyline.line points=(trace(&axes, &dated, |score| Some(score.value)).join(" ")) {}
            }
            @for (index, score) in dated.iter().enumerate() {
                @let radius = if index + 1 == dated.len() { 4.5 } else { 3.0 };
                circle cx=(axes.x(score.at)) cy=(axes.y(score.plotted.value)) r=(radius) { title { (score.id) ": " (score.plotted) } }
            }
        }
    }
}

/// The corners of a line through one figure of each score.
fn trace(axes: &Axes, stretch: &[&PlottedScore], figure: fn(&Plotted) -> Option<f64>) -> Vec<String> {
    let offsets: &[f64] = if stretch.len() == 1 { &[-LONE_PERCENT, LONE_PERCENT] } else { &[0.0] };
    let corner = |score: &PlottedScore, offset: f64| {
        Some(format!("{:.2},{}", axes.x_percent(score.at) + offset, axes.y(figure(&score.plotted)?)))
    };
    stretch.iter().flat_map(|score| offsets.iter().filter_map(|offset| corner(score, *offset))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each point is a day of January, a value, and half the width of its interval.
    fn drawn(points: &[(u8, f64, Option<f64>)]) -> String {
        let score = |&(day, value, margin): &(u8, f64, Option<f64>)| PlottedScore {
            id: "score:1".into(),
            source: crate::api::ScoreSource::Added { by: "operator".into(), why: "simulated".into() },
            withdrawal: None,
            score: Some(value),
            estimate: None,
            at: format!("2026-01-{day:02}T12:00:00Z").parse().unwrap(),
            plotted: Plotted {
                scale: Scale::Score,
                value,
                low: margin.map(|margin| value - margin),
                high: margin.map(|margin| value + margin),
                baseline: None,
            },
        };
        let scores: Vec<PlottedScore> = points.iter().map(score).collect();
        svg("scores", &scores.iter().collect::<Vec<_>>(), &TimeZone::UTC).0
    }

    #[test]
    fn results_are_spaced_by_their_dates() {
        let chart = drawn(&[(26, 62.0, None), (2, 55.0, None), (1, 50.0, None)]);
        let across: Vec<&str> = chart.split("cx=\"").skip(1).filter_map(|rest| rest.split('%').next()).collect();
        assert_eq!(across, ["17.00", "20.00", "92.00"]);
    }

    #[test]
    fn the_band_breaks_where_a_result_has_no_interval() {
        let chart = drawn(&[(1, 50.0, Some(5.0)), (2, 55.0, Some(5.0)), (3, 60.0, None), (4, 62.0, Some(9.0))]);
        assert_eq!((chart.matches("<polygon").count(), chart.matches("<circle").count()), (2, 4));
    }

    #[test]
    fn any_values_give_a_finite_chart() {
        let extremes = [(1, 1e-12, None), (1, 1e300, Some(1e300))];
        for points in [&[][..], &[(1, 0.0, None)], &[(1, -3.0, Some(0.0))], &extremes] {
            let chart = drawn(points);
            assert!(!chart.contains("NaN") && !chart.contains("inf"), "{chart}");
        }
    }
}
