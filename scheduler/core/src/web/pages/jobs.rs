//! The table of jobs, on a page of its own and on the overview.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Query;
use jiff::Timestamp;
use lantern_base::text::counted;
use lantern_jobs::job::Job;
use lantern_proto::v1;
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Status;

use super::{attention, job, timeline};
use crate::api::{Caveat, RunPage, RunSummary};
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::paging::Paging;
use crate::web::standing::Standing;
use crate::web::verb::Verb;
use crate::web::widgets::{Tone, escaped, job_path, prose, run_path, tag};

const PAGE_JOBS: usize = 40;

type Group = (&'static str, &'static str, fn(&v1::JobStatus) -> bool);

/// Each with its word in the address and its label.
const GROUPS: [Group; 4] = [
    ("attention", "Need you", attention::needs_operator),
    ("active", "Active", |job| job.running + job.waiting > 0),
    ("paused", "Paused", |job| job.paused),
    ("off", "Off", |job| job.off.is_some()),
];

#[derive(Deserialize)]
pub struct Filter {
    #[serde(default)]
    q: String,
    #[serde(default)]
    show: String,
    page: Option<usize>,
}

struct Row<'a> {
    status: &'a v1::JobStatus,
    job: Option<Arc<Job>>,
    recent: RunPage,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(filter): Query<Filter>) -> Shown {
    let status = visit.api.quick_status().await?;
    let table = table(&visit, &status.jobs, &filter, "/jobs").await?;
    Ok(visit.page(Tab::Jobs, "Jobs", Pace::Live, html! { div.heading { h1 { "Jobs" } } (table) }))
}

/// `path` is that of the page that it is on.
pub async fn table(visit: &Visit, all: &[v1::JobStatus], filter: &Filter, path: &str) -> Result<Markup, Status> {
    let jobs = chosen(all, filter);
    let paging = Paging::new(filter.page, PAGE_JOBS, jobs.len());
    let rows = rows(visit, &jobs[paging.range()]).await?;
    Ok(html! {
        section.card #jobs {
            header { @if path == "/" { h2 { "Jobs" } } (filters(all, filter, path)) }
            @if all.is_empty() {
                p.empty { "No jobs yet. " code { "lantern new command NAME" } " writes one." }
            } @else if rows.is_empty() {
                p.empty { "None of the " (counted(all.len(), "job")) " fits this filter." }
            } @else {
                table.jobs {
                    thead { tr { th { "Job" } th { "Last run" } th { div.strip { span.past { "Recent" } span.coming { "Coming" } } } th { "Next" } th { span.unseen { "Actions" } } } }
                    tbody { @for each in &rows { (row(visit, each)) } }
                }
                (timeline::legend())
            }
            (paging.links(&format!("{path}?q={}&show={}&", escaped(&filter.q), escaped(&filter.show))))
        }
    })
}

/// Those that need the operator come first. Running does not move a job, or rows would jump under the pointer.
fn chosen<'a>(jobs: &'a [v1::JobStatus], filter: &Filter) -> Vec<&'a v1::JobStatus> {
    let part = filter.q.trim().to_lowercase();
    let group = GROUPS.iter().find(|(word, ..)| *word == filter.show);
    let fits = |job: &&v1::JobStatus| {
        group.is_none_or(|(.., holds)| holds(job))
            && (part.is_empty() || job.name.to_lowercase().contains(&part) || job.kind.as_ref() == Some(&part))
    };
    let (mut first, rest): (Vec<_>, Vec<_>) = jobs.iter().filter(fits).partition(|job| attention::needs_operator(job));
    first.extend(rest);
    first
}

async fn rows<'a>(visit: &Visit, jobs: &[&'a v1::JobStatus]) -> Result<Vec<Row<'a>>, Status> {
    let names: Vec<String> = jobs.iter().map(|job| job.name.clone()).collect();
    let recent = visit.api.recent_runs(names, timeline::RECENT).await?;
    let rows = jobs.iter().zip(recent);
    Ok(rows.map(|(status, recent)| Row { status, job: visit.api.job_as_written(&status.name), recent }).collect())
}

fn filters(jobs: &[v1::JobStatus], filter: &Filter, path: &str) -> Markup {
    let counts = GROUPS.map(|(word, label, holds)| (word, label, jobs.iter().filter(|job| holds(job)).count()));
    html! {
        nav.segments aria-label="Which jobs" {
            @for (word, label, count) in [("", "All", jobs.len())].into_iter().chain(counts) {
                a href={ (path) "?q=" (escaped(&filter.q)) "&show=" (word) "#jobs" } aria-current=[(filter.show == word).then_some("true")] {
                    (label) " " span.quiet { (count) }
                }
            }
        }
        form.search action={ (path) "#jobs" } role="search" {
            input type="hidden" name="show" value=(filter.show);
            input #q type="search" name="q" value=(filter.q) placeholder="Filter by name or kind" aria-label="Filter the jobs by name or kind";
        }
    }
}

fn row(visit: &Visit, Row { status, job, recent }: &Row<'_>) -> Markup {
    let coming = timeline::coming(status, job.as_deref());
    html! {
        tr id={ "job-" (status.name) } {
            td.job {
                a.name href=(job_path(&status.name)) { (status.name) } " " (job::tags(status))
                div.sub { @if let Some((kind, schedule)) = status.kind.as_ref().zip(status.schedule.as_ref()) { (kind) " · " (schedule) } }
            }
            td.last {
                @if let Some(run) = recent.pinned.iter().chain(&recent.runs).next() { (last_run(visit, run)) } @else { span.quiet { "no runs yet" } }
            }
            td.runs { (timeline::strip(visit, status, &recent.runs, &coming)) }
            td.next { (next(visit, status, coming.first().copied())) }
            td.actions { @if status.kind.is_some() { (if status.paused { Verb::Resume } else { Verb::Run }.button(&status.name)) } }
        }
    }
}

fn last_run(visit: &Visit, run: &RunSummary) -> Markup {
    html! {
        a.plain href=(run_path(&run.id)) { (Standing::of_run(run).words) }
        div.sub {
            @if let Some(Caveat::Unheard { since, .. }) = run.caveat {
                @if let Some(at) = since { "last heard " (visit.relative(at)) }
            } @else {
                (visit.relative(run.finished_at.or(run.started_at).unwrap_or(run.scheduled_at)))
                @if let Some(took) = visit.took(run) { " · " (took) }
            }
        }
    }
}

fn next(visit: &Visit, job: &v1::JobStatus, due: Option<Timestamp>) -> Markup {
    if due.is_none()
        && let Some(progress) = &job.progress
    {
        return html! { div.sub { (prose(progress)) } };
    }
    if let Some(why) = &job.off {
        return html! { (tag(Tone::Warn, "off")) div.sub { (prose(why)) } };
    }
    match (due, &job.waiting_for) {
        (Some(due), _) => match timeline::skipped_as(job, due) {
            Some(why) => html! { span.quiet { (why) } },
            None => html! { (visit.until(due)) div.sub { (visit.absolute(due)) } },
        },
        (None, Some(awaited)) => html! { div.sub { (prose(awaited)) } },
        (None, None) => html! { span.quiet { "not due" } },
    }
}
