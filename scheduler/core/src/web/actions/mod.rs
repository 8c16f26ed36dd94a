//! All that the dashboard can change. A GET of `/do/VERB/SUBJECT` asks for confirmation, and a POST does it.

mod question;

use std::time::Duration;

use axum::Extension;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use lantern_base::names::ChangeId;
use lantern_proto::v1;
use lantern_proto::v1::change_action::Action;
use tokio_stream::StreamExt;

use super::login::{Submitted, Visit};
use super::page::{Problem, Shown};
use super::verb::Verb;
use super::widgets::{change_path, job_path, run_path};

/// How long an agent has to say that it took a change on.
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(20);
/// Starts the names of the fields that hold a command's parameters.
const PARAM: &str = "param.";

pub async fn confirm(Extension(visit): Extension<Visit>, Path((verb, subject)): Path<(Verb, String)>) -> Shown {
    question::page(&visit, verb, &subject, &Submitted::default(), None).await
}

/// A refusal brings the form back, with the cause and all that was typed.
pub async fn perform(
    Extension(visit): Extension<Visit>,
    Path((verb, subject)): Path<(Verb, String)>,
    form: Submitted,
) -> Response {
    match carry_out(&visit, verb, subject.clone(), &form).await {
        Ok(next) => Redirect::to(&next).into_response(),
        Err(problem) => match question::page(&visit, verb, &subject, &form, Some(&problem.cause)).await {
            Ok(page) => (problem.status, page).into_response(),
            Err(_) => problem.into_response(),
        },
    }
}

/// Gives the page that shows what came of it.
async fn carry_out(visit: &Visit, verb: Verb, subject: String, form: &Submitted) -> Result<String, Problem> {
    let api = &visit.api;
    let lasting = form.get("for").map(String::from);
    let reason = form.get("reason").map(String::from);
    match verb {
        Verb::Run => run(visit, subject, form).await,
        Verb::Snooze if lasting.is_none() => Err(Problem::new(StatusCode::BAD_REQUEST, "say for how long, such as 2h")),
        Verb::Pause | Verb::Snooze => {
            Ok(job_path(&api.pause(v1::PauseRequest { job: subject, lasting, reason }).await?.name))
        }
        Verb::Resume => Ok(job_path(&api.resume(v1::NamedOrder { name: subject, reason }).await?.name)),
        Verb::Cancel => Ok(run_path(&api.cancel(v1::NamedOrder { name: subject, reason }).await?.id)),
        Verb::Set => {
            let (agent, flag) = target(&subject)?;
            let value = form.0.get("value").cloned();
            let value = value.ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "choose a value"))?;
            change(visit, agent, Action::SetFlag(v1::SetFlag { flag: flag.into(), value, lasting }), form).await
        }
        Verb::Restore => {
            let (agent, flag) = target(&subject)?;
            change(visit, agent, Action::RestoreFlag(flag.into()), form).await
        }
        Verb::Restart => {
            let (agent, service) = target(&subject)?;
            change(visit, agent, Action::Restart(service.into()), form).await
        }
        Verb::Undo => change(visit, "", Action::Undo(subject), form).await,
        Verb::Withdraw => {
            let agent = api.change(&subject).await?.reported.agent.to_string();
            api.cancel_change(v1::ChangeRequest { id: subject.clone(), agent, ..Default::default() }).await?;
            Ok(change_path(&subject))
        }
    }
}

fn target(subject: &str) -> Result<(&str, &str), Problem> {
    subject.split_once('/').ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("{subject:?} is not AGENT/NAME")))
}

async fn run(visit: &Visit, job: String, form: &Submitted) -> Result<String, Problem> {
    let params = form.0.iter().filter_map(|(name, value)| Some((name.strip_prefix(PARAM)?.to_owned(), value.clone())));
    let dry_run = form.get("dry_run").is_some();
    let reason = form.get("reason").map(String::from);
    let request = v1::RunRequest { job: job.clone(), dry_run, detach: true, params: params.collect(), reason };
    let runs: Result<Vec<v1::Run>, _> = visit.api.run_job(request).await?.collect().await;
    Ok(if let [run] = &runs?[..] { run_path(&run.id) } else { job_path(&job) })
}

async fn change(visit: &Visit, agent: &str, action: Action, form: &Submitted) -> Result<String, Problem> {
    // The form carries the change's id, so sending it twice makes one change.
    let id = form.get("change").map_or_else(|| ChangeId::random().to_string(), String::from);
    if visit.api.change(&id).await.is_ok() {
        return Ok(change_path(&id));
    }
    let force = form.get("force").is_some();
    let reason = form.get("reason").map(String::from);
    if force && reason.is_none() {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "give a reason for not waiting, since that is recorded"));
    }
    let action = Some(v1::ChangeAction { action: Some(action) });
    let request = v1::ChangeRequest { id, agent: agent.to_owned(), action, reason, force };
    let mut progress = visit.api.make_change(request).await?;
    match tokio::time::timeout(ACKNOWLEDGEMENT, progress.next()).await {
        Ok(Some(change)) => Ok(change_path(&change?.id)),
        _ => Err(Problem::new(
            StatusCode::GATEWAY_TIMEOUT,
            "the agent has not answered yet, and may still make the change; look under Changes before you send it again",
        )),
    }
}
