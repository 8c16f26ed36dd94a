//! The experiment record: each run's criteria and decision, void runs included.

use axum::Extension;
use axum::extract::Query;
use lantern_base::state::State;
use lantern_proto::v1;
use maud::{Markup, html};
use serde::Deserialize;

use crate::api::Experiments;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::widgets::{self, Tone, change_path, job_path, mark, prose, run_path, tag};

const PAGE_ENTRIES: usize = 30;

#[derive(Deserialize)]
pub struct Page {
    before: Option<i64>,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(Page { before }): Query<Page>) -> Shown {
    let Experiments { entries, older } = visit.api.experiments(before, PAGE_ENTRIES).await?;
    let content = html! {
        div.heading { h1 { "Experiments" } p.quiet { "And readouts that have criteria, newest first" } }
        @if entries.is_empty() { section.card { p.empty { "None has run yet." } } }
        @for each in &entries { (entry(&visit, each)) }
        @if before.is_some() || older.is_some() {
            nav.pager aria-label="More experiments" {
                @if before.is_some() { a.button href="/experiments" { "Newest" } }
                @if let Some(older) = older { a.button rel="next" href={ "/experiments?before=" (older) } { "Older" } }
            }
        }
    };
    Ok(visit.page(Tab::Experiments, "Experiments", Pace::Slow, content))
}

fn entry(visit: &Visit, entry: &v1::Experiment) -> Markup {
    html! {
        section.card.experiment {
            header {
                h2 {
                    a.plain href=(job_path(&entry.job)) { (entry.job) } " "
                    @if let Ok(state) = entry.state.parse::<State>() { (widgets::state(state)) }
                    @if let Some(decision) = &entry.decision { " " (tag(Tone::Busy, decision)) }
                }
                a href=(run_path(&entry.run)) { @if let Ok(at) = entry.at.parse() { (visit.absolute(at)) } }
            }
            div.inset {
                p { (prose(&entry.reason)) }
                @for each in &entry.criteria { p { (criterion(each)) } }
                @for change in &entry.changes { p { "It acted, as the change " a href=(change_path(change)) { (change) } "." } }
            }
        }
    }
}

fn criterion(v1::Criterion { rule, criterion, holds }: &v1::Criterion) -> Markup {
    let (tone, sign, words) = match holds {
        Some(true) => (Tone::Busy, "✓", "met"),
        Some(false) => (Tone::Quiet, "✕", "not met"),
        None => (Tone::Quiet, "–", "not tested"),
    };
    html! { span.state { (mark(tone, sign)) span { (rule) " " code { (criterion) } " " span.quiet { (words) } } } }
}
