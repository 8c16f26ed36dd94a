//! A run: its reason, its result as tables, its log and its files.

use std::sync::LazyLock;

use axum::Extension;
use axum::extract::Path;
use indicatif::HumanBytes;
use jiff::tz::TimeZone;
use lantern_base::moment::ms_between;
use lantern_base::names::ChangeId;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_base::text::{counted, excerpt};
use lantern_jobs::outline::{Section, Table};
use lantern_jobs::result::RunResult;
use lantern_proto::v1;
use maud::{Markup, html};
use regex::Regex;
use tonic::Status;

use crate::web::files::shown_as;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::verb::Verb;
use crate::web::widgets::{
    self, Tone, change_path, escaped, fact, job_path, look, prose, run_path, sentence, tag, time,
};

const TABLE_ROWS: usize = 100;
const CELL_CHARS: usize = 500;
/// A longer cell is prose, and may wrap.
const SHORT_CELL_BYTES: usize = 32;
/// At least this much of the end of a log is shown, and less than twice as much.
const LOG_STEP_BYTES: u32 = 128 << 10;

struct Log {
    tail: String,
    is_whole: bool,
    bytes: u64,
}

/// The run's result, laid out.
#[derive(Default)]
struct Outlined {
    sections: Vec<Section>,
    change: Option<ChangeId>,
}

pub async fn show(Extension(visit): Extension<Visit>, Path(id): Path<String>) -> Shown {
    let mut run = visit.api.run(&id).await?;
    let state: State = run.state.parse().map_err(|_| Status::internal("the run has an unknown state"))?;
    let (Outlined { sections, change }, log) =
        tokio::try_join!(outline(run.result.take(), visit.zone.clone()), read_log(&visit, &id))?;
    let path = run_path(&id);
    let content = html! {
        div.heading #top {
            h1 { a.plain href=(job_path(&run.job)) { (run.job) } " " (widgets::state(state)) @if run.dry_run { " " (tag(Tone::Quiet, "rehearsal")) } }
            div.buttons {
                @if run.files.iter().any(|file| file.name == "report.html") { a.button.primary href={ (path) "/view/report.html" } { "Read the report" } }
                @if state.has_ended() { (Verb::Run.button(&run.job)) } @else { (Verb::Cancel.button(&id)) }
            }
        }
        p #reason class={ "notice " (look(state).0.class()) } { (prose(&run.reason)) }
        section.card #facts { (facts(&visit, &run)) }
        @if !sections.is_empty() {
            section.card #result {
                header { h2 { "Result" } a href={ (path) "/result.json" } { "As JSON" } }
                @for each in &sections { (section(each, change.as_ref())) }
            }
        }
        section.card #output {
            header { h2 { "Log" } @if log.bytes > 0 { a href={ (path) "/log" } { "As text, " (HumanBytes(log.bytes)) } } }
            @if !log.is_whole { p.note { "Only its end is shown here." } }
            @if log.bytes > 0 {
                // A browser drops one line break after the tag.
                pre #log tabindex="0" aria-label="Log" { "\n" (log.tail) }
                @if let Some(note) = &run.files_note { p.note { (sentence(note)) "." } }
            } @else if let Some(note) = &run.files_note {
                p.empty { (sentence(note)) "." }
            } @else {
                p.empty { @if state.has_ended() { "It printed nothing." } @else { "It has printed nothing yet." } }
            }
        }
        @if !run.files.is_empty() { (files(&path, &run.files)) }
    };
    let pace = if state.has_ended() { Pace::Still } else { Pace::Quick };
    Ok(visit.page(Tab::Runs, &format!("{} {}", run.job, widgets::words(state)), pace, content))
}

/// On a thread of its own, since a result can hold megabytes.
async fn outline(result: Option<String>, zone: TimeZone) -> Result<Outlined, Status> {
    let outlining = tokio::task::spawn_blocking(move || {
        let Some(result) = result.as_deref().and_then(RunResult::read) else { return Outlined::default() };
        Outlined { sections: result.outline(TABLE_ROWS, &zone), change: result.change().cloned() }
    });
    outlining.await.map_err(|_| Status::internal("the coordinator hit a bug; its log has the details"))
}

async fn read_log(visit: &Visit, run: &str) -> Result<Log, Status> {
    /// A terminal's colours and other controls, which a page would show as litter.
    static CONTROLS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]").expect("a valid pattern")
    });
    let request = v1::LogTailRequest { run: run.to_owned(), most_bytes: 2 * LOG_STEP_BYTES };
    let v1::LogTail { data, total_bytes: bytes } = visit.api.log_tail(request).await?;
    // The cut moves in whole steps, so that the text does not slide under a reader at each update.
    let cut = (bytes / u64::from(LOG_STEP_BYTES)).saturating_sub(1) * u64::from(LOG_STEP_BYTES);
    let tail = String::from_utf8_lossy(&data[data.len().saturating_sub((bytes - cut) as usize)..]);
    let lines = match tail.split_once('\n') {
        Some((_, whole_lines)) if cut > 0 && !whole_lines.is_empty() => whole_lines,
        _ => &tail,
    };
    Ok(Log { tail: CONTROLS.replace_all(lines, "").into_owned(), is_whole: cut == 0, bytes })
}

fn facts(visit: &Visit, run: &v1::Run) -> Markup {
    let started = time(&run.started_at);
    let finished = time(&run.finished_at);
    let end = finished.or((run.state == State::Running.as_str()).then_some(visit.now));
    html! {
        dl.figures {
            @if let Ok(due) = run.scheduled_at.parse() { (fact("Due", visit.absolute(due))) }
            @if let Some(at) = started { (fact("Started", visit.absolute(at))) }
            @if let Some(at) = finished { (fact("Ended", visit.absolute(at))) }
            @if let Some((started, end)) = started.zip(end) { (fact("Took", Span::roughly(ms_between(started, end)).to_string())) }
            @if run.attempt > 0 { (fact("Attempt", run.attempt)) (fact("On", run.agent.as_deref().unwrap_or("the bench"))) }
            @if let Some(code) = run.exit_code { (fact("Exit code", code)) }
            (fact("Origin", html! { (run.origin) @if let Some(by) = &run.by { ", by " (by) } }))
            (fact("Run", html! { code { (run.id) } }))
        }
    }
}

fn section(Section { title, facts, table, .. }: &Section, change: Option<&ChangeId>) -> Markup {
    let (group, name) = title.split_once(' ').unwrap_or(("", title));
    html! {
        @if !facts.is_empty() || table.is_some() {
            div.part {
                h3 { span.sub { (group) } " " @if title.is_empty() { "figures" } @else { (name) } }
                div {
                    @if !facts.is_empty() {
                        dl.figures {
                            @for (name, value) in facts {
                                @if let Some(change) = change && **change == **value {
                                    (fact(name, html! { a href=(change_path(change)) { (value) } }))
                                } @else { (fact(&name.replace('_', " "), excerpt(value, CELL_CHARS))) }
                            }
                        }
                    }
                    @if let Some(table) = table { (rows(title, table)) }
                }
            }
        }
    }
}

fn rows(title: &str, Table { columns, rows, more }: &Table) -> Markup {
    let is_number = |cell: &String| cell.is_empty() || cell.parse::<f64>().is_ok();
    let numeric: Vec<bool> =
        (0..columns.len()).map(|at| rows.iter().filter_map(|row| row.get(at)).all(is_number)).collect();
    // Such as the ids that a check found.
    let is_list =
        columns.len() == 1 && rows.len() > 1 && numeric == [true] && rows.iter().flatten().all(|cell| !cell.is_empty());
    html! {
        @if rows.is_empty() { p.note { "No rows." } } @else if is_list {
            dl.figures { (fact(&columns.concat(), html! { @for cell in rows.iter().flatten() { code.value { (excerpt(cell, CELL_CHARS)) } " " } })) }
        } @else {
            div.scroll tabindex="0" role="region" aria-label=(title) {
                table.data {
                    thead { tr { @for (column, numeric) in columns.iter().zip(&numeric) { th.number[*numeric] { (column) } } } }
                    tbody {
                        @for row in rows {
                            tr { @for (cell, numeric) in row.iter().zip(&numeric) { td.number[*numeric].prose[cell.len() > SHORT_CELL_BYTES] { (excerpt(cell, CELL_CHARS)) } } }
                        }
                    }
                }
            }
        }
        @if *more > 0 { p.note { "The JSON has " (counted(*more, "more row")) "." } }
    }
}

fn files(run_path: &str, files: &[v1::RunFile]) -> Markup {
    html! {
        section.card #files {
            header { h2 { "Files" } }
            ul.lines {
                @for file in files {
                    @let name = escaped(&file.name);
                    li {
                        @if shown_as(&file.name).is_some() { a href={ (run_path) "/view/" (name) } { (file.name) } } @else { span { (file.name) } }
                        span.quiet { (HumanBytes(file.bytes)) " · " a href={ (run_path) "/files/" (name) } aria-label={ "Download " (file.name) } { "Download" } }
                    }
                }
            }
        }
    }
}
