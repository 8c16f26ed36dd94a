//! The confirmation pages: what is about to happen, and the form that makes it so.

use axum::http::StatusCode;
use lantern_base::names::ChangeId;
use lantern_jobs::change::ChangeKind;
use maud::{Markup, html};

use super::{PARAM, target};
use crate::web::login::{Submitted, Visit};
use crate::web::page::{Pace, Problem, Shown, Tab};
use crate::web::verb::Verb;
use crate::web::widgets::{change_path, change_title, fact, job_path, prose, run_path, sentence, state};

struct Question {
    title: String,
    /// What will happen, and the fields.
    body: Markup,
    button: &'static str,
    tab: Tab,
    back: String,
}

pub async fn page(visit: &Visit, verb: Verb, subject: &str, form: &Submitted, refusal: Option<&str>) -> Shown {
    let Question { title, body, button, tab, back } = match verb {
        Verb::Run | Verb::Pause | Verb::Snooze | Verb::Resume => of_job(visit, verb, subject, form).await?,
        Verb::Cancel => of_run(visit, subject).await?,
        Verb::Set | Verb::Restore => of_flag(visit, verb, subject, form).await?,
        Verb::Restart => of_service(subject, form)?,
        Verb::Undo | Verb::Withdraw => of_change(visit, verb, subject, form).await?,
    };
    let content = html! {
        form.card.dialog method="post" action=(verb.path(subject)) {
            h1 { (title) "?" }
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { (sentence(refusal)) } }
            (body)
            (visit.token_field())
            div.buttons { button.button.primary { (button) } a.button href=(back) { "Go back" } }
        }
    };
    Ok(visit.page(tab, &title, Pace::Still, content))
}

async fn of_job(visit: &Visit, verb: Verb, name: &str, form: &Submitted) -> Result<Question, Problem> {
    let job = visit.api.job(name.to_owned()).await?;
    let skipped = "Each due time meanwhile is recorded as skipped. A run that is under way carries on.";
    let (button, body) = match verb {
        Verb::Pause => ("Pause", html! { p { "It stays paused until you resume it. " (skipped) } }),
        Verb::Snooze => (
            "Snooze",
            html! { p { "It resumes by itself. " (skipped) } (duration("For", form.get("for").or(Some("1h")))) },
        ),
        Verb::Resume => {
            ("Resume", html! { p { "It runs from its next due time. The times that it skipped stay skipped." } })
        }
        _ => (
            "Run",
            html! {
                p {
                    "This starts one run now, and leaves the schedule as it is. "
                    (job.kind.consequence().unwrap_or_default())
                    @if !job.send.is_empty() { " The result is sent to " (job.send.join(", ")) "." }
                }
                @for (param, value) in job.params(&Default::default()) {
                    @let field = format!("{PARAM}{param}");
                    label { (param) input type="text" name=(field) value=(form.0.get(&field).unwrap_or(&value)); }
                }
                (checkbox("dry_run", "Only rehearse: change nothing, and send nothing", form))
            },
        ),
    };
    Ok(Question { title: format!("{button} {name}"), body, button, tab: Tab::Overview, back: job_path(name) })
}

async fn of_run(visit: &Visit, id: &str) -> Result<Question, Problem> {
    let run = visit.api.run(id).await?;
    let body = html! {
        p { "Its processes are ended, and it stays on record as cancelled." }
        dl.facts { (fact("Run", html! { code { (id) } })) (fact("Now", html! { (run.state) ": " (prose(&run.reason)) })) }
    };
    let title = format!("Cancel this run of {}", run.job);
    Ok(Question { title, body, button: "Cancel the run", tab: Tab::Runs, back: run_path(id) })
}

async fn of_flag(visit: &Visit, verb: Verb, subject: &str, form: &Submitted) -> Result<Question, Problem> {
    target(subject)?;
    let flag = visit.api.read_flags(subject).await?.pop();
    let flag = flag.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("there is no flag {subject}")))?;
    let chosen = form.0.get("value");
    let body = html! {
        dl.facts {
            (fact("Now", html! {
                @match (&flag.error, &flag.value) {
                    (Some(error), _) => { "unreadable: " (prose(error)) },
                    (None, Some(value)) => code { (value) },
                    (None, None) => "unset",
                }
                @if let Ok(at) = flag.read_at.parse() { span.quiet { " read " (visit.absolute(at)) } }
            }))
            (fact("File", html! { code { (flag.file) } }))
        }
        @if verb == Verb::Restore {
            p { "This takes back the latest set of the flag that still stands, and checks the file against its backup." }
        } @else {
            @if flag.values.is_empty() {
                label { "New value" input type="text" name="value" required value=[chosen]; }
            } @else {
                fieldset {
                    legend { "New value" }
                    @for value in &flag.values {
                        label.choice { input type="radio" name="value" required value=(value) checked[chosen == Some(value)]; code { (value) } }
                    }
                }
            }
            (duration("Put the old value back after (leave it blank to keep the new one)", form.get("for")))
        }
        @if let Some(service) = &flag.restart { p { "The service " b { (service) } " restarts with it, once it is idle." } }
        (change_fields(form, flag.restart.is_some()))
    };
    let button = if verb == Verb::Restore { "Restore" } else { "Set" };
    Ok(Question { title: format!("{button} {subject}"), body, button, tab: Tab::Flags, back: "/flags".into() })
}

fn of_service(subject: &str, form: &Submitted) -> Result<Question, Problem> {
    target(subject)?;
    let body = html! {
        p { "The agent waits until the service is idle, restarts it, and checks its health. You can cancel while it waits." }
        (change_fields(form, true))
    };
    Ok(Question {
        title: format!("Restart {subject}"),
        body,
        button: "Restart",
        tab: Tab::Flags,
        back: "/flags".into(),
    })
}

async fn of_change(visit: &Visit, verb: Verb, id: &str, form: &Submitted) -> Result<Question, Problem> {
    let found = visit.api.change(id).await?.reported;
    let change = &found.change;
    let is_undo = verb == Verb::Undo;
    let is_writeback = change.kind == ChangeKind::Writeback;
    let body = html! {
        dl.facts {
            (fact("Change", change_title(&found)))
            (fact("Made", html! { (visit.absolute(change.at)) " by " (change.by) }))
            (fact("State", state(change.state)))
            (fact("Outcome", prose(&change.outcome)))
        }
        @if !is_undo {
            p { "A change can be cancelled only while it waits." }
        } @else if is_writeback {
            p { "This puts the rows back as they were. A job that would write them again is paused." }
        } @else {
            p { "This puts back what the change replaced. A service that goes with it restarts, once it is idle." }
        }
        @if is_undo { (change_fields(form, !is_writeback)) }
    };
    let title = if is_undo { "Undo this change" } else { "Cancel this change" };
    let button = if is_undo { "Undo" } else { "Cancel the change" };
    Ok(Question { title: title.into(), body, button, tab: Tab::Changes, back: change_path(id) })
}

fn change_fields(form: &Submitted, may_restart: bool) -> Markup {
    html! {
        input type="hidden" name="change" value=(ChangeId::random());
        label { "Reason, for the record" input type="text" name="reason" maxlength="500" value=[form.get("reason")]; }
        @if may_restart { (checkbox("force", "Restart without waiting for it to be idle (needs a reason)", form)) }
    }
}

fn duration(label: &str, value: Option<&str>) -> Markup {
    html! {
        label { (label) input type="text" name="for" list="durations" placeholder="30m, 2h, 7d" autocapitalize="none" value=[value]; }
        datalist #durations { @for span in ["15m", "1h", "4h", "24h", "7d"] { option value=(span) {} } }
    }
}

fn checkbox(name: &str, label: &str, form: &Submitted) -> Markup {
    html! { label.choice { input type="checkbox" name=(name) checked[form.get(name).is_some()]; (label) } }
}
