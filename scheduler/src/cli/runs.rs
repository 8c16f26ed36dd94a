//! `run`, `runs`, `show`, `logs`, `cancel` and `purge`.

use std::io::Write;
use std::time::Duration;

use indexmap::IndexMap;
use lantern_agent::terminal::{self, DID_NOT_SUCCEED, UNREACHABLE};
use lantern_jobs::span::Span;
use lantern_jobs::state::State;
use lantern_jobs::{moment, text};
use lantern_proto::dial;
use lantern_proto::v1::{self, Run};
use serde_json::json;
use tokio::time::Instant;
use tonic::Streaming;

use super::layout::{self, table};
use super::{Context, named, note};
use crate::client::{self, Client};
use crate::results;

const SHOWN_ROWS: usize = 20;
/// Long enough for a restart of the coordinator, or for a standby to take over.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(15);
const CANCEL_PATIENCE: Duration = Duration::from_secs(6);

pub async fn run(
    context: &Context,
    client: &mut Client,
    job: String,
    dry_run: bool,
    detach: bool,
    params: Vec<(String, String)>,
) -> anyhow::Result<u8> {
    let request = v1::RunRequest { job, dry_run, detach, params: params.into_iter().collect() };
    let mut runs = IndexMap::new();
    let mut followed = follow(client.run_job(request).await?.into_inner(), &mut runs).await;
    if followed.as_ref().is_err_and(dial::is_unreachable) && !runs.is_empty() {
        note("Lost the connection to the coordinator; trying again.");
        followed = follow_again(context, client, &mut runs).await.or(followed);
    }
    match followed {
        Err(status) if runs.is_empty() => return Err(status.into()),
        Err(status) => note(format!("error: {}; the run is not cancelled by this", terminal::describe(&status.into()))),
        Ok(()) => {}
    }
    let runs: Vec<Run> = runs.into_values().collect();
    let mut words = Vec::new();
    for run in runs.iter().filter(|_| !context.json) {
        words.push(if detach && run.finished_at.is_none() {
            format!("{}\n", run.id)
        } else {
            describe_with_report(context, client, run).await
        });
    }
    match &runs[..] {
        [only] => context.say(only, || words.concat()),
        several => context.say(&several, || words.join("\n")),
    };
    Ok(runs.iter().map(|run| exit_status(context, run, detach)).max().unwrap_or(0))
}

fn exit_status(context: &Context, run: &Run, detach: bool) -> u8 {
    if run.finished_at.is_none() {
        return if detach { 0 } else { UNREACHABLE };
    }
    if run.state == State::Succeeded.as_str() {
        return 0;
    }
    if context.json {
        note(format!("{} {}: {}", run.id, run.state, run.reason));
    }
    if run.unreachable { UNREACHABLE } else { DID_NOT_SUCCEED }
}

async fn follow(mut updates: Streaming<Run>, runs: &mut IndexMap<String, Run>) -> Result<(), tonic::Status> {
    while let Some(run) = updates.message().await? {
        if run.finished_at.is_none() {
            let hint = if runs.is_empty() { " (Ctrl-C leaves it going; `lantern cancel` stops it)" } else { "" };
            note(format!("{}: {}{hint}", run.id, run.reason));
        }
        runs.insert(run.id.clone(), run);
    }
    Ok(())
}

async fn follow_again(context: &Context, client: &mut Client, runs: &mut IndexMap<String, Run>) -> Result<(), ()> {
    let mut give_up_at = Instant::now() + RECONNECT_PATIENCE;
    while let Some(id) = runs.values().find(|run| run.finished_at.is_none()).map(|run| run.id.clone()) {
        if Instant::now() > give_up_at {
            return Err(());
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        let Ok(connected) = client::connect(&context.home).await else { continue };
        *client = connected;
        let Ok(updates) = client.watch_run(named(id)).await else { continue };
        match follow(updates.into_inner(), runs).await {
            Err(status) if !dial::is_unreachable(&status) => return Err(()),
            _ => give_up_at = Instant::now() + RECONNECT_PATIENCE,
        }
    }
    Ok(())
}

pub async fn list(context: &Context, client: &mut Client, job: Option<String>, limit: u32) -> anyhow::Result<u8> {
    let (mut listed, mut runs) = (client.list_runs(v1::ListRequest { job, limit }).await?.into_inner(), Vec::new());
    while let Some(run) = listed.message().await? {
        runs.push(run);
    }
    let row = |run: &Run| {
        [run.id.clone(), run.state.clone(), context.time(&run.scheduled_at), took(run), text::excerpt(&run.reason, 160)]
    };
    Ok(context.say(&runs, || {
        if runs.is_empty() {
            "There are no runs yet.".into()
        } else {
            table(["RUN", "STATE", "DUE", "TOOK", "REASON"], runs.iter().map(row))
        }
    }))
}

pub async fn show(context: &Context, client: &mut Client, id: String) -> anyhow::Result<u8> {
    let run = client.get_run(named(id)).await?.into_inner();
    let words = if context.json { String::new() } else { describe_with_report(context, client, &run).await };
    Ok(context.say(&run, || words))
}

pub async fn logs(context: &Context, client: &mut Client, id: String, follow: bool) -> anyhow::Result<u8> {
    let mut chunks = client.read_log(v1::LogRequest { run: id.clone(), follow }).await?.into_inner();
    let (mut log, mut stdout) = (Vec::new(), std::io::stdout());
    while let Some(chunk) = chunks.message().await? {
        if context.json {
            log.extend(chunk.data);
        } else if stdout.write_all(&chunk.data).and_then(|()| stdout.flush()).is_err() {
            return Ok(0);
        }
    }
    let run = client.get_run(named(id)).await?.into_inner();
    run.files_note.as_ref().inspect(|why| note(format!("{}: {why}", run.id)));
    if context.json {
        let mut document = json!(run);
        document["log"] = String::from_utf8_lossy(&log).into();
        terminal::print_json(&document);
    }
    Ok(0)
}

pub async fn cancel(context: &Context, client: &mut Client, id: String) -> anyhow::Result<u8> {
    let mut run = client.cancel_run(named(&id)).await?.into_inner();
    let mut updates = client.watch_run(named(id)).await?.into_inner();
    let deadline = Instant::now() + CANCEL_PATIENCE;
    while let Ok(Ok(Some(update))) = tokio::time::timeout_at(deadline, updates.message()).await {
        run = update;
    }
    context.say(&run, || format!("{} {}: {}", run.id, run.state, run.reason));
    Ok(match run.state.parse()? {
        State::Cancelled => 0,
        State::Running => {
            note(
                "The cancel is on record, but the agent has not confirmed it. The run stops once the agent is reached.",
            );
            UNREACHABLE
        }
        _ => DID_NOT_SUCCEED,
    })
}

pub async fn purge(context: &Context, client: &mut Client, id: String) -> anyhow::Result<u8> {
    let purged = client.purge(named(id)).await?.into_inner();
    Ok(context.say(&purged, || {
        let shared = purged.still_shared.iter().map(|digest| {
            format!("The snapshot {digest} stays, because another run or request has the very same one.\n")
        });
        format!("Purged {}. Its hashes and figures stay.\n{}", purged.run, shared.collect::<String>())
    }))
}

fn took(run: &Run) -> String {
    let time = |text: &Option<String>| text.as_ref()?.parse().ok();
    time(&run.started_at)
        .zip(time(&run.finished_at))
        .map_or("-".into(), |(from, to)| Span::roughly(moment::ms_between(from, to)).to_string())
}

/// A report has words of its own, which stand in for the outline of its result.
async fn describe_with_report(context: &Context, client: &mut Client, run: &Run) -> String {
    let is_report = run.agent.is_none()
        && run.result.as_ref().is_some_and(|result| result.contains("\"families\"") && result.contains("\"sections\""));
    let mut report = Vec::new();
    if is_report
        && let Ok(chunks) = client.read_file(v1::FileRequest { run: run.id.clone(), name: "report.md".into() }).await
    {
        let mut chunks = chunks.into_inner();
        while let Ok(Some(chunk)) = chunks.message().await {
            report.extend(chunk.data);
        }
    }
    let result = match report.is_empty() {
        true => run
            .result
            .iter()
            .flat_map(|result| results::outline(result, SHOWN_ROWS, &context.zone))
            .map(layout::section)
            .collect(),
        false => format!("\n{}\n", String::from_utf8_lossy(&report).trim_end()),
    };
    format!("{}{result}{}{}", heading(context, run), log_end(client, run).await, files(run))
}

/// The last lines of the log, if there is one.
async fn log_end(client: &mut Client, run: &Run) -> String {
    const KEPT_BYTES: usize = 16 << 10;
    let Ok(chunks) = client.read_log(v1::LogRequest { run: run.id.clone(), follow: false }).await else {
        return String::new();
    };
    let (mut chunks, mut end) = (chunks.into_inner(), Vec::new());
    while let Ok(Some(chunk)) = chunks.message().await {
        end.extend_from_slice(&chunk.data);
        end.drain(..end.len().saturating_sub(KEPT_BYTES));
    }
    let end = String::from_utf8_lossy(&end);
    let lines: Vec<String> = end.lines().map(|line| format!("  {}\n", text::excerpt(line, 200))).collect();
    match lines.len() {
        0 => String::new(),
        1..=SHOWN_ROWS => format!("\nlog\n{}", lines.concat()),
        count => {
            format!("\nend of the log (`lantern logs {}` has it all)\n{}", run.id, lines[count - SHOWN_ROWS..].concat())
        }
    }
}

fn heading(context: &Context, run: &Run) -> String {
    let origin = format!("{}{}", run.origin, run.by.as_ref().map(|by| format!(", by {by}")).unwrap_or_default());
    let facts = [
        ("run", Some(run.id.clone())),
        ("state", Some(format!("{}{}", run.state, if run.dry_run { " (dry run)" } else { "" }))),
        ("reason", Some(run.reason.clone())),
        ("due", Some(format!("{} ({origin})", context.time(&run.scheduled_at)))),
        ("started", run.started_at.as_ref().map(|time| context.time(time))),
        ("took", Some(took(run)).filter(|took| took != "-")),
        ("agent", run.agent.clone()),
        ("attempt", (run.attempt > 1).then(|| run.attempt.to_string())),
        ("note", run.files_note.clone()),
    ];
    table(["", ""], facts.into_iter().filter_map(|(key, value)| Some([key.to_owned(), value?])))
}

fn files(run: &Run) -> String {
    let Some(first) = run.files.first() else { return String::new() };
    let rows = run.files.iter().take(SHOWN_ROWS).map(|file| [format!("  {}", file.name), layout::size(file.bytes)]);
    let more =
        run.files.len().checked_sub(SHOWN_ROWS).filter(|more| *more > 0).map(|more| format!("  and {more} more\n"));
    format!(
        "\nfiles in {}\n{}{}",
        first.path.strip_suffix(&first.name).unwrap_or(&first.path),
        table(["", ""], rows),
        more.unwrap_or_default()
    )
}
