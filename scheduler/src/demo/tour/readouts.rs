//! Frozen readouts: a trial, its delayed readout, and the follow-up of an install.

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;

use crate::demo::operator::{Operator, list, tenths, text};
use crate::demo::piper::events;

pub const FOLLOW_UP_SWITCH: &str = "piper/state/follow_ups.json";

pub fn trial(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("A trial, and the delayed readout that replaces its score")?;
    for job in ["trial", "delayed-readout"] {
        operator.show(&["lantern", "freeze", job])?;
    }
    let trial = operator.run("trial")?;
    operator.transcript.figure("trial.points", &tenths(&trial["estimate"], 100.0), 34.0)?;
    operator.transcript.figure("trial.score", &tenths(&trial["score"], 1.0), 55.1)?;
    operator
        .transcript
        .note("A day later, which is a second here, the readout starts by itself on a fresh snapshot.")?;
    let delayed = operator.await_run("delayed-readout")?;
    let result = &delayed["result"];
    operator.transcript.figure("delayed.points", &tenths(&result["estimate"], 100.0), 38.9)?;
    operator.transcript.figure("delayed.score", &tenths(&result["score"], 1.0), 62.9)?;
    operator.transcript.figure("delayed.decision", &result["decision"], "keep")?;
    operator.show(&["lantern", "scores"])?;
    let scores = operator.ask(&["lantern", "scores"])?;
    let learning = list(&scores).iter().find(|series| series["series"] == "learning").unwrap_or(&Value::Null);
    operator.transcript.figure("headline.now", &tenths(&learning["headline"]["score"], 1.0), 62.9)?;
    operator.transcript.figure("headline.before", &tenths(&learning["history"][0]["score"], 1.0), 55.1)
}

pub fn follow_up(operator: &mut Operator<'_>, install: &Value) -> anyhow::Result<()> {
    operator.transcript.step("Following up the install, with an external scorer")?;
    let installed_at: Timestamp = text(&install["facts"]["changed_at"])
        .parse()
        .context("the install's record does not say when it took effect")?;
    events::Log::open(operator.stage.piper.folder())?.questions(installed_at, events::FIRED, events::RIGHT)?;
    std::fs::remove_file(operator.stage.path(FOLLOW_UP_SWITCH))?;

    operator.transcript.note("Two days later:")?;
    let run = operator.await_run("antecedent-fires")?;
    let [fired, questions] = ["fired", "questions"].map(|column| &run["result"]["queries"]["fires"][0][column]);
    operator.transcript.result(format!("The new code fired on {fired} of {questions} questions"))?;
    operator.transcript.figure("follow_up.questions", questions, events::QUESTIONS)?;
    operator.transcript.figure("follow_up.fired", fired, events::FIRED)?;

    operator.transcript.note("A week later:")?;
    let run = operator.await_run("antecedent-score")?;
    let metrics = &run["result"]["metrics"];
    let [right, rows] = ["right", "rows"].map(|name| &metrics[name]);
    let [rate, low, high] = ["rate", "rate_low", "rate_high"].map(|name| tenths(&metrics[name], 100.0));
    let [before, after] = ["baseline", "score"].map(|name| tenths(&metrics[name], 1.0));
    let transcript = &mut operator.transcript;
    transcript.result(format!("Right on {right} of {rows} ({rate}%, {low} to {high}), so {before} becomes {after}"))?;
    transcript.figure("follow_up.rows", rows, events::FIRED)?;
    transcript.figure("follow_up.right", right, events::RIGHT)?;
    transcript.figure("follow_up.score_before", &before, 73.7)?;
    transcript.figure("follow_up.score", &after, 76.2)?;
    transcript.figure("follow_up.decision", &run["result"]["decision"], "keep")
}
