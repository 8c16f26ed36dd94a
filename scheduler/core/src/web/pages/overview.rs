//! One look: what needs the operator, which agents can be reached, what is off, what ran and what is next.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Query, State};
use lantern_base::switches;
use lantern_base::text::counted;
use lantern_jobs::job::Job;
use lantern_proto::v1;
use lantern_proto::v1::SwitchState;
use maud::{Markup, html};
use serde::Deserialize;

use super::{attention, flags, job, timeline};
use crate::api::RunSummary;
use crate::web::Web;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::paging::Paging;
use crate::web::readings::Agent;
use crate::web::verb::Verb;
use crate::web::widgets::{self, Tone, escaped, job_path, prose, run_path, tag, time};

const PAGE_JOBS: usize = 40;
const LISTED: usize = 5;
const FLAGS_PATIENCE: Duration = Duration::from_millis(60);

type Group = (&'static str, &'static str, fn(&v1::JobStatus) -> bool);

/// Each with its word in the address and its label.
const GROUPS: [Group; 3] = [
    ("attention", "Need you", attention::needs_operator),
    ("active", "Active", |job| job.running + job.waiting > 0),
    ("paused", "Paused", |job| job.paused),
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
    runs: Vec<RunSummary>,
}

pub async fn show(
    State(web): State<Arc<Web>>,
    Extension(visit): Extension<Visit>,
    Query(filter): Query<Filter>,
) -> Shown {
    let status = web.readings.status(&visit.api).await?;
    let jobs = chosen(&status.jobs, &filter);
    let paging = Paging::new(filter.page, PAGE_JOBS, jobs.len());
    let (agents, rows, open_changes) = tokio::join!(
        web.readings.agents(&visit.api, &status.agents, FLAGS_PATIENCE),
        rows(&visit, &jobs[paging.range()]),
        visit.api.open_changes(),
    );
    let rows = rows?;
    let needs = attention::gather(&status, &open_changes?);
    let headline = match needs.len() {
        0 => "Nothing needs you".to_owned(),
        1 => "1 thing needs you".to_owned(),
        count => format!("{count} things need you"),
    };
    let content = html! {
        div.heading #top { h1 { (headline) } p.quiet { (tally(&status)) } }
        (attention::list(&visit, &needs))
        div.glance #glance { (reachable(&visit, &agents)) (off(&visit, &status, &agents)) (next(&visit, &status)) }
        section.card #jobs {
            header { h2 { "Jobs" } (filters(&status.jobs, &filter)) }
            @if status.jobs.is_empty() {
                p.empty { "No jobs yet. " code { "lantern new command NAME" } " writes one." }
            } @else if rows.is_empty() {
                p.empty { "None of the " (counted(status.jobs.len(), "job")) " fits this filter." }
            } @else {
                table.jobs {
                    thead { tr { th { "Job" } th { "Last run" } th { div.strip { span.past { "Recent" } span.coming { "Coming" } } } th { "Next" } th { span.unseen { "Actions" } } } }
                    tbody { @for each in &rows { (row(&visit, each)) } }
                }
                (timeline::legend())
            }
            (paging.links(&format!("/?q={}&show={}&", escaped(&filter.q), escaped(&filter.show))))
        }
    };
    Ok(visit.page(Tab::Overview, &headline, Pace::Live, content))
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

async fn rows<'a>(visit: &Visit, jobs: &[&'a v1::JobStatus]) -> Result<Vec<Row<'a>>, tonic::Status> {
    let names: Vec<String> = jobs.iter().map(|job| job.name.clone()).collect();
    let recent = visit.api.recent_runs(names, timeline::RECENT).await?;
    let rows = jobs.iter().zip(recent);
    Ok(rows.map(|(status, runs)| Row { status, job: visit.api.job_as_written(&status.name), runs }).collect())
}

fn tally(status: &v1::Status) -> String {
    let online = status.agents.iter().filter(|agent| agent.online && !agent.draining()).count();
    let running: u32 = status.jobs.iter().map(|job| job.running).sum();
    let waiting: u32 = status.jobs.iter().map(|job| job.waiting).sum();
    let agents = counted(status.agents.len(), "agent");
    let jobs = counted(status.jobs.len(), "job");
    format!("{online} of {agents} online · {jobs} · {running} running · {waiting} waiting")
}

fn reachable(visit: &Visit, agents: &[Agent]) -> Markup {
    html! {
        section.card #agents {
            header { h2 { "Agents" } }
            @if agents.is_empty() { p.empty { "None yet. " code { "lantern invite NAME" } " enrols one." } }
            ul.lines {
                @for agent in agents {
                    li { span { a.name href="/flags" { (agent.status.name) } " " (flags::presence(&agent.status)) } (flags::seen(visit, &agent.status)) }
                    @if agents.len() <= 2 {
                        @for flag in agent.flags.iter().take(LISTED) {
                            li.inner { span { (flags::flag_name(flag)) " " (flags::value(flag, agent.flags_unknown.is_none())) } (flags::read_at(visit, flag.read_at.parse().ok())) }
                        }
                        @if agent.flags.len() > LISTED { li.inner { a href="/flags" { (counted(agent.flags.len() - LISTED, "more flag")) } } }
                    }
                }
            }
        }
    }
}

fn off(visit: &Visit, status: &v1::Status, agents: &[Agent]) -> Markup {
    let mut lines = Vec::new();
    for Agent { status: agent, .. } in agents {
        let read = flags::read_at(visit, time(&agent.seen_at));
        if !agent.online {
            lines.push(html! { span.quiet { "Switches on " (agent.name) } (tag(Tone::Quiet, "unknown")) });
        } else if agent.master_off == Some(true) {
            lines.push(html! { span { "Everything on " (agent.name) " " (tag(Tone::Warn, "master off")) } (read) });
        }
        lines.extend(agent.switches.iter().filter(|switch| switches::state(switch) != SwitchState::On).map(|switch| {
            html! { span { a.name href="/flags" { (agent.name) "/" (flags::governed(switch)) } " " (flags::switch_tag(switches::state(switch))) } (read) }
        }));
    }
    let paused = status.jobs.iter().filter(|job| job.paused);
    let more = paused.clone().count().saturating_sub(LISTED);
    lines.extend(paused.take(LISTED).map(|job| {
        html! {
            span { a.name href=(job_path(&job.name)) { (job.name) } " " (job::tags(job)) }
            @if let Some(until) = time(&job.paused_until) { span.quiet { "resumes " (visit.relative(until)) } }
        }
    }));
    html! {
        section.card #off {
            header { h2 { "Off" } }
            @if lines.is_empty() { p.empty { "No switch is off, and no job is paused." } }
            ul.lines {
                @for line in lines { li { (line) } }
                @if more > 0 { li { a href="/?show=paused#jobs" { (counted(more, "more paused job")) } } }
            }
        }
    }
}

fn next(visit: &Visit, status: &v1::Status) -> Markup {
    let due = status.jobs.iter().filter_map(|job| Some((time(&job.next_at)?, job)));
    let mut due: Vec<_> = due.filter(|(at, job)| !timeline::is_paused_at(job, *at)).collect();
    due.sort_by_key(|(at, _)| *at);
    html! {
        section.card #next {
            header { h2 { "Next" } }
            @if due.is_empty() { p.empty { "Nothing is due." } }
            ul.lines {
                @for (at, job) in due.into_iter().take(LISTED) {
                    li { a.name href=(job_path(&job.name)) { (job.name) } span.quiet { (visit.until(at)) } }
                }
            }
        }
    }
}

fn filters(jobs: &[v1::JobStatus], filter: &Filter) -> Markup {
    let counts = GROUPS.map(|(word, label, holds)| (word, label, jobs.iter().filter(|job| holds(job)).count()));
    html! {
        nav.segments aria-label="Which jobs" {
            @for (word, label, count) in [("", "All", jobs.len())].into_iter().chain(counts) {
                a href={ "/?q=" (escaped(&filter.q)) "&show=" (word) "#jobs" } aria-current=[(filter.show == word).then_some("true")] {
                    (label) " " span.quiet { (count) }
                }
            }
        }
        form.search action="/#jobs" role="search" {
            input type="hidden" name="show" value=(filter.show);
            input #q type="search" name="q" value=(filter.q) placeholder="Filter by name or kind" aria-label="Filter the jobs by name or kind";
        }
    }
}

fn row(visit: &Visit, Row { status, job, runs }: &Row<'_>) -> Markup {
    let coming = timeline::coming(status, job.as_deref());
    html! {
        tr id={ "job-" (status.name) } {
            td.job {
                a.name href=(job_path(&status.name)) { (status.name) } " " (job::tags(status))
                div.sub { @if let Some((kind, schedule)) = status.kind.as_ref().zip(status.schedule.as_ref()) { (kind) " · " (schedule) } }
            }
            td.last {
                @if let Some(run) = runs.iter().find(|run| !run.state.has_ended()).or(runs.first()) {
                    a.plain href=(run_path(&run.id)) { (widgets::words(run.state)) }
                    div.sub { (visit.relative(run.finished_at.or(run.started_at).unwrap_or(run.scheduled_at))) @if let Some(took) = visit.took(run) { " · " (took) } }
                } @else { span.quiet { "no runs yet" } }
            }
            td.runs { (timeline::strip(visit, status, runs, &coming)) }
            td.next {
                @match (coming.first(), &status.waiting_for) {
                    (Some(due), _) if timeline::is_paused_at(status, *due) => span.quiet { "paused" },
                    (Some(due), _) => { (visit.until(*due)) div.sub { (visit.absolute(*due)) } },
                    (None, Some(awaited)) => div.sub { (prose(awaited)) },
                    (None, None) => span.quiet { "not due" },
                }
            }
            td.actions { @if status.kind.is_some() { (if status.paused { Verb::Resume } else { Verb::Run }.button(&status.name)) } }
        }
    }
}
