//! The buttons under a Telegram alert. Pressing one changes nothing: it asks the question that its command would.

use lantern_base::names::ChangeId;
use serde::{Deserialize, Serialize};

use super::bot::{BUTTON_DATA_BYTES, Button};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortcut {
    RunAgain,
    Snooze,
    Undo(ChangeId),
}

impl Shortcut {
    /// The names of jobs and runs can be too long for a button, so it carries the number of the alert instead.
    pub fn button(&self, message: i64) -> Option<Button> {
        let (label, data) = match self {
            Self::RunAgain => ("Run again", format!("again {message}")),
            Self::Snooze => ("Snooze", format!("snooze {message}")),
            Self::Undo(change) => ("Undo", format!("undo {message} {change}")),
        };
        (data.len() <= BUTTON_DATA_BYTES).then(|| Button { label: label.to_owned(), data })
    }

    /// With the number of its alert.
    pub fn of_button(data: &str) -> Option<(Self, i64)> {
        let (shortcut, message) = match data.split(' ').collect::<Vec<_>>()[..] {
            ["again", message] => (Self::RunAgain, message),
            ["snooze", message] => (Self::Snooze, message),
            ["undo", message, change] => (Self::Undo(change.parse().ok()?), message),
            _ => return None,
        };
        Some((shortcut, message.parse().ok()?))
    }
}
