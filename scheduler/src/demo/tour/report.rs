//! The Monday report, and the message that reaches the simulated Telegram.

use serde_json::Value;

use crate::demo::operator::{Operator, list, text};
use crate::demo::piper::work;

pub fn monday(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("The Monday report")?;
    let result = operator.run("monday")?;
    check_families(operator, &result["families"])?;
    check_sections(operator, &result["sections"])?;
    let telegram = &operator.stage.telegram;
    let message = operator.stage.wait_for("the report to be delivered", || {
        Ok(telegram.received().messages.into_iter().find(|message| message.text.starts_with("monday")))
    })?;
    operator.transcript.note("The simulated Telegram received:")?;
    for line in message.text.lines() {
        operator.transcript.result(format!("| {line}"))?;
    }
    let finding = format!("{} repeats in {}", work::ON_A_SERVER[0], work::THIS_WEEK);
    operator.transcript.check(message.text.contains(&finding), format!("the message does not say {finding:?}"))
}

fn check_families(operator: &mut Operator<'_>, families: &Value) -> anyhow::Result<()> {
    let l1 = &families[0];
    let l4 = &families[1];
    let transcript = &mut operator.transcript;
    transcript.figure("report.L1.repeats", &l1["repeats"], work::ON_A_SERVER[0])?;
    transcript.figure("report.L1.chances", &l1["chances"], work::THIS_WEEK)?;
    transcript.figure("report.L1.unscorable", &l1["unscorable"], work::LOST)?;
    transcript.figure("report.L1.weak", &l1["weak"], false)?;
    transcript.figure("report.L4.repeats", &l4["repeats"], work::ON_A_PROMPT[0])?;
    transcript.figure("report.L4.judge_agreed", &l4["audit"]["repeats"]["agreed"], 0)?;
    transcript.figure("report.L4.weak", &l4["weak"], true)
}

fn check_sections(operator: &mut Operator<'_>, sections: &Value) -> anyhow::Result<()> {
    let simulated = [("L1", work::ON_A_SERVER), ("L4", work::ON_A_PROMPT), ("no lesson", work::ON_ANYTHING_ELSE)];
    let total: usize = simulated.iter().flat_map(|(_, weeks)| weeks).sum();
    for (lesson, [this_week, last_week]) in simulated {
        let row = list(&sections["All timeouts on record"]["rows"]).iter().find(|row| row["lesson"] == lesson);
        let seen = &row.unwrap_or(&Value::Null)["timeouts"];
        let share = format!("{} of {total}", this_week + last_week);
        operator.transcript.figure(&format!("report.timeouts.{lesson}"), seen, share)?;
    }
    let guarded = text(&sections["Guards"]["rows"][0]["share"]).split(" (").next();
    operator.transcript.figure("report.guarded", &guarded.into(), format!("{} of {}", work::GUARDED, work::THIS_WEEK))
}
