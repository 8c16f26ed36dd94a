//! Each agent's flags, off switches and services, with when each was read.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use jiff::Timestamp;
use lantern_base::switches;
use lantern_base::text::excerpt;
use lantern_jobs::change::Change;
use lantern_proto::v1::{self, SwitchState};
use maud::{Markup, html};

use super::attention;
use crate::api::AgentChange;
use crate::web::Web;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::readings::Agent;
use crate::web::standing::Standing;
use crate::web::verb::Verb;
use crate::web::widgets::{Tone, change_path, governed, prose, tag, time};

/// Longer than the overview's, since here the flags are the point.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn show(State(web): State<Arc<Web>>, Extension(visit): Extension<Visit>) -> Shown {
    let agents = web.readings.agents(&visit.api, &visit.api.agents().await?, PATIENCE).await;
    let changes = attention::changes(&visit).await?;
    let failed = changes.iter().filter(|found| found.change.state.is_failure());
    let needs: Vec<_> = failed.filter_map(attention::of_change).collect();
    let content = html! {
        div.heading { h1 { "Flags and switches" } p.quiet { "Read from each agent's own files" } }
        (attention::list(&visit, &needs, "/flags"))
        @if agents.is_empty() { section.card { p.empty { "No agents yet. " code { "lantern invite NAME" } " enrols one." } } }
        @for each in &agents { (agent(&visit, each, &changes)) }
    };
    Ok(visit.page(Tab::Flags, "Flags and switches", Pace::Live, content))
}

fn agent(visit: &Visit, agent: &Agent, changes: &[AgentChange]) -> Markup {
    let status = &agent.status;
    let services = agent.last_online.as_ref().map_or(&[][..], |status| &status.services);
    html! {
        section.card id={ "agent-" (status.name) } {
            header {
                h2 { (status.name) " " (presence(status)) }
                span { @if let Some(version) = &status.version { span.quiet { "version " (version) " · " } } (seen(visit, status)) }
            }
            @if !status.online {
                p.note { "Its flags and switches are unknown while it is offline, and nothing can be changed." }
            } @else if let Some(why) = status.error.as_ref().or(agent.flags_unknown.as_ref()) {
                p.note { "Its flags are unknown: " (prose(why)) }
            }
            table.list.settings {
                thead { tr { th { "Name" } th { "Is" } th { "Read" } th { "File" } th { span.unseen { "Actions" } } } }
                tbody {
                    @for flag in &agent.flags { (flag_row(visit, agent, flag, changes)) }
                    (switch_rows(visit, agent))
                    @for service in services {
                        tr.unknown[!status.online] id={ "service-" (status.name) "/" (service) } {
                            td { b { (service) } div.sub { "service" } }
                            td.wide colspan="3" { (under_way(visit, &status.name, service, changes)) }
                            td.actions { @if status.online { (Verb::Restart.button(&format!("{}/{service}", status.name))) } }
                        }
                    }
                }
            }
        }
    }
}

fn flag_row(visit: &Visit, agent: &Agent, flag: &v1::Flag, changes: &[AgentChange]) -> Markup {
    let is_current = agent.flags_unknown.is_none();
    let name = flag_name(flag);
    let subject = format!("{}/{name}", agent.status.name);
    html! {
        tr.unknown[!is_current] id={ "flag-" (subject) } {
            td { b { (name) } div.sub { "flag" @if let Some(service) = &flag.restart { " · restarts " (service) } } }
            td {
                (value(flag, is_current))
                @if is_current && let Some(error) = &flag.error { div.sub { (prose(error)) } }
                @if !is_current && let Some(was) = &flag.value { div.sub { "was " (excerpt(was, 60)) } }
                (under_way(visit, &agent.status.name, name, changes))
            }
            td.tight { @if let Ok(at) = flag.read_at.parse() { (visit.absolute(at)) } }
            td.wide { code.path { (flag.file) } }
            td.actions {
                @if is_current && !flag.values.is_empty() {
                    (Verb::Set.button(&subject))
                    @if !flag.nothing_to_restore { (Verb::Restore.button(&subject)) }
                }
            }
        }
    }
}

fn switch_rows(visit: &Visit, agent: &Agent) -> Markup {
    let online = agent.status.online;
    let row = |name: &str, kind: &str, state: Option<SwitchState>, cause: Option<&String>, source: &str| {
        html! {
            tr.unknown[!online] {
                td { b { (name) } div.sub { (kind) } }
                td {
                    @match state {
                        Some(state) if online => { (switch_tag(state)) @if let Some(cause) = cause { div.sub { (prose(cause)) } } },
                        _ => { (tag(Tone::Quiet, "unknown")) @if let Some(state) = state { div.sub { "was " (switch_look(state).1) } } },
                    }
                }
                td.tight { @if let Some(at) = agent.switches_read_at() { (visit.absolute(at)) } }
                td.wide colspan="2" { code.path { (source) } }
            }
        }
    };
    let master_off = agent.last_online.as_ref().and_then(|status| status.master_off);
    let master = master_off.map(|off| if off { SwitchState::Off } else { SwitchState::On });
    html! {
        (row("everything", "master switch", master, None, "lantern-agent off, lantern-agent on"))
        @for switch in agent.switches() {
            @let kind = if switch.jobs.is_empty() { "switch on a store's writes" } else { "switch on jobs" };
            (row(governed(switch), kind, Some(switches::state(switch)), switch.cause.as_ref(), &switch.file))
        }
    }
}

/// The changes of this flag or service that are waiting, have a revert to come, or have failed unseen.
fn under_way(visit: &Visit, agent: &str, name: &str, changes: &[AgentChange]) -> Markup {
    let concerns = |change: &Change| match change.revert_at {
        Some(_) => change.timed_flags().contains(&name),
        None => change.names.iter().any(|each| each == name),
    };
    let own = changes.iter().filter(|found| *found.agent == *agent && concerns(&found.change));
    html! {
        @for found @ AgentChange { change, .. } in own {
            div.sub {
                a href=(change_path(&change.id)) {
                    @match change.revert_at {
                        Some(_) if change.is_held() => { "held for an experiment, by " (change.by) },
                        Some(at) => { "revert due " (visit.relative(at)) },
                        None if change.state.has_ended() => { (Standing::of_change(change)) ": " (found.title()) },
                        None => { (Standing::of_change(change)) ": " (excerpt(&change.outcome, 200)) },
                    }
                }
            }
        }
    }
}

/// Without its agent.
pub fn flag_name(flag: &v1::Flag) -> &str {
    flag.flag.split_once('/').map_or(&flag.flag, |(_, name)| name)
}

pub fn value(flag: &v1::Flag, is_current: bool) -> Markup {
    match (&flag.error, &flag.value) {
        _ if !is_current => tag(Tone::Quiet, "unknown"),
        (Some(_), _) => tag(Tone::Bad, "unreadable"),
        (None, Some(value)) => html! { code.value { (excerpt(value, 60)) } },
        (None, None) => html! { span.quiet { "unset" } },
    }
}

pub fn switch_tag(state: SwitchState) -> Markup {
    let (tone, word) = switch_look(state);
    tag(tone, word)
}

fn switch_look(state: SwitchState) -> (Tone, &'static str) {
    match state {
        SwitchState::On => (Tone::Good, "on"),
        SwitchState::Shadow => (Tone::Warn, "shadow"),
        SwitchState::Off => (Tone::Warn, "off"),
        SwitchState::Unclear | SwitchState::Unspecified => (Tone::Bad, "unclear"),
    }
}

pub fn presence(agent: &v1::AgentStatus) -> Markup {
    match (agent.online, agent.draining()) {
        (false, _) => tag(Tone::Bad, "offline"),
        (true, true) => tag(Tone::Warn, "draining"),
        (true, false) => tag(Tone::Good, "online"),
    }
}

pub fn seen(visit: &Visit, agent: &v1::AgentStatus) -> Markup {
    html! { span.quiet { @if let Some(at) = time(&agent.seen_at) { "seen " (visit.relative(at)) } @else { "never seen" } } }
}

pub fn read_at(visit: &Visit, at: Option<Timestamp>) -> Markup {
    html! { @if let Some(at) = at { span.quiet { "read " (visit.relative(at)) } } }
}
