//! One change as it waits, works and ends.

use std::time::Duration;

use axum::Extension;
use axum::extract::Path;
use lantern_base::state::State;
use lantern_jobs::change::{Change, ChangeKind};
use lantern_jobs::outline::{Outline, Section};
use maud::{Markup, html};
use serde_json::Value;

use super::sections::section;
use crate::api::{AgentChange, Order};
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::prose::linked;
use crate::web::seen;
use crate::web::standing::Standing;
use crate::web::verb::Verb;
use crate::web::widgets::{change_path, fact, job_path, prose, run_path, sentence};

/// How long the page waits for the agent to say whether an undo would work.
const UNDO_PATIENCE: Duration = Duration::from_secs(1);
const TABLE_ROWS: usize = 100;

pub async fn show(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Shown {
    let known = visit.api.change(&id).await?;
    let AgentChange { agent, change } = &known.reported;
    let title = known.reported.title();
    let is_open = !change.state.has_ended() || change.revert_at.is_some();
    let is_unknown = is_open && !visit.api.agents().await?.iter().any(|each| each.online && each.name == **agent);
    let is_unseen =
        change.state.is_failure() && visit.api.unseen_changes().await?.iter().any(|each| each.change.id == change.id);
    let standing = match known.late_cancel {
        Some(_) => Standing::doubtful(change.state, "cancel too late"),
        None => Standing::of_change(change),
    };
    let undo = check_undo(&visit, change).await;
    let undone_by = match &change.undone_by {
        Some(undo) => visit.api.change(undo).await.ok().map(|undo| undo.reported.change),
        None => None,
    };
    let sections = sections(&visit, change);
    let content = html! {
        div.heading #top {
            h1 { (title) " " (standing) }
            div.buttons {
                (while_waiting(&known.reported))
                @if undo == Some(Ok(())) { (Verb::Undo.button(&change.id)) }
                @if is_unseen { (seen::button(&visit, &id, None, &change_path(&id))) }
            }
        }
        @if is_unknown { p.notice.warn { (agent) " is offline. This is the last that it reported; how the change stands now is unknown." } }
        p #outcome class={ "notice " (standing.tone.class()) } { (prose(&change.outcome)) }
        @if let Some(by) = &known.late_cancel { p.notice.warn { "The cancel by " (by) " came too late, so the change was made." } }
        @if change.state == State::Waiting && let Some(why) = change.withdrawal_obstacle() { p.notice.idle { (sentence(&why)) "." } }
        @if let Some(Err(why)) = &undo { p #no-undo .notice.idle { "It cannot be undone now: " (prose(why)) } }
        @if let Some(job) = &known.paused_job {
            p.notice.warn { "This paused " a href=(job_path(job)) { (job) } ", so that it would not write the same again." }
        }
        section.card #facts { (facts(&visit, change, undone_by.as_ref())) @for each in &sections { (section(each)) } }
    };
    Ok(visit.page(Tab::Changes, &title, if change.state.has_ended() { Pace::Live } else { Pace::Quick }, content))
}

/// What can be done about a change that waits. Only another set calls a revert off.
pub fn while_waiting(AgentChange { agent, change }: &AgentChange) -> Markup {
    html! {
        @if change.state == State::Waiting {
            @if change.withdrawal_obstacle().is_none() { (Verb::Withdraw.button(&change.id)) }
            @if change.kind == ChangeKind::Revert {
                @for flag in &change.names { (Verb::Set.filled_button(&format!("Set {flag}"), &format!("{agent}/{flag}"), "")) }
            }
        }
    }
}

/// `None` if the record alone rules an undo out. Otherwise the agent has its say, unless it is slow.
async fn check_undo(visit: &Visit, change: &Change) -> Option<Result<(), String>> {
    if change.undo_obstacle().is_some() {
        return None;
    }
    let order = Order::Undo { change: change.id.to_string() };
    Some(match tokio::time::timeout(UNDO_PATIENCE, visit.api.preview(&order)).await {
        Ok(Err(refusal)) => Err(refusal.message().to_owned()),
        Ok(Ok(_)) | Err(_) => Ok(()),
    })
}

fn facts(visit: &Visit, change: &Change, undone_by: Option<&Change>) -> Markup {
    let link = |id: &str| html! { a href=(change_path(id)) { (id) } };
    html! {
        dl.facts {
            (fact("Made", visit.both(change.at)))
            (fact("By", &change.by))
            @if let Some(why) = &change.why { (fact("Reason", linked(why))) }
            @if change.forced { (fact("Forced", "the wait for an idle service was overridden")) }
            @if let Some(at) = change.revert_at { (fact("Revert due", visit.both(at))) }
            @if let Some(id) = &change.undoes { (fact("Undoes", link(id))) }
            @if let Some(id) = &change.undone_by {
                (fact("Undone by", html! { (link(id)) @if let Some(undo) = undone_by { " " (Standing::of_change(undo)) } }))
            }
            @if let Some(job) = &change.job { (fact("Job", html! { a href=(job_path(job)) { (job) } })) }
            @if let Some(run) = &change.run { (fact("Run", html! { a href=(run_path(run)) { (run) } })) }
            @for backup in &change.backups { (fact("Backup", html! { code { (backup) } })) }
            (fact("Change", html! { code { (change.id) } }))
        }
    }
}

/// The figures of its kind, with a section for each that has parts.
fn sections(visit: &Visit, change: &Change) -> Vec<Section> {
    let mut outline = Outline::new(TABLE_ROWS, &visit.zone);
    let has_parts = |value: &Value| value.is_object() || value[0].is_object();
    for (name, value) in change.facts.iter().filter(|(_, value)| !has_parts(value)) {
        outline.fact(name, value);
    }
    for (name, value) in change.facts.iter().filter(|(_, value)| has_parts(value)) {
        outline.section(name);
        match value.as_array() {
            Some(rows) => outline.figures(rows),
            None => outline.facts(value),
        };
    }
    outline.finish()
}
