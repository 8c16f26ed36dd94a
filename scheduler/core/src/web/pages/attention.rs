//! What needs the operator, worst first.

use lantern_base::state::State;
use lantern_base::text::{counted, excerpt};
use lantern_proto::v1;
use maud::{Markup, html};
use tonic::Status;

use crate::api::{AgentChange, RunSummary};
use crate::web::login::Visit;
use crate::web::seen;
use crate::web::standing::Standing;
use crate::web::widgets::{self, Tone, change_path, governed, job_path, mark, prose, run_path, time, words};

const LISTED: usize = 8;
const LONGEST_CHARS: usize = 300;

pub struct Need {
    tone: Tone,
    subject: String,
    path: String,
    what: String,
    since: Option<jiff::Timestamp>,
    /// For a failure: the job or change to mark as seen, and how many failures the job has had.
    unseen: Option<(String, Option<u64>)>,
}

impl Need {
    fn new(tone: Tone, subject: &str, path: impl Into<String>, what: impl Into<String>) -> Self {
        Self { tone, subject: subject.to_owned(), path: path.into(), what: what.into(), since: None, unseen: None }
    }
}

pub fn needs_operator(job: &v1::JobStatus) -> bool {
    job.error.is_some() || job.late || job.unseen.is_some()
}

/// Those that are open, and those that failed and are unseen.
pub async fn changes(visit: &Visit) -> Result<Vec<AgentChange>, Status> {
    let (open, failed) = tokio::try_join!(visit.api.open_changes(), visit.api.unseen_changes())?;
    Ok([open, failed].concat())
}

pub fn gather(status: &v1::Status, changes: &[AgentChange], in_review: &[RunSummary]) -> Vec<Need> {
    let mut needs: Vec<Need> = status.agents.iter().flat_map(of_agent).collect();
    needs.extend(status.jobs.iter().flat_map(|job| of_job(job).into_iter().chain(of_failures(job))));
    needs.extend(status.channels.iter().filter_map(|channel| {
        let what = format!("cannot send, with {} waiting: {}", channel.unsent, channel.error.as_ref()?);
        Some(Need::new(Tone::Bad, &format!("The channel {}", channel.name), "", what))
    }));
    needs.extend(changes.iter().filter_map(of_change));
    needs.extend(in_review.iter().map(|run| Need::new(Tone::Warn, &run.job, "/review", "waits for your review")));
    needs.extend(status.warnings.iter().map(|warning| Need::new(Tone::Warn, "", "", warning)));
    needs.sort_by_key(|need| need.tone);
    needs
}

fn of_agent(agent: &v1::AgentStatus) -> Vec<Need> {
    let need = |what: String| Need::new(Tone::Bad, &agent.name, "/flags", what);
    if !agent.online {
        let what = if agent.seen_at.is_some() { "is offline" } else { "has never connected" };
        let runs =
            (agent.running > 0).then(|| format!(", so nothing is known of {} there", counted(agent.running, "run")));
        return vec![Need { since: time(&agent.seen_at), ..need(format!("{what}{}", runs.unwrap_or_default())) }];
    }
    let unclear = agent.switches.iter().filter_map(|switch| {
        Some(format!("has an unclear switch on {}: {}", governed(switch), switch.cause.as_ref()?))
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
    let why = job.waiting_for.as_deref().unwrap_or("waiting");
    job.late.then(|| Need::new(Tone::Warn, &job.name, job_path(&job.name), format!("is late: {why}")))
}

/// They stay until they are marked as seen, whatever later runs do.
pub fn of_failures(job: &v1::JobStatus) -> Option<Need> {
    let unseen = job.unseen.as_ref()?;
    let state: State = unseen.last_state.parse().ok()?;
    let is_last = job.last_run.as_ref() == Some(&unseen.last_run);
    let which = if is_last { "its last run" } else { "an earlier run" };
    let mut what = match state {
        State::Void | State::Lost => format!("had {which} end as {state}"),
        _ => format!("{} on {which}", words(state)),
    };
    if unseen.count > 1 {
        what += &format!(", and has {} that nobody has seen", counted(unseen.count, "failure"));
    }
    Some(Need {
        since: unseen.last_at.parse().ok(),
        unseen: Some((job.name.clone(), Some(job.failures))),
        ..Need::new(widgets::look(state).0, &job.name, run_path(&unseen.last_run), what)
    })
}

/// `None` for one that has only a revert to come.
pub fn of_change(found: &AgentChange) -> Option<Need> {
    let change = &found.change;
    let has_failed = change.state.is_failure();
    if change.state.has_ended() && !has_failed {
        return None;
    }
    let what = if has_failed { format!("{}: {}", words(change.state), change.outcome) } else { change.outcome.clone() };
    Some(Need {
        since: Some(change.at),
        unseen: has_failed.then(|| (change.id.to_string(), None)),
        ..Need::new(Standing::of_change(change).tone, &found.title(), change_path(&change.id), what)
    })
}

/// `path` is that of the page that it is on.
pub fn list(visit: &Visit, needs: &[Need], path: &str) -> Markup {
    let item = |need: &Need| {
        html! {
            li id=[need.unseen.as_ref().map(|(subject, _)| format!("unseen-{subject}"))] {
                (mark(need.tone, match need.tone { Tone::Bad => "✕", Tone::Busy => "…", _ => "!" }))
                span {
                    @if need.path.is_empty() { b { (need.subject) } } @else { a.name href=(need.path) { (need.subject) } }
                    " " (prose(&excerpt(&need.what, LONGEST_CHARS)))
                }
                span.aside {
                    @if let Some(since) = need.since { span.quiet { (visit.relative(since)) } }
                    @if let Some((subject, failures)) = &need.unseen { (seen::button(visit, subject, *failures, path)) }
                }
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
