//! Audits of snapshots of the live memory store.

use serde_json::Value;

use crate::demo::operator::{Operator, list, text};
use crate::demo::piper::memory;

/// Gives the number of memories that the snapshot held.
pub fn scheduled(operator: &mut Operator<'_>) -> anyhow::Result<Value> {
    operator.transcript.step("A scheduled audit: the curiosity queue")?;
    operator
        .transcript
        .note("It is due every 2 seconds here, and questions a snapshot while Piper goes on writing.")?;
    let run = operator.await_run("curiosity-queue")?;
    let queries = &run["result"]["queries"];
    let [queued, explored, open, days] =
        ["queued", "explored", "open", "oldest_open_days"].map(|column| &queries["queue"][0][column]);
    let transcript = &mut operator.transcript;
    transcript.result(format!("{queued} questions: {explored} explored, {open} open, the oldest for {days} days"))?;
    transcript.figure("queue.origin", &run["origin"], "schedule")?;
    transcript.figure("queue.rows", queued, memory::EXPLORED + memory::OPEN)?;
    transcript.figure("queue.explored", explored, memory::EXPLORED)?;
    transcript.figure("queue.open", open, memory::OPEN)?;
    transcript.figure("queue.oldest_open_days", days, memory::OLDEST_OPEN_DAYS)?;
    Ok(queries["memories"][0]["n"].clone())
}

pub fn insights(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("The insight check")?;
    operator.transcript.note("The simulated insights have faults, so this run should fail.")?;
    find_faulty_insights(operator, "insights")
}

/// Runs the insight check, and expects what was simulated. The figures go under `name`.
pub fn find_faulty_insights(operator: &mut Operator<'_>, name: &str) -> anyhow::Result<()> {
    let run = operator.order(&["lantern", "run", "insight-check"], "failed")?;
    let active = &run["result"]["queries"]["active"][0]["n"];
    let [derived, deleted, too_few] = ["cites_derived", "cites_deleted", "too_few_sources"]
        .map(|check| &run["result"]["checks"][check]["violations"]);
    let transcript = &mut operator.transcript;
    transcript.result(format!(
        "Of {active} active insights, {derived} cite derived rows, {deleted} cite deleted ones and {too_few} cite too few"
    ))?;
    transcript.figure(&format!("{name}.active"), active, memory::SOUND + memory::UNSOUND)?;
    transcript.figure(&format!("{name}.cite_derived"), derived, memory::CITE_DERIVED)?;
    transcript.figure(&format!("{name}.cite_deleted"), deleted, memory::CITE_DELETED)?;
    transcript.figure(&format!("{name}.cite_too_few"), too_few, 0)
}

pub fn samples(operator: &mut Operator<'_>, earlier_memories: Value) -> anyhow::Result<()> {
    operator.transcript.step("Seeded samples, and a command on Firefly")?;
    let result = operator.run("memory-sample")?;
    let [random, recent] = ["random", "recent"].map(|name| &result["samples"][name]);
    let [drawn, lately, top] =
        [&random["rows"], &recent["rows"], &result["queries"]["most_retrieved"]].map(|rows| list(rows).len());
    let memories = &random["population"];
    let new = &recent["population"];
    let transcript = &mut operator.transcript;
    transcript.result(format!("{drawn} of {memories} memories, {lately} of the week's {new}, and the top {top}"))?;
    transcript.note(format!("The store is live: the scheduled audit saw {earlier_memories} memories."))?;
    transcript.figure("samples.random", &drawn.into(), 100)?;
    transcript.figure("samples.most_retrieved", &top.into(), 30)?;
    let run = operator.order(&["lantern", "run", "recent-events", "--param", "lines=2"], "succeeded")?;
    let log = operator.show(&["lantern", "logs", text(&run["id"])])?;
    operator.transcript.figure("command.lines", &log.lines().count().into(), 2)
}

/// After the retirement and its undo.
pub fn look_back(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("Looking back: the insight check's trend, and what was done to the memory store")?;
    operator.show(&["lantern", "trend", "insight-check"])?;
    let trend = operator.ask(&["lantern", "trend", "insight-check"])?;
    let active: Vec<String> = list(&trend).iter().map(|point| point["values"]["active.n"].to_string()).collect();
    let all = memory::SOUND + memory::UNSOUND;
    operator.transcript.figure("trend.active", &active.join(" ").into(), format!("{all} {} {all}", memory::SOUND))?;
    operator.show(&["lantern", "history", "firefly/memory"])?;
    let history = operator.ask(&["lantern", "history", "firefly/memory"])?;
    let kinds: Vec<&str> = list(&history).iter().map(|entry| text(&entry["kind"])).collect();
    operator.transcript.figure("history.memory", &kinds.join(" ").into(), "undo writeback")
}
