//! Each series' headline and trend, with a panel for each suite, since versions of a suite are never mixed.

use axum::Extension;
use axum::extract::Query;
use indexmap::IndexMap;
use lantern_base::text::counted;
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Status;

use crate::api::{PlottedScore, ScoreSource, Trend};
use crate::web::band;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::paging::Paging;
use crate::web::widgets::{Tone, escaped, job_path, run_path, tag};

const CHARTED: usize = 60;
const LISTED: usize = 4;

/// Names one series and suite, for all of its results.
#[derive(Deserialize)]
pub struct Asked {
    series: Option<String>,
    suite: Option<String>,
    page: Option<usize>,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(asked): Query<Asked>) -> Shown {
    let lines = visit.api.trends().await?;
    if let Some(series) = &asked.series {
        let line = lines.iter().find(|line| line.series == *series && line.suite == asked.suite);
        let line = line.ok_or_else(|| Status::not_found("there is no such series and suite"))?;
        return Ok(visit.page(Tab::Scores, series, Pace::Slow, all_results(&visit, line, asked.page)));
    }
    let content = html! {
        div.heading { h1 { "Scores" } p.quiet { "Each suite has its own headline. A void result scores nothing." } }
        @if lines.is_empty() { section.card { p.empty { "No scores yet. A readout that names a " code { "series" } " adds its result here." } } }
        div.panels { @for line in &lines { (panel(&visit, line)) } }
    };
    Ok(visit.page(Tab::Scores, "Scores", Pace::Slow, content))
}

fn panel(visit: &Visit, line: &Trend) -> Markup {
    let headline = line.scores.iter().find(|score| score.withdrawal.is_none());
    let recent = &line.scores[..line.scores.len().min(CHARTED)];
    let (first, rest) = recent.split_at(recent.len().min(LISTED));
    html! {
        section.card.panel {
            header {
                h2 { (title(line)) }
                @if headline.is_some() { (tag(Tone::Busy, "headline")) } @else { (tag(Tone::Warn, "all void")) }
            }
            @if let Some(headline) = headline {
                div.inset {
                    p.big {
                        strong { (headline.plotted.value_text()) }
                        @if let Some(interval) = headline.plotted.interval_text() { " " span.quiet { "interval " (interval) } }
                        @if matches!(headline.source, ScoreSource::Added { .. }) { " " (tag(Tone::Quiet, "measured elsewhere")) }
                    }
                    (charts(visit, line, recent))
                }
            }
            (list(visit, first))
            @if !rest.is_empty() { details { summary { (counted(rest.len(), "earlier result")) } (list(visit, rest)) } }
            @if recent.len() < line.scores.len() {
                p.note { "These are the last " (CHARTED) ". " a href=(address(line)) { "All " (line.scores.len()) " results" } }
            }
        }
    }
}

fn all_results(visit: &Visit, line: &Trend, page: Option<usize>) -> Markup {
    let paging = Paging::new(page, CHARTED, line.scores.len());
    let shown = &line.scores[paging.range()];
    html! {
        div.heading { h1 { (title(line)) } p.quiet { "Every result, latest first" } }
        section.card.panel {
            div.inset { (charts(visit, line, shown)) }
            (list(visit, shown))
            (paging.links(&format!("{}&", address(line))))
        }
    }
}

fn title(line: &Trend) -> Markup {
    html! { (line.series) @if let Some(suite) = &line.suite { " " span.quiet { "suite " (suite) } } }
}

fn address(line: &Trend) -> String {
    let suite = line.suite.as_ref().map(|suite| format!("&suite={}", escaped(suite)));
    format!("/scores?series={}{}", escaped(&line.series), suite.unwrap_or_default())
}

/// One for each scale, since a rate and a score do not belong on one line either.
fn charts(visit: &Visit, line: &Trend, scores: &[PlottedScore]) -> Markup {
    let mut scales: IndexMap<&str, Vec<&PlottedScore>> = IndexMap::new();
    for score in scores.iter().filter(|score| score.withdrawal.is_none()) {
        scales.entry(score.plotted.scale.as_str()).or_default().push(score);
    }
    html! {
        @for (scale, scores) in &scales {
            @let latest = scores[0].plotted;
            (band::svg(&format!("{}: {}, the latest {latest}", line.series, counted(scores.len(), "result")), scores, &visit.zone))
            p.key {
                span.line { (scale) }
                @if scores.iter().any(|score| score.plotted.low.is_some()) { span.band { "interval" } }
                @if scores.iter().any(|score| score.plotted.baseline.is_some()) {
                    span.baseline { "baseline" @if let Some(baseline) = latest.baseline { " " ((baseline * 1e3).round() / 1e3) } }
                }
            }
        }
    }
}

fn list(visit: &Visit, scores: &[PlottedScore]) -> Markup {
    html! {
        ul.lines.ruled {
            @for score in scores {
                @let figure = html! { @if score.withdrawal.is_some() { s { (score.plotted) } } @else { (score.plotted) } };
                li {
                    span {
                        @match &score.source {
                            ScoreSource::Run { job, run } => {
                                a href=(run_path(run)) { (figure) } " " a.plain.quiet href=(job_path(job)) { (job) }
                            }
                            ScoreSource::Added { by, why } => {
                                (figure) " " (tag(Tone::Quiet, "measured elsewhere")) " "
                                span.quiet { (score.id) ", added by " (by) ": " (why) }
                            }
                        }
                        @if let Some(withdrawal) = &score.withdrawal {
                            " " (tag(Tone::Warn, "void")) " " span.quiet { "withdrawn by " (withdrawal.by) ": " (withdrawal.why) }
                        }
                    }
                    span.quiet { (visit.absolute(score.at)) }
                }
            }
        }
    }
}
