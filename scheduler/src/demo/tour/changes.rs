//! Changes on Firefly: a flag and its restore, a restart that waits, and an install.

use std::fs;

use anyhow::anyhow;
use serde_json::Value;

use crate::demo::files::put;
use crate::demo::operator::{Operator, document, list, text};
use crate::demo::piper;

pub fn flag(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    const FLAG: &str = "firefly/evidence_card";
    operator.transcript.step("The evidence card, switched off and restored")?;
    let file = operator.stage.path("piper/state/evidence_card.json");
    let before = fs::read(&file)?;
    operator.order(&["lantern", "flag", "set", FLAG, "off", "--reason", "control arm"], "succeeded")?;
    let during = fs::read(&file)?;
    operator.transcript.figure("flag.during", &serde_json::from_slice::<Value>(&during)?["mode"], "off")?;
    operator.show(&["lantern", "flag", "get", FLAG])?;
    operator.order(&["lantern", "flag", "restore", FLAG], "succeeded")?;
    let after = fs::read(&file)?;
    let [was, off, is] = [&before, &during, &after].map(|bytes| blake3::hash(bytes).to_hex()[..12].to_owned());
    let verdict = if after == before { "byte-identical" } else { "different" };
    operator.transcript.note(format!("The file's hash was {was}, then {off}, and is {is}: {verdict}."))?;
    operator.transcript.figure("flag.byte_identical", &(after == before).into(), true)
}

pub fn restart(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    const RESTART: [&str; 4] = ["lantern", "restart", "firefly/reason", "--json"];
    operator.transcript.step("A restart that waits for a worker")?;
    let stage = &*operator.stage;
    let worker = stage.piper.start_worker(&stage.launcher)?;
    let both_up = || Ok(["worker-1", "reason"].iter().all(|name| stage.piper.has_started(name)).then_some(()));
    stage.wait_for("Piper's processes", both_up)?;
    operator.transcript.note("Piper has started a worker.")?;
    operator.transcript.command(&RESTART[..3])?;
    let launcher = stage.launcher.clone();
    let patience = stage.patience();
    let restart = std::thread::Builder::new().spawn(move || launcher.run(&RESTART, &patience))?;
    let waited = watch_the_wait(operator, || restart.is_finished());
    drop(worker);
    let captured = restart.join().map_err(|_| anyhow!("the restart's thread panicked"))?;
    waited?;
    operator.transcript.note("The worker ends.")?;
    operator.ended(&document(&captured?)?, "succeeded")?;
    operator.transcript.figure("restart.starts_after", &operator.stage.piper.starts()?.len().into(), 2)
}

fn watch_the_wait(operator: &mut Operator<'_>, is_over: impl Fn() -> bool) -> anyhow::Result<()> {
    /// Well over the service's `quiet`, so that a restart which ignored the worker would have happened.
    const WORK_LEFT: std::time::Duration = std::time::Duration::from_millis(700);
    let waiting = operator.stage.wait_for("the restart to wait", || {
        let changes = operator.ask(&["lantern", "changes"])?;
        let waiting = list(&changes).iter().find(|change| change["state"] == "waiting").cloned();
        Ok(waiting.or_else(|| is_over().then_some(Value::Null)))
    })?;
    operator.transcript.result(text(&waiting["outcome"]))?;
    operator.stage.patience().sleep(WORK_LEFT)?;
    operator.transcript.figure("restart.state_while_busy", &waiting["state"], "waiting")?;
    operator.transcript.figure("restart.starts_while_busy", &operator.stage.piper.starts()?.len().into(), 1)
}

/// Gives the change. Its follow-ups are left waiting at their off switch.
pub fn install(operator: &mut Operator<'_>) -> anyhow::Result<Value> {
    operator.transcript.step("A flag that restarts, and an install of two files")?;
    let stage = &operator.stage;
    put(&stage.path("new/reason.sh"), &format!(". ./antecedents.sh\n{}", piper::REASON))?;
    put(&stage.path("new/antecedents.sh"), "resolver=nearest-noun\n")?;
    // With a week cut to a second, the follow-ups could otherwise run before the simulation has written that week.
    put(&stage.path(super::readouts::FOLLOW_UP_SWITCH), "off")?;
    operator.order(&["lantern", "flag", "set", "firefly/antecedent", "1"], "succeeded")?;
    for job in ["antecedent-score", "antecedent-judged"] {
        operator.show(&["lantern", "freeze", job])?;
    }
    let install =
        ["lantern", "install", "firefly/reason", "new/reason.sh", "firefly/antecedents", "new/antecedents.sh"];
    let change = operator.order(&install, "succeeded")?;
    let backup = text(&change["backup"]);
    operator.transcript.result(format!("backup: {}", operator.shorten(backup)))?;
    let is_the_old_file = fs::read(backup).is_ok_and(|bytes| bytes == piper::REASON.as_bytes());
    operator.transcript.figure("install.backup_is_the_old_file", &is_the_old_file.into(), true)?;
    let started_with = operator.stage.piper.starts()?.pop().unwrap_or_default();
    operator.transcript.note(format!("The service came up with {started_with}."))?;
    operator.transcript.figure("install.service", &started_with.into(), "REASON_ANTECEDENT=1 resolver=nearest-noun")?;
    Ok(change)
}
