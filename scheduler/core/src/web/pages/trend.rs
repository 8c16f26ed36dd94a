//! The part of an audit's page that charts its numbers, each on a scale of its own.

use indexmap::IndexSet;
use lantern_base::moment;
use lantern_base::text::counted;
use lantern_jobs::axes::Axes;
use lantern_jobs::job::Job;
use lantern_jobs::outline::rounded;
use maud::{Markup, html};
use tonic::Status;

use crate::api::TrendPoint;
use crate::web::login::Visit;
use crate::web::widgets::run_path;

const HEIGHT_PX: f64 = 150.0;
const CHARTED_NUMBERS: usize = 24;

/// Nothing for a kind that has no trend.
pub async fn charts(visit: &Visit, job: Option<&Job>) -> Result<Markup, Status> {
    let Some(job) = job.filter(|job| job.kind.has_trend()) else { return Ok(html! {}) };
    let points = visit.api.recent_trend(&job.name).await?;
    let names: IndexSet<&String> = points.iter().rev().flat_map(|point| point.values.keys()).collect();
    Ok(html! {
        div #trend {
            @if !names.is_empty() {
                div.panels { @for name in names.iter().take(CHARTED_NUMBERS) { (panel(visit, name, &points)) } }
                p.quiet {
                    "The last " (counted(points.len(), "result")) ", each dated by its snapshot. "
                    code { "lantern trend " (job.name) } " has all of them"
                    @if names.len() > CHARTED_NUMBERS { ", and " (names.len() - CHARTED_NUMBERS) " more numbers" } "."
                }
            }
        }
    })
}

fn panel(visit: &Visit, name: &str, points: &[TrendPoint]) -> Markup {
    let value = |point: &TrendPoint| point.values.get(name)?.as_f64();
    let known: Vec<(&TrendPoint, f64)> = points.iter().filter_map(|point| Some((point, value(point)?))).collect();
    // A count has no tick below zero, nor between whole numbers if it has hardly moved.
    let is_small_count = known.iter().all(|(_, value)| value.fract() == 0.0 && (0.0..=4.0).contains(value));
    let room = is_small_count.then_some([0.0, 4.0]).into_iter().flatten();
    let values = known.iter().map(|(_, value)| *value).chain(room);
    let axes = Axes::covering(points.iter().map(|point| point.at), values, HEIGHT_PX);
    let corner = |point: &TrendPoint| Some(format!("{:.2},{}", axes.x_percent(point.at), axes.y(value(point)?)));
    let latest = points.last().and_then(value).map_or_else(|| "no data".to_owned(), |value| rounded(value, 4));
    html! {
        section.card.panel {
            header { h2 { (name) } }
            div.inset {
                p.big {
                    strong { (latest) }
                    @if let Some(last) = points.last() { " " span.quiet { "as of " (visit.absolute(last.at)) } }
                }
                svg.plot width="100%" height=(HEIGHT_PX) role="img"
                    aria-label={ (name) ": " (counted(known.len(), "result")) ", the latest " (latest) } {
                    (axes.grid())
                    (axes.labels("", &visit.zone))
                    // A line takes no percentages, so it lies in a box that is 100 wide. It breaks where there is no data.
                    svg viewBox={ "0 0 100 " (HEIGHT_PX) } preserveAspectRatio="none" width="100%" height=(HEIGHT_PX) {
                        @for stretch in points.split(|point| value(point).is_none()) {
                            polyline.line points=(stretch.iter().filter_map(corner).collect::<Vec<_>>().join(" ")) {}
                        }
                    }
                    @for (point, value) in &known {
                        a href=(run_path(&point.run)) tabindex="-1" {
                            title { (rounded(*value, 4)) ", as of " (moment::local(point.at, &visit.zone)) }
                            circle cx=(axes.x(point.at)) cy=(axes.y(*value)) r="3" {}
                        }
                    }
                }
            }
        }
    }
}
