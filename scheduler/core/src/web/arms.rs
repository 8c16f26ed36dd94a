//! A paired result as inline SVG: for each metric its two arms, and their difference, each with its interval.

use jiff::tz::TimeZone;
use lantern_jobs::axes::Axes;
use lantern_jobs::headline::{Plotted, Scale};
use lantern_jobs::kinds::readout::{Details, MetricFigures};
use lantern_jobs::result::RunResult;
use maud::{Markup, html};

const HEIGHT_PX: f64 = 200.0;

/// Nothing for any other result.
pub fn charts(result: &RunResult) -> Markup {
    let details = result.readout().and_then(|readout| readout.scoring.as_ref()?.details.as_ref());
    let Some(Details::Paired { metrics, numeric, .. }) = details else { return html! {} };
    html! {
        div.panels #arms {
            @for metric in MetricFigures::all(metrics) { (panel(&metric, numeric.iter().any(|name| name == metric.metric))) }
        }
    }
}

fn panel(metric: &MetricFigures<'_>, is_numeric: bool) -> Markup {
    let point = |name: &str, prefix: &str, scale| {
        let figure = |name: &str| metric.get(name).map(|value| if is_numeric { value } else { 100.0 * value });
        Some(Plotted {
            scale: if is_numeric { Scale::Estimate } else { scale },
            value: figure(name)?,
            low: figure(&format!("{prefix}low")),
            high: figure(&format!("{prefix}high")),
            baseline: None,
        })
    };
    let control = point("control", "control_", Scale::Percent);
    let treated = point("treated", "treated_", Scale::Percent);
    let difference = point("estimate", "", Scale::Points);
    html! {
        section.card.panel {
            header { h2 { (metric.metric) } span.quiet { "With 95% intervals" } }
            @if let (Some(control), Some(treated), Some(difference)) = (control, treated, difference) {
                div.inset.arms {
                    (chart(metric.metric, &[("control", control), ("treated", treated)], false))
                    (chart(metric.metric, &[("treated less control", difference)], true))
                }
            } @else {
                p.empty { "No data: no item has a value in both arms." }
            }
        }
    }
}

/// A dot and its whiskers for each point. A difference is drawn against the line of no difference.
fn chart(metric: &str, points: &[(&str, Plotted)], is_difference: bool) -> Markup {
    let ends = points.iter().flat_map(|(_, point)| [Some(point.value), point.low, point.high]).flatten();
    let is_percent = points.iter().any(|(_, point)| point.scale == Scale::Percent);
    let axes = Axes::covering([], ends.chain((is_difference || is_percent).then_some(0.0)), HEIGHT_PX);
    let told: Vec<String> = points.iter().map(|(name, point)| format!("{name} {point}")).collect();
    html! {
        figure {
            svg.plot width="100%" height=(HEIGHT_PX) role="img" aria-label={ (metric) ": " (told.join(", ")) } {
                (axes.grid())
                (axes.labels(if is_percent { "%" } else { "" }, &TimeZone::UTC))
                @if is_difference { line.baseline x1="0" x2="100%" y1=(axes.y(0.0)) y2=(axes.y(0.0)) {} }
                @for (index, (name, point)) in points.iter().enumerate() {
                    @let x = format!("{}%", 16 + 84 * (2 * index + 1) / (2 * points.len()));
                    @if let (Some(low), Some(high)) = (point.low, point.high) {
                        line.line x1=(x) x2=(x) y1=(axes.y(low)) y2=(axes.y(high)) {}
                    }
                    circle cx=(x) cy=(axes.y(point.value)) r="5" { title { (name) ": " (point) } }
                    text x=(x) y=(HEIGHT_PX - 6.0) text-anchor="middle" { (name) }
                }
            }
            figcaption { @for line in &told { div { (line) } } }
        }
    }
}
