//! The operator's phone: a stand-in behind the channels `operator` (Telegram) and `hook` (a webhook).

use std::time::Duration;

use lantern::demo::stand_in::{Message, Received, StandIn};
use lantern_tests::{Lab, PATIENCE};

/// The operator's user id, and so the number of their private chat.
pub const OPERATOR: i64 = StandIn::CHAT_ID;

pub struct Phone(pub StandIn);

impl Phone {
    /// For a lab that has not started. There is no pause between messages.
    pub fn of(lab: &Lab) -> Self {
        let phone = Self::with_keys(lab, "token_env = 'TELEGRAM_TOKEN'\npace = '0s'");
        phone.0.set_pace(Duration::ZERO);
        phone
    }

    /// The same, with an operator whom the record calls `phone`.
    pub fn giving_orders(lab: &Lab) -> Self {
        let keys = format!("token_env = 'TELEGRAM_TOKEN'\npace = '0s'\noperators = {{ phone = {OPERATOR} }}");
        let phone = Self::with_keys(lab, &keys);
        phone.0.set_pace(Duration::ZERO);
        phone
    }

    pub fn with_keys(lab: &Lab, telegram_keys: &str) -> Self {
        let service = StandIn::start().unwrap();
        lab.bench.set_env("TELEGRAM_TOKEN", StandIn::TOKEN);
        lab.bench.configure(&format!(
            "[channels.operator]\nkind = 'telegram'\nchat_id = '12345'\napi_url = '{}'\n{telegram_keys}\n\
             [channels.hook]\nkind = 'webhook'\nurl = '{}'",
            service.api_url(),
            service.webhook_url()
        ));
        Self(service)
    }

    #[track_caller]
    pub fn wait(&self, enough: impl Fn(&Received) -> bool) -> Received {
        self.0.wait_for(PATIENCE, enough).unwrap()
    }

    /// The text of the first message that has these words, once there is one.
    #[track_caller]
    pub fn hears(&self, words: &str) -> String {
        self.next_after(0, words).text
    }

    /// The first message with these words, after the first `earlier` of all.
    #[track_caller]
    pub fn next_after(&self, earlier: usize, words: &str) -> Message {
        let find =
            |received: &Received| received.messages[earlier..].iter().find(|it| it.text.contains(words)).cloned();
        find(&self.wait(|received| find(received).is_some())).unwrap()
    }

    /// Writes to the bot in private, and gives the next message.
    #[track_caller]
    pub fn send(&self, text: &str) -> Message {
        let earlier = self.0.received().messages.len();
        self.0.write(OPERATOR, OPERATOR, text);
        self.next_after(earlier, "")
    }

    /// Gives the next message.
    #[track_caller]
    pub fn press(&self, message: &Message, button: usize) -> Message {
        let earlier = self.0.received().messages.len();
        self.0.press(OPERATOR, message, button);
        self.next_after(earlier, "")
    }

    /// Presses the first button, and gives the next message that has these words.
    #[track_caller]
    pub fn confirm(&self, question: &Message, words: &str) -> Message {
        let earlier = self.0.received().messages.len();
        self.0.press(OPERATOR, question, 0);
        self.next_after(earlier, words)
    }

    /// Presses the first button, which must be answered with these words.
    #[track_caller]
    pub fn press_in_vain(&self, user: i64, question: &Message, words: &str) {
        let earlier = self.0.received().press_answers.len();
        self.0.press(user, question, 0);
        let answers = self.wait(|received| received.press_answers.len() > earlier).press_answers;
        assert!(answers[earlier].contains(words), "{answers:?}");
    }

    pub fn questions_asked(&self) -> usize {
        self.0.received().messages.iter().filter(|message| message.text.contains("The buttons work for")).count()
    }

    /// The first line of every message so far. A test message goes last, so none is still on its way.
    #[track_caller]
    pub fn titles(&self, lab: &Lab) -> Vec<String> {
        lab.cli(&["test-channel", "operator"]).ok();
        let messages = self.0.received().messages;
        let titles = messages.iter().map(|message| message.text.lines().next().unwrap_or_default().to_owned());
        titles.filter(|title| !title.contains("test message")).collect()
    }
}
