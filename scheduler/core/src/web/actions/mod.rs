//! The dashboard's orders. A GET of `/do/VERB/SUBJECT` asks for confirmation, and a POST does it.

mod form;
mod question;
mod sendings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use tokio_stream::StreamExt;

use super::Web;
use super::login::{Submitted, Visit};
use super::page::{Problem, Shown};
use super::verb::Verb;
use super::widgets::{change_path, job_path, run_path};
use crate::api::{Carried, Confirmation};
use form::Form;
pub use form::run_query;
pub use sendings::Sendings;

/// How long an agent has to say that it took a change on.
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(20);

/// The address may fill in fields.
pub async fn confirm(
    Extension(visit): Extension<Visit>,
    Path((verb, subject)): Path<(Verb, String)>,
    Query(fields): Query<BTreeMap<String, String>>,
) -> Shown {
    question::ask(&visit, &Form::fresh(verb, subject, fields)).await
}

/// A refusal brings the form back, with the cause and all that was typed.
pub async fn perform(
    State(web): State<Arc<Web>>,
    Extension(visit): Extension<Visit>,
    Path((verb, subject)): Path<(Verb, String)>,
    fields: Submitted,
) -> Result<Response, Problem> {
    let form = Form::sent(verb, subject, fields);
    // A task of its own, since a browser drops the first request of a double click.
    let sending = tokio::spawn(async move {
        match send_once(&web.sendings, &visit, &form).await {
            Ok(next) => Redirect::to(&next).into_response(),
            Err(problem) => question::ask_again(&visit, &form, problem).await,
        }
    });
    sending.await.map_err(|_| Problem::bug())
}

/// Gives the page that shows what came of it.
async fn send_once(sendings: &Sendings, visit: &Visit, form: &Form) -> Result<String, Problem> {
    let sent = sendings.of(&form.id);
    let mut sent = sent.lock().await;
    let digest = form.digest();
    if let Some(next) = sent.repeat_of(digest) {
        return Ok(next);
    }
    // Whoever goes back to correct a value or a duration has changed things themselves.
    let is_correction = sent.count() > 0 && matches!(form.verb, Verb::Set | Verb::Snooze);
    let confirmation = Confirmation {
        basis: if is_correction { None } else { form.basis().map(String::from) },
        change: sent.change_id(digest),
        reason: form.get("reason").map(String::from),
        force: form.get("force").is_some(),
    };
    let next = carry_out(visit, form, confirmation).await?;
    sent.note(digest, &next);
    Ok(next)
}

async fn carry_out(visit: &Visit, form: &Form, confirmation: Confirmation) -> Result<String, Problem> {
    if visit.api.change(&confirmation.change).await.is_ok() {
        return Ok(change_path(&confirmation.change));
    }
    if confirmation.force && confirmation.reason.is_none() {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "give a reason for not waiting, since that is recorded"));
    }
    match visit.api.carry_out(form.order()?, confirmation).await? {
        Carried::Runs(runs) => Ok(if let [run] = &runs[..] { run_path(&run.id) } else { job_path(&form.subject) }),
        Carried::Job(job) => Ok(job_path(&job.name)),
        Carried::Withdrawn(change) => Ok(change_path(&change)),
        Carried::Change(mut progress) => match tokio::time::timeout(ACKNOWLEDGEMENT, progress.next()).await {
            Ok(Some(change)) => Ok(change_path(&change?.id)),
            _ => Err(Problem::new(
                StatusCode::GATEWAY_TIMEOUT,
                "the agent has not answered yet, and may still make the change; look under Changes before you send it again",
            )),
        },
    }
}
