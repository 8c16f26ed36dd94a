//! A follow-up whose rows are judged, with the disputes left to the operator.

use crate::demo::operator::{Operator, list, tenths, text};
use crate::demo::piper::events;

pub fn judged_follow_up(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("The same week, judged: two blind raters, and a review of their disputes")?;
    let disputes = operator.stage.wait_for("the raters to differ", || {
        let disputes = operator.ask(&["lantern", "review"])?;
        Ok((!list(&disputes).is_empty()).then_some(disputes))
    })?;
    operator.transcript.note("The raters are stand-ins for models, and the demo types the operator's labels.")?;
    operator.show(&["lantern", "review"])?;
    for dispute in list(&disputes) {
        operator.show(&["lantern", "review", text(&dispute["run"]), &dispute["row"].to_string(), "wrong"])?;
    }
    let run = operator.await_run("antecedent-judged")?;
    let judged = &run["result"]["judged"];
    let transcript = &mut operator.transcript;
    transcript.figure("judged.agreed", &judged["agreement"]["agreed"], events::FIRED - events::NEAR_MISSES)?;
    transcript.figure("judged.reviewed", &judged["reviewed"], events::NEAR_MISSES)?;
    transcript.figure("judged.right", &judged["counts"]["right"], events::RIGHT)?;
    transcript.figure("judged.percent", &tenths(&run["result"]["estimate"], 100.0), 91.1)
}
