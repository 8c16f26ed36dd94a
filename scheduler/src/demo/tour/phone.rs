//! An order from the simulated phone, and a stranger who tries its button.

use std::fs;

use crate::demo::operator::Operator;
use crate::demo::stand_in::{Message, StandIn};

/// The user id in the example's `operators`, and so the number of the private chat.
const PHONE: i64 = StandIn::CHAT_ID;
const STRANGER: i64 = 54321;

pub fn order(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    const ORDER: &str = "/flag firefly/evidence_card off 1s";
    operator.transcript.step("An order by Telegram")?;
    let file = operator.stage.path("piper/state/evidence_card.json");
    let before = fs::read(&file)?;
    operator.transcript.note(format!("The operator writes to the bot: {ORDER}"))?;
    operator.stage.telegram.write(PHONE, PHONE, ORDER);
    let question = show_reply(operator, "off for 1s?")?;

    operator.transcript.note("A stranger presses No, and is ignored. The operator presses the first button.")?;
    operator.stage.telegram.press(STRANGER, &question, 1);
    operator.stage.telegram.press(PHONE, &question, 0);
    show_reply(operator, "off for 1s: succeeded")?;
    show_reply(operator, "its time is up")?;
    let changes = operator.ask(&["lantern", "changes"])?;
    operator.transcript.figure("phone.by", &changes[1]["by"], "phone")?;
    operator.transcript.figure("phone.reverted", &(fs::read(&file)? == before).into(), true)
}

fn show_reply(operator: &mut Operator<'_>, words: &str) -> anyhow::Result<Message> {
    let telegram = &operator.stage.telegram;
    let message = operator.stage.wait_for(&format!("the bot to say {words:?}"), || {
        Ok(telegram.received().messages.into_iter().find(|message| message.text.contains(words)))
    })?;
    let buttons: String = message.buttons.iter().map(|button| format!("[{}] ", button.label)).collect();
    for line in operator.shorten(&message.text).lines().chain([&*buttons]).filter(|line| !line.is_empty()) {
        operator.transcript.result(format!("| {line}"))?;
    }
    Ok(message)
}
