//! The rows that the raters differ on, one at a time, with a button and a key for each label.

use axum::Extension;
use axum::extract::{Path, Query};
use axum::response::{Html, Redirect};
use lantern_base::text::counted;
use lantern_jobs::review::{fields, keyed_labels};
use lantern_proto::v1;
use maud::{Markup, html};
use serde::Deserialize;

use crate::web::login::{Submitted, Visit};
use crate::web::page::{Pace, Problem, Shown, Tab};
use crate::web::widgets::{escaped, job_path, run_path};

/// The row that was dealt with last, if any. The page goes on from there.
#[derive(Deserialize)]
pub struct Place {
    run: Option<String>,
    row: Option<u32>,
}

pub async fn next(Extension(visit): Extension<Visit>, Query(place): Query<Place>) -> Shown {
    let waiting = visit.api.disputes(None).await?;
    let last = match place.run.as_deref().zip(place.row) {
        Some((run, row)) => visit.api.dispute(run, row).await.ok(),
        None => None,
    };
    let receipt = html! {
        @if let Some(last) = &last {
            @if let Some(label) = &last.label {
                p.notice.good role="status" { "You labelled row " (last.row) " " b { (label) } ". " a href=(path(last)) { "Change that" } }
            }
        } @else if let Some(run) = &place.run {
            p.notice.good role="status" { "The review of " a href=(run_path(run)) { (run) } " is over." }
        }
    };
    let after_last = last.and_then(|last| {
        let end = waiting.iter().rposition(|dispute| dispute.run == last.run)?;
        let later = waiting.iter().find(|dispute| dispute.run == last.run && dispute.row > last.row);
        later.or(waiting.get(end + 1))
    });
    let Some(dispute) = after_last.or(waiting.first()) else {
        let content = html! {
            h1 { "No row waits for your review" }
            (receipt)
            p.quiet { "A row comes here when the raters of a job with " code { "adjudicator = \"operator\"" } " differ on it." }
        };
        return Ok(visit.page(Tab::Review, "Review", Pace::Slow, content));
    };
    Ok(page(&visit, dispute, &format!("{} to review", counted(waiting.len(), "row")), receipt))
}

pub async fn show(Extension(visit): Extension<Visit>, Path((run, row)): Path<(String, u32)>) -> Shown {
    let dispute = visit.api.dispute(&run, row).await?;
    let earlier =
        html! { @if let Some(label) = &dispute.label { p.notice.warn { "It is labelled " b { (label) } "." } } };
    Ok(page(&visit, &dispute, &format!("Row {row}"), earlier))
}

pub async fn label(
    Extension(visit): Extension<Visit>,
    Path((run, row)): Path<(String, u32)>,
    form: Submitted,
) -> Result<Redirect, Problem> {
    let next = after(&run, row);
    let label = form.0.get("label").cloned().unwrap_or_default();
    visit.api.label(v1::LabelRequest { run, row, label, replace: form.get("replace").is_some() }).await?;
    Ok(Redirect::to(&next))
}

/// It is never refreshed, so that no key labels another row than the one that was read.
fn page(visit: &Visit, dispute: &v1::Dispute, title: &str, notice: Markup) -> Html<String> {
    let content = html! {
        div.heading {
            h1 { (title) }
            p.quiet {
                a href=(job_path(&dispute.job)) { (dispute.job) }
                @if let Some(sample) = &dispute.sample { ", sample " (sample) }
                ", row " (dispute.row) " of " a href=(run_path(&dispute.run)) { "this run" }
            }
        }
        (notice)
        section.card.review {
            @if let Some(question) = &dispute.question { p.question { (question.trim()) } }
            dl {
                @for (name, value) in fields(dispute.values()) { div { dt { (name) } dd { (value) } } }
            }
            form #labels method="post" action=(path(dispute)) {
                (visit.token_field())
                @if dispute.label.is_some() { input type="hidden" name="replace" value="1"; }
                @for (key, label) in keyed_labels(&dispute.choices) {
                    @let key = (key < 10).then_some(key);
                    button.button name="label" value=(label) aria-keyshortcuts=[key] {
                        @if let Some(key) = key { kbd aria-hidden="true" { (key) } }
                        (label)
                    }
                }
                a.button href=(after(&dispute.run, dispute.row)) aria-keyshortcuts="s" { kbd aria-hidden="true" { "s" } "Skip" }
            }
        }
        script type="module" src="/assets/review.js" {}
    };
    visit.page(Tab::Review, "Review", Pace::Still, content)
}

fn path(dispute: &v1::Dispute) -> String {
    format!("/review/{}/{}", escaped(&dispute.run), dispute.row)
}

fn after(run: &str, row: u32) -> String {
    format!("/review?run={}&row={row}", escaped(run))
}
