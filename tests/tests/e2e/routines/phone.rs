//! The operator's phone: a stand-in behind the channels `operator` (Telegram) and `hook` (a webhook).

use std::time::Duration;

use lantern::demo::stand_in::{Received, StandIn};
use lantern_tests::{Lab, PATIENCE};

pub struct Phone(pub StandIn);

impl Phone {
    /// For a lab that has not started. There is no pause between messages.
    pub fn of(lab: &Lab) -> Self {
        let phone = Self::with_keys(lab, "token_env = 'TELEGRAM_TOKEN'\npace = '0s'");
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
        let find = |received: &Received| received.messages.iter().find(|it| it.text.contains(words)).cloned();
        find(&self.wait(|received| find(received).is_some())).unwrap().text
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
