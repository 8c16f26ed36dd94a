//! A job: its schedule, how long its runs take, its history and its file.

use axum::Extension;
use axum::extract::{Path, Query};
use lantern_base::moment::{self, ms_between};
use lantern_base::span::Span;
use lantern_base::text::counted;
use lantern_jobs::job::{Host, Job};
use lantern_proto::v1;
use maud::{Markup, html};

use super::runs::{self, Search};
use super::{attention, timeline, trend};
use crate::api::{KnownJob, RunSummary};
use crate::web::actions::run_query;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::standing::Standing;
use crate::web::verb::Verb;
use crate::web::widgets::{Tone, fact, job_path, prose, run_path, tag, time};

const BARS_PX: f64 = 110.0;
/// With fewer runs than this, the bars keep their width.
const FEWEST_BARS: usize = 24;

pub async fn show(Extension(visit): Extension<Visit>, Path(name): Path<String>, Query(search): Query<Search>) -> Shown {
    let (KnownJob { status, definition: job }, history) =
        tokio::try_join!(visit.api.find_job(name.clone()), runs::read(&visit, Some(name.clone()), search))?;
    let trend = trend::charts(&visit, job.as_deref()).await?;
    let content = html! {
        div.heading #top {
            h1 { (name) " " @if let Some(status) = &status { (tags(status)) } }
            @if job.is_some() && let Some(status) = &status {
                div.buttons {
                    (Verb::Run.button(&name))
                    (Verb::Run.filled_button("Rehearse", &name, &run_query(&Default::default(), true)))
                    @if status.paused { (Verb::Resume.button(&name)) } @else { (Verb::Pause.button(&name)) }
                    @if !status.paused || status.paused_until.is_some() { (Verb::Snooze.button(&name)) }
                }
            }
        }
        @if status.is_none() { p.notice.idle { "This job's file is gone. Its runs stay on record." } }
        @if let Some(error) = status.as_ref().and_then(|status| status.error.as_ref()) {
            p.notice.bad { (prose(error)) @if job.is_some() { br; "Its last good definition is in force." } }
        }
        @if let Some(status) = &status { (notices(&visit, status)) }
        div.pair #about {
            @if let Some((status, job)) = status.as_ref().zip(job.as_ref()) { (facts(&visit, status, job)) }
            (durations(&visit, history.runs()))
        }
        (trend)
        section.card #history { header { h2 { "History" } } (runs::table(&visit, &history, &job_path(&name))) }
        @if let Some(job) = &job {
            section.card #file { details { summary { "jobs/" (name) ".toml" } pre tabindex="0" { (job.source) } } }
        }
    };
    Ok(visit.page(Tab::Jobs, &name, Pace::Live, content))
}

fn notices(visit: &Visit, job: &v1::JobStatus) -> Markup {
    html! {
        @if let Some(why) = &job.off { p.notice.warn { "It is switched off: " (prose(why)) "." } }
        @if let Some(why) = &job.shadow { p.notice.warn { "It only rehearses: " (prose(why)) "." } }
        (attention::list(visit, &Vec::from_iter(attention::of_failures(job)), &job_path(&job.name)))
    }
}

pub fn tags(job: &v1::JobStatus) -> Markup {
    html! {
        @if job.error.is_some() { (tag(Tone::Bad, "broken")) }
        @if job.off.is_some() { (tag(Tone::Warn, "off")) } @else if job.shadow.is_some() { (tag(Tone::Warn, "shadow")) }
        @if job.late { (tag(Tone::Warn, "late")) }
        @if job.paused { (tag(Tone::Quiet, if job.paused_until.is_some() { "snoozed" } else { "paused" })) }
    }
}

fn facts(visit: &Visit, status: &v1::JobStatus, job: &Job) -> Markup {
    let host = match &job.host {
        Host::Bench => "the bench".to_owned(),
        Host::Agent(agent) => agent.to_string(),
        Host::Group(pattern) => format!("each of {pattern}"),
    };
    let stores: Vec<String> = job.snapshots().iter().map(ToString::to_string).collect();
    let coming = timeline::coming(status, Some(job));
    html! {
        section.card {
            header { h2 { "Schedule" } }
            dl.facts {
                (fact("Kind", html! { (job.kind.name()) ", on " (host) }))
                @if !stores.is_empty() { (fact("Snapshots", stores.join(", "))) }
                (fact("Due", job.trigger.to_string()))
                (fact("Limits", html! { "timeout " (job.timeout) ", retries " (job.retries) @if let Some(deadline) = job.deadline { ", deadline " (deadline) } }))
                @if let Some(until) = time(&status.paused_until) { (fact("Resumes", visit.both(until))) }
                @if let Some(progress) = &status.progress { (fact("Progress", prose(progress))) }
                @if let Some(awaited) = &status.waiting_for { (fact("Now", prose(awaited))) }
                (fact("Last success", time(&status.last_success_at).map_or(html! { "none" }, |at| visit.both(at))))
                @if !coming.is_empty() {
                    (fact("Coming", html! {
                        @for due in coming { div { (visit.both(due)) @if let Some(why) = timeline::skipped_as(status, due) { " " (tag(Tone::Quiet, why)) } } }
                    }))
                }
            }
        }
    }
}

/// A bar for each run that started and ended, oldest on the left.
fn durations(visit: &Visit, runs: &[RunSummary]) -> Markup {
    let took = |run: &RunSummary| Some(ms_between(run.started_at?, run.finished_at?).max(0));
    let timed: Vec<(&RunSummary, i64)> = runs.iter().rev().filter_map(|run| Some((run, took(run)?))).collect();
    let mut sorted: Vec<i64> = timed.iter().map(|(_, ms)| *ms).collect();
    sorted.sort_unstable();
    let bar_percent = 100.0 / timed.len().max(FEWEST_BARS) as f64;
    html! {
        section.card #durations {
            header { h2 { "Durations" } }
            @if let Some(&longest) = sorted.last() {
                @let median = i64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
                @let summary = format!("Median {}, longest {}, of {} below", Span::roughly(median), Span::roughly(longest), counted(timed.len(), "timed run"));
                div.inset {
                    svg.plot width="100%" height=(BARS_PX + 36.0) role="img" aria-label=(summary) {
                        text x="0" y="11" { (Span::roughly(longest)) }
                        @for y in [16.0, 16.0 + BARS_PX] { line.grid x1="0" x2="100%" y1=(y) y2=(y) {} }
                        @for (index, (run, ms)) in timed.iter().enumerate() {
                            @let Standing { tone, sign, words, .. } = Standing::of_run(run);
                            @let height = (BARS_PX * *ms as f64 / longest.max(1) as f64).max(2.0);
                            @let left = 100.0 - (timed.len() - index) as f64 * bar_percent;
                            a class=(tone.class()) href=(run_path(&run.id)) tabindex="-1" {
                                title { (Span::roughly(*ms)) ", " (words) ", due " (moment::local(run.scheduled_at, &visit.zone)) }
                                rect x=(format!("{:.2}%", left + bar_percent * 0.12)) width=(format!("{:.2}%", bar_percent * 0.76))
                                    y=(format!("{:.1}", 16.0 + BARS_PX - height)) height=(format!("{height:.1}")) rx="1.5" {}
                                @if tone != Tone::Good { text x=(format!("{:.2}%", left + bar_percent / 2.0)) y=(BARS_PX + 30.0) text-anchor="middle" { (sign) } }
                            }
                        }
                    }
                    p.quiet { (summary) "." }
                }
            } @else { p.empty { "No data: none of these runs has started and ended." } }
        }
    }
}
