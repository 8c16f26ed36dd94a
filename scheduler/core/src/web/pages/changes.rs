//! The list of changes, and one change as it waits, works and ends.

use axum::Extension;
use axum::extract::{Path, Query};
use lantern_base::state::State;
use lantern_base::text::excerpt;
use lantern_jobs::change::Change;
use maud::{Markup, html};
use serde::Deserialize;

use crate::api::{AgentChange, undo_obstacle, withdrawal_obstacle};
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::verb::Verb;
use crate::web::widgets::{Tone, change_path, fact, job_path, look, prose, run_path, state, tag};

const PAGE_CHANGES: u32 = 50;
const MOST_PAGES: u32 = 100;

#[derive(Deserialize)]
pub struct Page {
    page: Option<u32>,
}

pub async fn list(Extension(visit): Extension<Visit>, Query(Page { page }): Query<Page>) -> Shown {
    let page = page.unwrap_or(1).clamp(1, MOST_PAGES);
    let (open, mut changes) =
        tokio::try_join!(visit.api.open_changes(), visit.api.latest_changes(page * PAGE_CHANGES + 1))?;
    let has_older = changes.len() > (page * PAGE_CHANGES) as usize;
    changes = changes.into_iter().skip(((page - 1) * PAGE_CHANGES) as usize).take(PAGE_CHANGES as usize).collect();
    changes.retain(|each| !open.iter().any(|open| open.change.id == each.change.id));
    let content = html! {
        div.heading #top { h1 { "Changes" } p.quiet { "On every agent, newest first" } }
        @if !open.is_empty() { section.card #open { header { h2 { "Under way, or with a revert to come" } } (table(&visit, &open)) } }
        section.card #ended {
            @if changes.is_empty() { p.empty { @if open.is_empty() { "No changes yet." } @else { "No others." } } } @else { (table(&visit, &changes)) }
            @if page > 1 || has_older {
                nav.pager aria-label="More changes" {
                    @if page > 1 { a.button rel="prev" href={ "/changes?page=" (page - 1) } { "Newer" } }
                    @if has_older && page < MOST_PAGES { a.button rel="next" href={ "/changes?page=" (page + 1) } { "Older" } }
                    @else if has_older { span.quiet { code { "lantern changes --limit 0" } " lists the older ones." } }
                }
            }
        }
    };
    Ok(visit.page(Tab::Changes, "Changes", Pace::Live, content))
}

pub async fn show(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Shown {
    let known = visit.api.change(&id).await?;
    let AgentChange { agent, change } = &known.reported;
    let title = known.reported.title();
    let is_open = !change.state.has_ended() || change.revert_at.is_some();
    let is_unknown = is_open && !visit.api.agents().await?.iter().any(|each| each.online && each.name == **agent);
    let content = html! {
        div.heading #top { h1 { (title) " " (state(change.state)) } div.buttons { (action(change)) } }
        @if is_unknown { p.notice.warn { (agent) " is offline. This is the last that it reported; how the change stands now is unknown." } }
        p #outcome class={ "notice " (look(change.state).0.class()) } { (prose(&change.outcome)) }
        @if let Some(job) = &known.paused_job {
            p.notice.warn { "This paused " a href=(job_path(job)) { (job) } ", so that it would not write the same again." }
        }
        section.card #facts { (facts(&visit, change)) }
    };
    Ok(visit.page(Tab::Changes, &title, if change.state.has_ended() { Pace::Live } else { Pace::Quick }, content))
}

fn action(change: &Change) -> Markup {
    html! {
        @if change.state == State::Waiting && withdrawal_obstacle(change).is_none() { (Verb::Withdraw.button(&change.id)) }
        @if undo_obstacle(change).is_none() { (Verb::Undo.button(&change.id)) }
    }
}

fn facts(visit: &Visit, change: &Change) -> Markup {
    let link = |id: &str| html! { a href=(change_path(id)) { (id) } };
    html! {
        dl.facts {
            (fact("Made", visit.both(change.at)))
            (fact("By", &change.by))
            @if let Some(why) = &change.why { (fact("Reason", why)) }
            @if change.forced { (fact("Forced", "the wait for an idle service was overridden")) }
            @if let Some(at) = change.revert_at { (fact("Revert due", visit.both(at))) }
            @if let Some(id) = &change.undoes { (fact("Undoes", link(id))) }
            @if let Some(id) = &change.undone_by { (fact("Undone by", link(id))) }
            @if let Some(run) = &change.run { (fact("Run", html! { a href=(run_path(run)) { (run) } })) }
            @for (name, value) in change.facts.iter().filter(|(_, value)| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())) {
                @let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                (fact(&name.replace('_', " "), html! { code { (excerpt(&text, 2000)) } }))
            }
            @for backup in &change.backups { (fact("Backup", html! { code { (backup) } })) }
            (fact("Change", html! { code { (change.id) } }))
        }
    }
}

fn table(visit: &Visit, changes: &[AgentChange]) -> Markup {
    html! {
        table.list {
            thead { tr { th { "State" } th { "When" } th { "Change" } th { "By" } th { span.unseen { "Actions" } } } }
            tbody {
                @for each @ AgentChange { change, .. } in changes {
                    tr id={ "change-" (change.id) } {
                        td.tight { (state(change.state)) }
                        td.tight { (visit.absolute(change.at)) }
                        td.wide {
                            a.name href=(change_path(&change.id)) { (each.title()) } " "
                            @if change.forced { (tag(Tone::Warn, "forced")) }
                            @if change.undone_by.is_some() { (tag(Tone::Quiet, "undone")) }
                            @if let Some(at) = change.revert_at { span.tag.busy { "revert due " (visit.relative(at)) } }
                            @if let Some(why) = &change.why { " " q { (excerpt(why, 120)) } }
                            div.sub { (prose(&excerpt(&change.outcome, 240))) }
                        }
                        td.tight.quiet { (excerpt(&change.by, 40)) }
                        td.actions { (action(change)) }
                    }
                }
            }
        }
    }
}
