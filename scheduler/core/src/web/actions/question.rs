//! The confirmation pages: the API's preview of an order, and the form that gives it.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, html};

use super::form::{BASIS, Form, ID, MORE_PARAMS, PARAM};
use crate::api::Preview;
use crate::web::login::Visit;
use crate::web::page::{Pace, Problem, Shown, Tab};
use crate::web::verb::Verb;
use crate::web::widgets::{change_path, fact, job_path, prose, run_path, sentence};

pub async fn ask(visit: &Visit, form: &Form) -> Shown {
    match preview(visit, form).await {
        Ok(preview) => Ok(question(visit, form, &preview, None).await),
        Err(problem) if problem.status == StatusCode::CONFLICT => Ok(dead_end(visit, form, &problem.cause)),
        Err(problem) => Err(problem),
    }
}

/// After a refusal, as things stand now.
pub async fn ask_again(visit: &Visit, form: &Form, refusal: Problem) -> Response {
    let preview = match preview(visit, form).await {
        Ok(preview) => preview,
        Err(problem) if problem.status == StatusCode::CONFLICT => {
            return (refusal.status, dead_end(visit, form, &problem.cause)).into_response();
        }
        // The form can be sent again once the agent is back, and is then held to what it first showed.
        Err(problem) if problem.status == StatusCode::SERVICE_UNAVAILABLE => Preview {
            button: "Try again",
            may_restart: form.get("force").is_some(),
            basis: form.basis().unwrap_or_default().to_owned(),
            ..Preview::default()
        },
        Err(_) => return refusal.into_response(),
    };
    (refusal.status, question(visit, form, &preview, Some(&refusal.cause)).await).into_response()
}

async fn preview(visit: &Visit, form: &Form) -> Result<Preview, Problem> {
    Ok(visit.api.preview(&form.bare_order()?).await?)
}

async fn question(visit: &Visit, form: &Form, preview: &Preview, refusal: Option<&str>) -> Html<String> {
    // A snooze's own title names a duration, which here is still to be typed.
    let title =
        if form.verb == Verb::Snooze || preview.title.is_empty() { plain_title(form) } else { preview.title.clone() };
    let fields = match form.verb {
        Verb::Run => run_fields(visit, form).await,
        Verb::Snooze => duration("For", form.get("for").or(Some("1h"))),
        Verb::Set => value_fields(form, &preview.choices),
        _ => html! {},
    };
    let (tab, back) = origin(form);
    let content = html! {
        form.card.dialog method="post" action=(form.verb.path(&form.subject)) {
            h1 { (title) "?" }
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { (sentence(refusal)) } }
            @if !preview.facts.is_empty() { dl.facts { @for (name, value) in &preview.facts { (fact(name, prose(value))) } } }
            @if !preview.effects.is_empty() { p #effects { (prose(&preview.effects.join(" "))) } }
            (fields)
            @if form.verb != Verb::Withdraw { (reason_fields(form, preview)) }
            input type="hidden" name=(ID) value=(form.id);
            input type="hidden" name=(BASIS) value=(preview.basis);
            // The script changes this when the page is come back to, which makes the next sending a new one.
            input type="hidden" name="round" value=(form.get("round").unwrap_or("0"));
            (visit.token_field())
            div.buttons { button.button.primary { (preview.button) } a.button href=(back) { "Go back" } }
        }
    };
    visit.page(tab, &title, Pace::Still, content)
}

/// In place of a question that has no yes.
fn dead_end(visit: &Visit, form: &Form, cause: &str) -> Html<String> {
    let (tab, back) = origin(form);
    let title = plain_title(form);
    let content = html! {
        section.card.dialog {
            h1 { (title) }
            p.notice.warn role="alert" { "That cannot be done: " (prose(cause)) }
            div.buttons { a.button href=(back) { "Go back" } }
        }
    };
    visit.page(tab, &title, Pace::Still, content)
}

fn plain_title(form: &Form) -> String {
    format!("{} {}", form.verb.label(), form.subject)
}

/// Where its button is.
fn origin(form: &Form) -> (Tab, String) {
    match form.verb {
        Verb::Run | Verb::Pause | Verb::Snooze | Verb::Resume => (Tab::Jobs, job_path(&form.subject)),
        Verb::Cancel => (Tab::Runs, run_path(&form.subject)),
        Verb::Set | Verb::Restore | Verb::Restart => (Tab::Flags, "/flags".into()),
        Verb::Undo | Verb::Withdraw => (Tab::Changes, change_path(&form.subject)),
    }
}

async fn run_fields(visit: &Visit, form: &Form) -> Markup {
    let job = visit.api.job(form.subject.clone()).await.ok();
    let mut params = form.params();
    if let Some(job) = &job {
        // An earlier run may have had one that the job has dropped since.
        params.retain(|name, _| job.kind.takes_param(name));
        params = job.params(&params);
    }
    html! {
        @for (name, value) in &params {
            label { (name) input type="text" name={ (PARAM) (name) } autocapitalize="none" value=(value); }
        }
        @if job.is_some_and(|job| job.kind.agent_command().is_some()) {
            label {
                "Other parameters of the agent's command, as a NAME=VALUE on each line"
                textarea name=(MORE_PARAMS) rows="2" autocapitalize="none" { (form.get(MORE_PARAMS).unwrap_or_default()) }
            }
        }
        (checkbox("dry_run", "Only rehearse: change nothing, and send nothing", form))
    }
}

fn value_fields(form: &Form, choices: &[String]) -> Markup {
    let chosen = form.value();
    html! {
        @if choices.is_empty() {
            label { "New value" input type="text" name="value" required autocapitalize="none" value=[chosen]; }
        } @else {
            fieldset {
                legend { "New value" }
                @for value in choices {
                    label.choice { input type="radio" name="value" required value=(value) checked[chosen == Some(value)]; code { (value) } }
                }
            }
        }
        (duration("Put the old value back after (leave it blank to keep the new one)", form.get("for")))
    }
}

fn reason_fields(form: &Form, preview: &Preview) -> Markup {
    html! {
        label { "Reason, for the record" input type="text" name="reason" maxlength="500" value=[form.get("reason")]; }
        @if preview.may_restart { (checkbox("force", "Restart without waiting for it to be idle (needs a reason)", form)) }
    }
}

fn duration(label: &str, value: Option<&str>) -> Markup {
    html! {
        label { (label) input type="text" name="for" list="durations" placeholder="30m, 2h, 7d" autocapitalize="none" value=[value]; }
        datalist #durations { @for span in ["15m", "1h", "4h", "24h", "7d"] { option value=(span) {} } }
    }
}

fn checkbox(name: &str, label: &str, form: &Form) -> Markup {
    html! { label.choice { input type="checkbox" name=(name) checked[form.get(name).is_some()]; (label) } }
}
