//! Runs, newest first, a page at a time: of all jobs here, and of one on its own page.

use axum::Extension;
use axum::extract::Query;
use lantern_base::text::excerpt;
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Status;

use crate::api::{Origin, RunSummary};
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::verb::Verb;
use crate::web::widgets::{Tone, job_path, prose, run_path, state, tag};

const PAGE_RUNS: usize = 50;

/// A position in the record, so that the last page is as quick as the first.
#[derive(Clone, Copy, Deserialize)]
pub struct Cursor {
    before: Option<i64>,
}

pub struct History {
    pub runs: Vec<RunSummary>,
    of_one_job: bool,
    has_newer: bool,
    has_older: bool,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(cursor): Query<Cursor>) -> Shown {
    let history = read(&visit, None, cursor).await?;
    let content = html! {
        div.heading { h1 { "Runs" } p.quiet { "Every job's, newest first" } }
        section.card { (table(&visit, &history, "/runs")) }
    };
    Ok(visit.page(Tab::Runs, "Runs", Pace::Live, content))
}

pub async fn read(visit: &Visit, job: Option<String>, Cursor { before }: Cursor) -> Result<History, Status> {
    let of_one_job = job.is_some();
    let mut runs = visit.api.history(job, before, PAGE_RUNS as u32 + 1).await?;
    let has_older = runs.len() > PAGE_RUNS;
    runs.truncate(PAGE_RUNS);
    Ok(History { runs, of_one_job, has_newer: before.is_some(), has_older })
}

pub fn table(visit: &Visit, history: &History, path: &str) -> Markup {
    html! {
        @if history.runs.is_empty() { p.empty { "No runs yet." } } @else {
            table.list {
                thead { tr { th { "State" } th { "Due" } @if !history.of_one_job { th { "Job" } } th.number { "Took" } th { "Reason" } th { span.unseen { "Actions" } } } }
                tbody {
                    @for run in &history.runs {
                        tr id={ "run-" (run.id) } {
                            td.tight { (state(run.state)) }
                            td.tight { a href=(run_path(&run.id)) { (visit.absolute(run.scheduled_at)) } }
                            @if !history.of_one_job { td.tight { a.name href=(job_path(&run.job)) { (run.job) } } }
                            td.tight.number { @if let Some(took) = visit.took(run) { (took) } }
                            td.wide { (tags(run)) (prose(&excerpt(&run.reason, 200))) }
                            td.actions { @if !run.state.has_ended() { (Verb::Cancel.button(&run.id)) } }
                        }
                    }
                }
            }
        }
        @if history.has_newer || history.has_older {
            nav.pager aria-label="More runs" {
                @if history.has_newer { a.button href=(path) { "Newest" } }
                @if history.has_older && let Some(last) = history.runs.last() {
                    a.button rel="next" href={ (path) "?before=" (last.position) } { "Older" }
                }
            }
        }
    }
}

fn tags(run: &RunSummary) -> Markup {
    html! {
        @if run.dry_run { (tag(Tone::Quiet, "rehearsal")) }
        @if !matches!(run.origin, Origin::Schedule | Origin::Once) { (tag(Tone::Quiet, run.origin.as_str())) }
        @if let Some(member) = &run.member { (tag(Tone::Quiet, member)) }
    }
}
