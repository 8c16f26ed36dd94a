//! What a button can ask for, and the address of the page that confirms it.

use maud::{Markup, html};
use serde::Deserialize;

use super::widgets::escaped;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Run,
    Pause,
    Snooze,
    Resume,
    Cancel,
    Set,
    Restore,
    Restart,
    Undo,
    /// Cancels a change that is waiting.
    Withdraw,
}

impl Verb {
    pub fn path(self, subject: &str) -> String {
        format!("/do/{}/{}", format!("{self:?}").to_lowercase(), escaped(subject))
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Run => "Run now",
            Self::Pause => "Pause",
            Self::Snooze => "Snooze",
            Self::Resume => "Resume",
            Self::Cancel | Self::Withdraw => "Cancel",
            Self::Set => "Set",
            Self::Restore => "Restore",
            Self::Restart => "Restart",
            Self::Undo => "Undo",
        }
    }

    /// Leads to the confirmation.
    pub fn button(self, subject: &str) -> Markup {
        self.filled_button(self.label(), subject, "")
    }

    /// The same, with a `query` that fills in fields.
    pub fn filled_button(self, label: &str, subject: &str, query: &str) -> Markup {
        html! { a.button href={ (self.path(subject)) (query) } aria-label={ (label) ": " (subject) } { (label) } }
    }
}
