//! One look: what needs the operator, which agents can be reached, what is off, what ran and what is next.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Query, State};
use lantern_base::switches;
use lantern_base::text::counted;
use lantern_proto::v1;
use lantern_proto::v1::SwitchState;
use maud::{Markup, html};

use super::jobs::{self, Filter};
use super::{attention, flags, job, timeline};
use crate::web::Web;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::readings::Agent;
use crate::web::widgets::{Tone, governed, job_path, tag, time};

const LISTED: usize = 5;
const FLAGS_PATIENCE: Duration = Duration::from_millis(60);

pub async fn show(
    State(web): State<Arc<Web>>,
    Extension(visit): Extension<Visit>,
    Query(filter): Query<Filter>,
) -> Shown {
    let status = web.readings.status(&visit.api).await?;
    let (agents, jobs, changes, in_review) = tokio::join!(
        web.readings.agents(&visit.api, &status.agents, FLAGS_PATIENCE),
        jobs::table(&visit, &status.jobs, &filter, "/"),
        attention::changes(&visit),
        visit.api.runs_in_review(),
    );
    let needs = attention::gather(&status, &changes?, &in_review?);
    let headline = match needs.len() {
        0 => "Nothing needs you".to_owned(),
        1 => "1 thing needs you".to_owned(),
        count => format!("{count} things need you"),
    };
    let jobs = jobs?;
    let content = html! {
        div.heading #top { h1 { (headline) } p.quiet { (tally(&status)) } }
        (attention::list(&visit, &needs, "/"))
        div.glance #glance { (reachable(&visit, &agents)) (off(&visit, &status, &agents)) (next(&visit, &status)) }
        (jobs)
    };
    Ok(visit.page(Tab::Overview, &headline, Pace::Live, content))
}

fn tally(status: &v1::Status) -> String {
    let online = status.agents.iter().filter(|agent| agent.online && !agent.draining()).count();
    let unheard: u32 = status.agents.iter().filter(|agent| !agent.online).map(|agent| agent.running).sum();
    let running = status.jobs.iter().map(|job| job.running).sum::<u32>().saturating_sub(unheard);
    let waiting: u32 = status.jobs.iter().map(|job| job.waiting).sum();
    let agents = counted(status.agents.len(), "agent");
    let jobs = counted(status.jobs.len(), "job");
    let unheard = if unheard > 0 { format!(" · {unheard} unheard of") } else { String::new() };
    format!("{online} of {agents} online · {jobs} · {running} running · {waiting} waiting{unheard}")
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
            html! { span { a.name href="/flags" { (agent.name) "/" (governed(switch)) } " " (flags::switch_tag(switches::state(switch))) } (read) }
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
    let mut due: Vec<_> = due.filter(|(at, job)| timeline::skipped_as(job, *at).is_none()).collect();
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
