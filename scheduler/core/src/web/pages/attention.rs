//! What needs the operator, worst first.

use lantern_base::state::State;
use lantern_base::text::excerpt;
use lantern_proto::v1;
use maud::{Markup, html};

use super::flags;
use crate::api::AgentChange;
use crate::web::login::Visit;
use crate::web::widgets::{self, Tone, change_path, job_path, mark, prose, run_path, time, words};

const LISTED: usize = 8;
const LONGEST_CHARS: usize = 300;

pub struct Need {
    tone: Tone,
    subject: String,
    path: String,
    what: String,
    since: Option<jiff::Timestamp>,
}

impl Need {
    fn new(tone: Tone, subject: &str, path: impl Into<String>, what: impl Into<String>) -> Self {
        Self { tone, subject: subject.to_owned(), path: path.into(), what: what.into(), since: None }
    }
}

/// How its last run ended, if that was badly.
pub fn setback(job: &v1::JobStatus) -> Option<State> {
    let state = job.last_state.as_ref()?.parse().ok()?;
    (widgets::look(state).0 <= Tone::Warn).then_some(state)
}

pub fn needs_operator(job: &v1::JobStatus) -> bool {
    job.error.is_some() || job.late || setback(job).is_some()
}

pub fn gather(status: &v1::Status, open_changes: &[AgentChange]) -> Vec<Need> {
    let mut needs: Vec<Need> = status.agents.iter().flat_map(of_agent).collect();
    needs.extend(status.jobs.iter().filter_map(of_job));
    needs.extend(status.channels.iter().filter_map(|channel| {
        let what = format!("cannot send, with {} waiting: {}", channel.unsent, channel.error.as_ref()?);
        Some(Need::new(Tone::Bad, &format!("The channel {}", channel.name), "", what))
    }));
    needs.extend(open_changes.iter().filter(|open| !open.change.state.has_ended()).map(|open| Need {
        since: Some(open.change.at),
        ..Need::new(Tone::Busy, &open.title(), change_path(&open.change.id), &open.change.outcome)
    }));
    needs.extend(status.warnings.iter().map(|warning| Need::new(Tone::Warn, "", "", warning)));
    needs.sort_by_key(|need| need.tone);
    needs
}

fn of_agent(agent: &v1::AgentStatus) -> Vec<Need> {
    let need = |what: String| Need::new(Tone::Bad, &agent.name, "/flags", what);
    if !agent.online {
        let what = if agent.seen_at.is_some() { "is offline" } else { "has never connected" };
        return vec![Need { since: time(&agent.seen_at), ..need(what.into()) }];
    }
    let unclear = agent.switches.iter().filter_map(|switch| {
        Some(format!("has an unclear switch on {}: {}", flags::governed(switch), switch.cause.as_ref()?))
    });
    let broken = agent.error.iter().map(|error| format!("refuses new work: {error}"));
    let draining =
        agent.draining().then(|| Need { tone: Tone::Warn, ..need("is shutting down, and takes no new work".into()) });
    broken.chain(unclear).map(need).chain(draining).collect()
}

fn of_job(job: &v1::JobStatus) -> Option<Need> {
    if let Some(error) = &job.error {
        return Some(Need::new(Tone::Bad, &job.name, job_path(&job.name), format!("has a broken file: {error}")));
    }
    if let Some((state, run)) = setback(job).zip(job.last_run.as_ref()) {
        let what = match state {
            State::Void | State::Lost => format!("had its last run end as {state}"),
            _ => format!("{} on its last run", words(state)),
        };
        let need = Need::new(widgets::look(state).0, &job.name, run_path(run), what);
        return Some(Need { since: time(&job.last_at), ..need });
    }
    let why = job.waiting_for.as_deref().unwrap_or("waiting");
    job.late.then(|| Need::new(Tone::Warn, &job.name, job_path(&job.name), format!("is late: {why}")))
}

pub fn list(visit: &Visit, needs: &[Need]) -> Markup {
    let item = |need: &Need| {
        html! {
            li {
                (mark(need.tone, match need.tone { Tone::Bad => "✕", Tone::Busy => "…", _ => "!" }))
                span {
                    @if need.path.is_empty() { b { (need.subject) } } @else { a.name href=(need.path) { (need.subject) } }
                    " " (prose(&excerpt(&need.what, LONGEST_CHARS)))
                }
                @if let Some(since) = need.since { span.quiet { (visit.relative(since)) } }
            }
        }
    };
    let (first, rest) = needs.split_at(needs.len().min(LISTED));
    let shown = &rest[..rest.len().min(10 * LISTED)];
    html! {
        @if !needs.is_empty() {
            section.card #needs aria-label="What needs you" {
                ul.needs { @for need in first { (item(need)) } }
                @if !rest.is_empty() {
                    details {
                        summary { (rest.len()) " more" }
                        ul.needs { @for need in shown { (item(need)) } }
                        @if shown.len() < rest.len() { p.note { code { "lantern status" } " lists them all." } }
                    }
                }
            }
        }
    }
}
