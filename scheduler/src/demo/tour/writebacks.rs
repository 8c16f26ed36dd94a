//! The off switch, the outcome write-back, the retirement of insights, and their undos.

use serde_json::Value;

use super::audits;
use crate::demo::operator::{Operator, list, text};
use crate::demo::piper::{cards, memory};

const RUN_LABELS: [&str; 3] = ["lantern", "run", "outcome-labels"];

pub fn off_switch(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("A run skipped by its off switch")?;
    let run = operator.order(&RUN_LABELS, "skipped")?;
    let named = text(&run["reason"]).contains("outcome_writeback.json");
    operator.transcript.figure("off_switch.state", &run["state"], "skipped")?;
    operator.transcript.check(named, "the reason does not name the switch's file")
}

/// Gives the id of the change.
pub fn outcomes(operator: &mut Operator<'_>) -> anyhow::Result<String> {
    operator.transcript.step("The outcome write-back: rehearsed, live, and once more")?;
    operator.order(&["lantern", "flag", "set", "firefly/outcomes", "on"], "succeeded")?;
    let rehearsal = operator.order(&[&RUN_LABELS[..], &["--dry-run"]].concat(), "succeeded")?;
    operator.transcript.figure("outcomes.rehearsed", &rehearsal["result"]["tables"]["lookups"], cards::SHOWN)?;
    let live = operator.run("outcome-labels")?;
    operator.transcript.figure("outcomes.written", &live["tables"]["lookups"], cards::SHOWN)?;
    for (label, count) in
        [("helped", cards::HELPED), ("hurt", cards::HURT), ("mixed", cards::MIXED), ("none", cards::NONE)]
    {
        operator.transcript.figure(&format!("outcomes.{label}"), &live["labels"][label], count)?;
    }
    let second = operator.run("outcome-labels")?;
    operator.transcript.figure("outcomes.second_run_changed", &second["changed"], 0)?;
    let lessons = count_cards(operator, "cards", [cards::SHOWN, cards::HELPED, cards::HURT])?;
    for lesson in list(&lessons) {
        let [id, title] = ["id", "title"].map(|column| text(&lesson[column]));
        let [helped, hurt, shown] = ["helped", "hurt", "shown"].map(|column| &lesson[column]);
        operator.transcript.result(format!("{id} {title:30} {helped} helped and {hurt} hurt, of {shown} shown"))?;
    }
    Ok(text(&live["change"]).to_owned())
}

/// Reads the store back, expects so many labels and per-lesson counts, and gives the lessons.
fn count_cards(operator: &mut Operator<'_>, name: &str, [labelled, helped, hurt]: [usize; 3]) -> anyhow::Result<Value> {
    let mut queries = operator.run("card-counts")?["queries"].take();
    let lessons = queries["lessons"].take();
    let lookups = &queries["lookups"][0];
    let transcript = &mut operator.transcript;
    let [total, shown, with_label] = ["total", "shown", "labelled"].map(|column| &lookups[column]);
    transcript.result(format!("{total} lookups, {shown} with a card shown, {with_label} labelled"))?;
    transcript.figure(&format!("{name}.lookups"), total, cards::LOOKUPS)?;
    transcript.figure(&format!("{name}.labelled"), with_label, labelled)?;
    for (column, simulated) in [("helped", helped), ("hurt", hurt)] {
        let sum: Option<u64> = list(&lessons).iter().map(|lesson| lesson[column].as_u64()).sum();
        transcript.figure(&format!("{name}.{column}"), &sum.into(), simulated)?;
    }
    Ok(lessons)
}

/// Gives the id of the change.
pub fn retirement(operator: &mut Operator<'_>) -> anyhow::Result<String> {
    operator.transcript.step("Retiring the insights that a verifier failed")?;
    operator.transcript.note("The job retire follows the verifier, and takes that run's file as its input.")?;
    let verify = ["lantern", "run", "insight-verifier", "--reason", "the insight check failed"];
    let verifier = operator.order(&verify, "succeeded")?;
    let retire = operator.await_run("retire")?;
    let took_its_file = retire["inputs"][0]["run"] == verifier["id"];
    operator.transcript.check(took_its_file, "the retirement does not name the verifier's run")?;
    let result = &retire["result"];
    for table in ["memories", "derived"] {
        operator.transcript.figure(&format!("retired.{table}"), &result["tables"][table], memory::UNSOUND)?;
    }
    let check = operator.run("insight-check")?;
    let active = &check["queries"]["active"][0]["n"];
    operator
        .transcript
        .result(format!("{} insights are retired, and {active} stay active", result["tables"]["derived"]))?;
    operator.transcript.figure("retired.still_active", active, memory::SOUND)?;
    Ok(text(&result["change"]).to_owned())
}

pub fn undo(operator: &mut Operator<'_>, labelling: &str, retirement: &str) -> anyhow::Result<()> {
    operator.transcript.step("Undoing the retirement and the write-back")?;
    operator.order(&["lantern", "undo", retirement], "succeeded")?;
    audits::find_faulty_insights(operator, "undone.insights")?;
    let undo_all = ["lantern", "undo", "outcome-labels", "--since", "1h", "--reason", "to label afresh"];
    operator.transcript.command(&undo_all)?;
    let undos = operator.ask(&undo_all)?;
    list(&undos).iter().try_for_each(|undo| operator.ended(undo, "succeeded"))?;
    operator.transcript.check(undos[0]["undoes"] == labelling, "the labels' change was not the one undone")?;
    count_cards(operator, "undone.cards", [0; 3]).map(drop)
}
