//! The answers to commands that change nothing, sized for a phone.

use lantern_base::moment;
use lantern_base::state::State;
use lantern_base::text::{counted, excerpt};
use lantern_jobs::change::Change;
use lantern_jobs::notice::{Block, Notice};
use lantern_proto::v1;
use tonic::Status;

use super::command::USAGE;
use super::conversation::notice;
use crate::api::{AgentChange, Api};

/// In any one list.
const MOST_LINES: usize = 40;
/// Each is asked in turn.
const MOST_AGENTS_ASKED: usize = 10;
const LATEST_CHANGES: u32 = 10;

pub fn help() -> Notice {
    let line =
        |(name, arguments, does): (&str, &str, &str)| format!("{}: {does}", format!("/{name} {arguments}").trim());
    let mut help = notice("Lantern's commands", USAGE.map(line).into());
    let notes = [
        "An order that changes something shows what it will do, and waits for its button.",
        "Put a value with spaces in double quotes, and a reason for the record on a second line.",
    ];
    help.blocks.push(Block { heading: None, lines: notes.map(String::from).into() });
    help
}

pub async fn status(api: &Api) -> Result<Notice, Status> {
    let mut status = api.status().await?;
    let of_agents = status.agents.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.error.as_ref()?)));
    let of_jobs = status.jobs.iter().filter_map(|job| job.error.clone());
    let of_channels = status.channels.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.error.as_ref()?)));
    let failed = |it: &v1::Change| format!("{} ({} {}): {}", it.id, it.kind, it.target, excerpt(&it.outcome, 200));
    let faults: Vec<String> = of_agents.chain(of_jobs).chain(of_channels).chain(status.warnings).collect();
    status.agents.sort_by_key(|agent| agent.online);
    status.jobs.sort_by_key(|job| !stands_out(job));
    let blocks = [
        ("Warnings", faults),
        ("Failed changes", status.failed_changes.iter().map(failed).collect()),
        ("Agents", status.agents.iter().map(|agent| agent_line(api, agent)).collect()),
        ("Jobs", status.jobs.iter().map(|job| job_line(api, job)).collect()),
    ];
    let blocks =
        blocks.into_iter().filter(|(_, lines)| !lines.is_empty()).map(|(heading, lines)| block(heading, lines));
    Ok(Notice { title: format!("Status at {}", time(api, &status.now)), blocks: blocks.collect(), ..Notice::default() })
}

/// `which` is AGENT or AGENT/FLAG.
pub async fn flags(api: &Api, which: Option<String>) -> Result<Notice, Status> {
    let mut asked = match which {
        Some(which) => vec![which],
        None => api.agents().await?.into_iter().map(|agent| agent.name).collect(),
    };
    let mut notes = Vec::new();
    if asked.is_empty() {
        notes.push("No agent is enrolled.".to_owned());
    }
    if asked.len() > MOST_AGENTS_ASKED {
        notes.push(format!("These are {MOST_AGENTS_ASKED} of {} agents. For another: /flags AGENT", asked.len()));
        asked.truncate(MOST_AGENTS_ASKED);
    }
    let mut view = notice("Flags", notes);
    for which in asked {
        let agent = which.split('/').next().unwrap_or_default();
        view.blocks.push(match api.read_flags(&which).await {
            Err(status) => block(agent, vec![format!("Not read: {}", status.message())]),
            Ok(flags) => match flags.first() {
                None => block(agent, vec!["It offers no flags.".into()]),
                Some(first) => {
                    let mut lines = Vec::new();
                    for flag in &flags {
                        let timed = api.timed_set(agent, &flag.flag).await?;
                        lines.push(flag_line(agent, flag) + &timed.map(|set| timer(api, &set)).unwrap_or_default());
                    }
                    block(&format!("{agent}, read at {}", time(api, &first.read_at)), lines)
                }
            },
        });
    }
    Ok(view)
}

pub async fn changes(api: &Api) -> Result<Notice, Status> {
    let changes = api.latest_changes(LATEST_CHANGES).await?;
    let describe = |found: &AgentChange| {
        let change = &found.change;
        let when = moment::local(change.at, &api.zone());
        let mut lines = vec![format!("{}: {}, by {} at {when}", change.id, ending(change), change.by)];
        lines.push(excerpt(&change.outcome, 200));
        lines.extend(change.undone_by.iter().map(|undo| format!("Undone by {undo}")));
        block(&found.title(), lines)
    };
    let title = if changes.is_empty() { "Nothing has been changed yet" } else { "The latest changes" };
    Ok(Notice { title: title.into(), blocks: changes.iter().map(describe).collect(), ..Notice::default() })
}

pub async fn scores(api: &Api) -> Result<Notice, Status> {
    let line = |series: &v1::Series| {
        let headline = series.headline.as_ref()?;
        let suite = series.suite.as_ref().map(|suite| format!(" ({suite})")).unwrap_or_default();
        let added = if headline.added { ", measured elsewhere" } else { "" };
        Some(format!("{}{suite}: {}, at {}{added}", series.series, headline.text, time(api, &headline.at)))
    };
    let lines: Vec<String> = api.scores().await?.iter().filter_map(line).collect();
    Ok(notice(if lines.is_empty() { "There are no scores yet" } else { "Scores" }, at_most(MOST_LINES, lines)))
}

pub fn job_line(api: &Api, job: &v1::JobStatus) -> String {
    let pause = match &job.paused_until {
        Some(until) => Some(format!("paused until {}", time(api, until))),
        None => job.paused.then(|| "paused".into()),
    };
    let last = job.last_state.as_ref().map(|state| format!("{} {}", state.replace('_', " "), time(api, job.last_at())));
    let parts = [
        job.error.as_ref().map(|_| "BROKEN".into()),
        job.off.as_ref().map(|why| format!("OFF {why}")),
        job.shadow.as_ref().map(|why| format!("SHADOW {why}")),
        job.unseen.as_ref().map(|unseen| format!("{} not seen yet", counted(unseen.count, "failure"))),
        pause,
        job.late.then(|| "LATE".into()),
        (job.running > 0).then(|| format!("{} running", job.running)),
        job.progress.clone(),
        job.waiting_for.clone(),
        last.or_else(|| (job.running == 0).then(|| "no run yet".into())),
        job.next_at
            .as_ref()
            .filter(|_| !job.paused && job.off.is_none())
            .map(|next| format!("next {}", time(api, next))),
    ];
    format!("{}: {}", job.name, parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

/// Its state, unless that alone would pass a partial undo off as a success.
pub fn ending(change: &Change) -> String {
    match change.shortfall() {
        Some((back, all)) => format!("restored only {back} of {}", counted(all, "row")),
        None => change.state.to_string(),
    }
}

pub fn at_most(most: usize, mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > most {
        let more = lines.split_off(most).len();
        lines.push(format!("and {more} more"));
    }
    lines
}

fn stands_out(job: &v1::JobStatus) -> bool {
    let last_went_well = job.last_state.as_ref().is_none_or(|state| state == State::Succeeded.as_str());
    job.error.is_some() || job.unseen.is_some() || job.off.is_some() || job.late || job.paused || !last_went_well
}

fn agent_line(api: &Api, agent: &v1::AgentStatus) -> String {
    if !agent.online {
        let heard = agent.seen_at.as_ref().map_or("never heard".into(), |at| format!("last heard {}", time(api, at)));
        return format!("{}: OFFLINE, {heard}", agent.name);
    }
    let mut parts = vec![if agent.draining() { "draining" } else { "online" }.to_owned()];
    parts.extend((agent.running > 0).then(|| format!("{} running", agent.running)));
    parts.extend(agent.master_off().then(|| "master switch OFF".into()));
    for switch in agent.switches.iter().filter(|switch| switch.position != "on") {
        parts.push(format!("the switch of {}{} is {}", switch.jobs, switch.store, switch.position));
    }
    format!("{}: {}", agent.name, parts.join("; "))
}

fn flag_line(agent: &str, flag: &v1::Flag) -> String {
    let value = match (&flag.error, &flag.value) {
        (Some(error), _) => format!("unreadable: {error}"),
        (None, Some(value)) => excerpt(value, 100),
        (None, None) => "(not set)".into(),
    };
    format!("{agent}/{}: {value} (may be {})", flag.flag, excerpt(&flag.values.join(", "), 200))
}

/// Why a flag's value will not last.
fn timer(api: &Api, set: &Change) -> String {
    match (&set.run, set.revert_at) {
        (Some(run), _) => format!("; held by the experiment {run}"),
        (None, Some(at)) => format!("; revert due {}", moment::local(at, &api.zone())),
        (None, None) => String::new(),
    }
}

fn block(heading: &str, lines: Vec<String>) -> Block {
    Block { heading: Some(heading.to_owned()), lines: at_most(MOST_LINES, lines) }
}

fn time(api: &Api, text: &str) -> String {
    text.parse().map_or_else(|_| text.to_owned(), |at| moment::local(at, &api.zone()))
}
