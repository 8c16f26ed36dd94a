//! The list of changes.

use axum::Extension;
use axum::extract::Query;
use lantern_base::state::State;
use lantern_base::text::excerpt;
use lantern_jobs::change::Change;
use lantern_proto::v1;
use maud::{Markup, html};
use serde::Deserialize;

use super::change::while_waiting;
use crate::api::AgentChange;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::prose::linked;
use crate::web::standing::Standing;
use crate::web::verb::Verb;
use crate::web::widgets::{Tone, change_path, prose, tag};

const PAGE_CHANGES: u32 = 50;
const MOST_PAGES: u32 = 100;

#[derive(Deserialize)]
pub struct Page {
    page: Option<u32>,
}

pub async fn list(Extension(visit): Extension<Visit>, Query(Page { page }): Query<Page>) -> Shown {
    let page = page.unwrap_or(1).clamp(1, MOST_PAGES);
    let (open, latest, agents) = tokio::try_join!(
        visit.api.open_changes(),
        visit.api.latest_changes(page * PAGE_CHANGES + 1),
        visit.api.agents()
    )?;
    let has_older = latest.len() > (page * PAGE_CHANGES) as usize;
    let on_page = latest.iter().skip(((page - 1) * PAGE_CHANGES) as usize).take(PAGE_CHANGES as usize);
    let changes: Vec<AgentChange> =
        on_page.filter(|each| open.iter().all(|open| open.change.id != each.change.id)).cloned().collect();
    let since = Since { latest: &latest, agents: &agents };
    let content = html! {
        div.heading #top { h1 { "Changes" } p.quiet { "On every agent, newest first" } }
        @if !open.is_empty() { section.card #open { header { h2 { "Under way, or with a revert to come" } } (table(&visit, &open, &since)) } }
        section.card #ended {
            @if changes.is_empty() { p.empty { @if open.is_empty() { "No changes yet." } @else { "No others." } } } @else { (table(&visit, &changes, &since)) }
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

/// What has become of things since the listed changes.
struct Since<'a> {
    /// Newest first, down to the end of the page.
    latest: &'a [AgentChange],
    agents: &'a [v1::AgentStatus],
}

impl Since<'_> {
    /// As far as the record shows. The change's own page asks the agent.
    fn allows_undo(&self, AgentChange { agent, change }: &AgentChange) -> bool {
        let later = self.latest.iter().take_while(|each| each.change.id != change.id);
        let mut later = later.filter(|each| each.agent == *agent).map(|each| &each.change);
        let is_online = self.agents.iter().any(|each| each.online && each.name == **agent);
        is_online && change.undo_obstacle().is_none() && !later.any(|later| writes_over(later, change))
    }

    /// One that restored no row leaves the change standing, so this may be only a try.
    fn undo_of(&self, change: &Change) -> Option<&Change> {
        self.latest
            .iter()
            .map(|each| &each.change)
            .find(|each| each.undoes.as_ref() == Some(&change.id) && each.state == State::Succeeded)
    }
}

/// Whether `later` has since set one of the flags, or installed one of the files, and still stands.
fn writes_over(later: &Change, change: &Change) -> bool {
    let stands = later.changed_at().is_some() && later.undone_by.is_none();
    stands && !change.may_quote_a_store() && change.names.iter().any(|name| later.affects(name))
}

fn table(visit: &Visit, changes: &[AgentChange], since: &Since<'_>) -> Markup {
    html! {
        table.list {
            thead { tr { th { "State" } th { "When" } th { "Change" } th { "By" } th { span.unseen { "Actions" } } } }
            tbody {
                @for each @ AgentChange { change, .. } in changes {
                    tr id={ "change-" (change.id) } {
                        td.tight { (Standing::of_change(change)) }
                        td.tight { (visit.absolute(change.at)) }
                        td.wide {
                            a.name href=(change_path(&change.id)) { (each.title()) } " "
                            @if change.forced { (tag(Tone::Warn, "forced")) }
                            @match since.undo_of(change) {
                                Some(undo) if undo.shortfall().is_some() => (tag(Tone::Warn, &format!("its undo {}", Standing::of_change(undo).words))),
                                _ => @if change.undone_by.is_some() { (tag(Tone::Quiet, "undone")) },
                            }
                            @if let Some(at) = change.revert_at { span.tag.busy { "revert due " (visit.relative(at)) } }
                            @if let Some(why) = &change.why { " " q { (linked(&excerpt(why, 120))) } }
                            div.sub { (prose(&excerpt(&change.outcome, 240))) }
                        }
                        td.tight.quiet { (excerpt(&change.by, 40)) }
                        td.actions { (while_waiting(each)) @if since.allows_undo(each) { (Verb::Undo.button(&change.id)) } }
                    }
                }
            }
        }
    }
}
