//! Each series' headline and trend, with a panel for each suite, since versions of a suite are never mixed.

use axum::Extension;
use indexmap::IndexMap;
use lantern_base::text::counted;
use maud::{Markup, html};

use crate::api::{PlottedScore, Trend};
use crate::web::band;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::widgets::{Tone, job_path, run_path, tag};

const CHARTED: usize = 60;
const LISTED: usize = 4;

pub async fn show(Extension(visit): Extension<Visit>) -> Shown {
    let lines = visit.api.trends().await?;
    let content = html! {
        div.heading { h1 { "Scores" } p.quiet { "Valid readouts only. A void run scores nothing." } }
        @if lines.is_empty() { section.card { p.empty { "No scores yet. A readout that names a " code { "series" } " adds its result here." } } }
        div.panels {
            @for suites in lines.chunk_by(|a, b| a.series == b.series) {
                @for (suite_index, line) in suites.iter().enumerate() {
                    @for (scale_index, scores) in by_scale(line).values().enumerate() { (panel(&visit, line, scores, suite_index == 0 && scale_index == 0)) }
                }
            }
        }
    };
    Ok(visit.page(Tab::Scores, "Scores", Pace::Slow, content))
}

/// A rate and a score do not belong on one line either. Newest first.
fn by_scale(line: &Trend) -> IndexMap<&str, Vec<&PlottedScore>> {
    let mut scales: IndexMap<&str, Vec<&PlottedScore>> = IndexMap::new();
    for score in &line.scores {
        scales.entry(score.plotted.scale.as_str()).or_default().push(score);
    }
    scales
}

fn panel(visit: &Visit, line: &Trend, scores: &[&PlottedScore], is_headline: bool) -> Markup {
    let Some(latest) = scores.first().map(|score| score.plotted) else { return html! {} };
    let recent = &scores[..scores.len().min(CHARTED)];
    let (first, rest) = recent.split_at(recent.len().min(LISTED));
    html! {
        section.card.panel {
            header {
                h2 { (line.series) @if let Some(suite) = &line.suite { " " span.quiet { "suite " (suite) } } }
                @if is_headline { (tag(Tone::Busy, "headline")) } @else { (tag(Tone::Quiet, "earlier")) }
            }
            div.inset {
                p.big { strong { (latest.value_text()) } @if let Some(interval) = latest.interval_text() { " " span.quiet { "interval " (interval) } } }
                (band::svg(&format!("{}: {}, the latest {latest}", line.series, counted(scores.len(), "result")), recent, &visit.zone))
                p.key {
                    span.line { (latest.scale.as_str()) }
                    @if recent.iter().any(|score| score.plotted.low.is_some()) { span.band { "interval" } }
                    @if recent.iter().any(|score| score.plotted.baseline.is_some()) { span.baseline { "baseline" @if let Some(baseline) = latest.baseline { " " ((baseline * 1e3).round() / 1e3) } } }
                    @if recent.len() < scores.len() { "the last " (CHARTED) " of " (scores.len()) }
                }
            }
            (list(visit, first))
            @if !rest.is_empty() { details { summary { (counted(rest.len(), "earlier result")) } (list(visit, rest)) } }
        }
    }
}

fn list(visit: &Visit, scores: &[&PlottedScore]) -> Markup {
    html! {
        ul.lines.ruled {
            @for score in scores {
                li {
                    span { a href=(run_path(&score.run)) { (score.plotted) } " " a.plain.quiet href=(job_path(&score.job)) { (score.job) } }
                    span.quiet { (visit.absolute(score.at)) }
                }
            }
        }
    }
}
