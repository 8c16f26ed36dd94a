//! `lantern status`.

use lantern_base::span::Span;
use lantern_base::text::{counted, excerpt};
use lantern_proto::v1::{self, AgentStatus, JobStatus};

use super::Context;
use super::layout::table;
use crate::client::Client;

pub async fn show(context: &Context, client: &mut Client) -> anyhow::Result<u8> {
    let status = client.get_status(v1::Nothing {}).await?.into_inner();
    Ok(context.say(&status, || words(context, &status)))
}

fn words(context: &Context, status: &v1::Status) -> String {
    let mut parts = vec![format!("As of {}\n", context.time(&status.now))];
    if status.agents.is_empty() {
        parts.push("No agent is enrolled; `lantern invite NAME` makes a token for one.\n".into());
    } else {
        let rows = status.agents.iter().map(|agent| agent_row(context, agent));
        parts.push(table(["AGENT", "STATE", "SEEN", "CLOCK SKEW", "RUNNING"], rows));
    }
    let switches: Vec<_> = status.agents.iter().flat_map(switch_rows).collect();
    if !switches.is_empty() {
        parts.push(table(["SWITCH", "ON AGENT", "POSITION", "FILE"], switches));
    }
    if status.jobs.is_empty() {
        parts.push("There are no jobs; `lantern new KIND NAME` writes one.\n".into());
    } else {
        let rows = status.jobs.iter().map(|job| job_row(context, job));
        parts.push(table(["JOB", "KIND", "NEXT", "LAST", "NOW"], rows));
    }
    if !status.channels.is_empty() {
        parts.push(table(["CHANNEL", "UNSENT", "ERROR"], status.channels.iter().map(channel_row)));
    }
    parts.push(faults(status));
    parts.join("\n")
}

fn faults(status: &v1::Status) -> String {
    let of_agents =
        status.agents.iter().filter_map(|agent| Some(format!("error: {}: {}\n", agent.name, agent.error.as_ref()?)));
    let of_jobs = status.jobs.iter().filter_map(|job| Some(format!("error: {}\n", job.error.as_ref()?)));
    let warnings = status.warnings.iter().map(|warning| format!("warning: {warning}\n"));
    of_agents.chain(of_jobs).chain(warnings).chain(unseen(status)).collect()
}

fn unseen(status: &v1::Status) -> Vec<String> {
    let of_jobs = status.jobs.iter().filter_map(|job| {
        let unseen = job.unseen.as_ref()?;
        Some(format!("failed: {} of {}, the last {}\n", counted(unseen.count, "run"), job.name, unseen.last_run))
    });
    let of_changes = status.failed_changes.iter().map(|change| {
        format!("failed: {} ({} {}): {}\n", change.id, change.kind, change.target, excerpt(&change.outcome, 200))
    });
    let mut lines: Vec<String> = of_jobs.chain(of_changes).collect();
    if !lines.is_empty() {
        lines.push("`lantern seen JOB` or `lantern seen CHANGE` takes a failure off this list.\n".into());
    }
    lines
}

pub async fn seen(context: &Context, client: &mut Client, subject: String) -> anyhow::Result<u8> {
    client.mark_seen(v1::SeenRequest { subject: subject.clone(), failures: None }).await?;
    Ok(context.say(&serde_json::json!({ "seen": subject }), || format!("No failure of {subject} is unseen now.")))
}

fn channel_row(channel: &v1::ChannelStatus) -> [String; 3] {
    [channel.name.clone(), channel.unsent.to_string(), channel.error.clone().unwrap_or_else(|| "-".into())]
}

fn agent_row(context: &Context, agent: &AgentStatus) -> [String; 5] {
    let presence = match (agent.online, agent.draining()) {
        (false, _) => "OFFLINE",
        (true, true) => "DRAINING, takes no new work",
        (true, false) => "online",
    };
    let state = format!("{presence}{}", if agent.master_off() { ", master switch OFF" } else { "" });
    let skew =
        agent.skew_ms.map(|ms| format!("{}{}", if ms < 0 { "-" } else { "+" }, Span::roughly(ms.saturating_abs())));
    let seen = agent.seen_at.as_ref().map_or_else(|| "never".to_owned(), |time| context.time(time));
    [agent.name.clone(), state, seen, skew.unwrap_or_else(|| "-".into()), agent.running.to_string()]
}

/// An offline agent's switches are not shown from memory.
fn switch_rows(agent: &AgentStatus) -> Vec<[String; 4]> {
    if !agent.online {
        return vec![["(all)".into(), agent.name.clone(), "unknown while offline".into(), String::new()]];
    }
    let rows = agent.switches.iter().map(|switch| {
        let name = if switch.jobs.is_empty() { format!("writes to {}", switch.store) } else { switch.jobs.clone() };
        let cause = switch.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
        [name, agent.name.clone(), switch.position.clone(), format!("{}{cause}", switch.file)]
    });
    rows.collect()
}

fn job_row(context: &Context, job: &JobStatus) -> [String; 5] {
    let mut now = Vec::new();
    match (&job.error, &job.kind) {
        (Some(_), Some(_)) => now.push("BROKEN, keeping its last good definition".to_owned()),
        (Some(_), None) => now.push("BROKEN".to_owned()),
        (None, _) => {}
    }
    if job.paused {
        let until = job.paused_until.as_ref().map(|until| format!(" until {}", context.time(until)));
        now.push(format!("paused{}", until.unwrap_or_default()));
    }
    now.extend(job.off.iter().map(|why| format!("OFF {why}")));
    now.extend(job.shadow.iter().map(|why| format!("SHADOW {why}")));
    if job.late {
        now.push("LATE".to_owned());
    }
    if job.running > 0 {
        now.push(format!("{} running", job.running));
    }
    now.extend(job.progress.clone());
    if job.waiting > 1 {
        now.push(format!("{} waiting", job.waiting));
    }
    now.extend(job.waiting_for.clone());
    let last = job.last_state.as_ref().map(|state| format!("{state} {}", context.maybe_time(job.last_at.as_ref())));
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let now = now.join("; ");
    [job.name.clone(), or_dash(job.kind.clone()), context.maybe_time(job.next_at.as_ref()), or_dash(last), now]
}
