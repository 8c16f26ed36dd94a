//! The button that marks a failure as seen. It changes nothing but the list, so it asks for no confirmation.

use axum::Extension;
use axum::response::Redirect;
use lantern_proto::v1;
use maud::{Markup, html};

use super::login::{Submitted, Visit, own_path};
use super::page::Problem;

/// `subject` is a change, or a job that has had so many `failures`. `back` is the page that the button is on.
pub fn button(visit: &Visit, subject: &str, failures: Option<u64>, back: &str) -> Markup {
    html! {
        form.seen method="post" action="/seen" {
            input type="hidden" name="subject" value=(subject);
            @if let Some(failures) = failures { input type="hidden" name="failures" value=(failures); }
            input type="hidden" name="back" value=(back);
            (visit.token_field())
            button.button aria-label={ "Mark as seen: " (subject) } { "Mark as seen" }
        }
    }
}

pub async fn mark(Extension(visit): Extension<Visit>, form: Submitted) -> Result<Redirect, Problem> {
    let subject = form.get("subject").unwrap_or_default().to_owned();
    let failures = form.get("failures").and_then(|count| count.parse().ok());
    visit.api.mark_seen(v1::SeenRequest { subject, failures }).await?;
    Ok(Redirect::to(form.get("back").and_then(own_path).unwrap_or("/")))
}
