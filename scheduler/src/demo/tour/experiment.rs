//! A two-arm experiment on the evidence card, whose winner stays in place.

use serde_json::Value;

use crate::demo::operator::{Operator, list, tenths, text};

const JOB: &str = "evidence-card";
const FLAG: &str = "firefly/evidence_card";

pub fn evidence_card(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("An experiment: does the evidence card prevent false conclusions?")?;
    operator.order(&["lantern", "flag", "set", FLAG, "shadow", "--reason", "until it is tested"], "succeeded")?;
    operator.show(&["lantern", "freeze", JOB])?;
    operator.order(&["lantern", "run", JOB, "--dry-run"], "succeeded")?;
    let result = operator.run(JOB)?;
    let order: Vec<&str> = list(&result["arms"]).iter().map(|arm| text(&arm["value"])).collect();
    let order = order.join(", ");
    let file = std::fs::read(operator.stage.path("piper/state/evidence_card.json"))?;
    let left_at = &serde_json::from_slice::<Value>(&file)?["mode"];
    let transcript = &mut operator.transcript;
    transcript.note(format!("The card was {order}, so that a drift favours neither arm. It is now {left_at}."))?;
    transcript.figure("experiment.order", &order.into(), "off, on, on, off")?;
    for (figure, expected) in [
        ("false_conclusion.control", 27.8),
        ("false_conclusion.treated", 7.4),
        ("false_conclusion.estimate", -20.4),
        ("abstained.treated", 4.3),
    ] {
        transcript.figure(&format!("experiment.{figure}"), &tenths(&result["metrics"][figure], 100.0), expected)?;
    }
    transcript.figure("experiment.decision", &result["decision"], "keep")?;
    transcript.figure("experiment.left_at", left_at, "on")
}
