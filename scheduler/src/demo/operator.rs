//! The operator at the keyboard: types real commands, and shows what they gave.

use anyhow::{Context, ensure};
use lantern_host::process::Captured;
use serde_json::Value;

use super::stage::Stage;
use super::transcript::Transcript;

pub struct Operator<'a> {
    pub stage: &'a mut Stage,
    pub transcript: Transcript,
}

impl<'a> Operator<'a> {
    pub fn new(stage: &'a mut Stage, transcript: Transcript) -> Self {
        Self { stage, transcript }
    }

    /// Runs a command that must succeed, without showing it. Gives its stdout.
    pub fn quietly(&self, words: &[&str]) -> anyhow::Result<String> {
        let Captured { exit, stdout, stderr } = self.stage.launcher.run(words, &self.stage.patience())?;
        self.stage.check()?;
        // Only the first words, since a later one may be a token.
        ensure!(exit.success(), "`{}` {exit}: {}", words[..2].join(" "), stderr.trim());
        Ok(stdout.trim_end().to_owned())
    }

    /// Shows a command that must succeed, and its output as it is.
    pub fn show(&mut self, words: &[&str]) -> anyhow::Result<String> {
        self.transcript.command(words)?;
        let output = self.quietly(words)?;
        self.transcript.result(self.shorten(&output))?;
        Ok(output)
    }

    /// What a command gives with `--json`, without showing it.
    pub fn ask(&self, words: &[&str]) -> anyhow::Result<Value> {
        let captured = self.stage.launcher.run(&[words, &["--json"]].concat(), &self.stage.patience())?;
        self.stage.check()?;
        document(&captured).with_context(|| format!("`{}`", words.join(" ")))
    }

    /// Shows a command that makes a run or a change, and checks the state that it ends in.
    pub fn order(&mut self, words: &[&str], state: &str) -> anyhow::Result<Value> {
        self.transcript.command(words)?;
        let record = self.ask(words)?;
        self.ended(&record, state)?;
        Ok(record)
    }

    /// Runs a job that should succeed, and gives its result.
    pub fn run(&mut self, job: &str) -> anyhow::Result<Value> {
        Ok(self.order(&["lantern", "run", job], "succeeded")?["result"].take())
    }

    /// Shows how a run or a change ended. Later steps build on it, so any other state ends the demo.
    pub fn ended(&mut self, record: &Value, state: &str) -> anyhow::Result<()> {
        let words = self.shorten(text(record.get("outcome").unwrap_or(&record["reason"])));
        let id = text(&record["id"]);
        let seen = text(&record["state"]);
        ensure!(seen == state, "{id} should have ended as {state}, and is {seen}: {words}");
        self.transcript.result(if words.is_empty() { seen.to_owned() } else { format!("{seen}: {words}") })
    }

    /// Waits for a run that nobody started by hand to end, and shows it.
    pub fn await_run(&mut self, job: &str) -> anyhow::Result<Value> {
        let id = self.stage.wait_for(&format!("a run of {job}"), || {
            let runs = self.ask(&["lantern", "runs", job])?;
            let has_run = |run: &&Value| {
                !["waiting", "running", "skipped"].contains(&text(&run["state"])) && run["origin"] != "manual"
            };
            Ok(list(&runs).iter().find(has_run).map(|run| text(&run["id"]).to_owned()))
        })?;
        self.order(&["lantern", "show", &id], "succeeded")
    }

    /// With paths given from the demo's folder.
    pub fn shorten(&self, text: &str) -> String {
        text.replace(&format!("{}/", self.stage.root().display()), "")
    }
}

/// The JSON of a command that did its work, even if the run or change did not succeed.
pub fn document(Captured { exit, stdout, stderr }: &Captured) -> anyhow::Result<Value> {
    let document = serde_json::from_str::<Value>(stdout).ok().filter(|document| document.get("error").is_none());
    match (document, exit.code()) {
        (Some(document), Some(0 | 1)) => Ok(document),
        _ => anyhow::bail!("it {exit}: {}", stderr.trim()),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A number times `scale`, to one decimal, or null if it is not one.
pub fn tenths(value: &Value, scale: f64) -> Value {
    value.as_f64().map(|number| (number * scale * 10.0).round() / 10.0).into()
}
