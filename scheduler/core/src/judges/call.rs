//! One call to a judge: what it is asked and how it can end, whichever way the judge is reached.

use std::time::Duration;

use lantern_base::stop::Stop;

pub struct Question<'a> {
    /// The redacted row, as JSON.
    pub row: &'a str,
    /// The labels to choose from. Empty if any will do.
    pub allowed: &'a [&'a str],
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

pub enum Outcome {
    /// The judge did the work, and is paid for it whether or not the text can be read.
    Replied { text: String, tokens: Option<Tokens>, cut_short: bool },
    /// The judge failed on this row, and may do better on the next.
    Failed(String),
    /// The endpoint refused without saying whether the row or the key is at fault.
    Forbidden(String),
    /// A rate limit, which concerns every call.
    Limited { cause: String, wait: Option<Duration> },
    /// Worth another try after a pause. `billable` if the work may have been done all the same.
    Unavailable { cause: String, wait: Option<Duration>, billable: bool },
    /// The endpoint refused an option, which the next request leaves out.
    Adapted,
    /// No row will fare better: a wrong key, a wrong URL, a spent balance, no such program.
    Broken(String),
    /// The `Stop` was raised.
    Stopped,
}

impl Outcome {
    /// Where the bill is unknown, it is taken to be the worst. A call that a rate limit turned away has none.
    pub fn billed(&self, most: Tokens) -> Option<Tokens> {
        match self {
            Self::Replied { tokens, .. } => Some(tokens.unwrap_or(most)),
            Self::Failed(_) | Self::Stopped | Self::Unavailable { billable: true, .. } => Some(most),
            Self::Forbidden(_) | Self::Unavailable { .. } | Self::Adapted | Self::Broken(_) => Some(Tokens::default()),
            Self::Limited { .. } => None,
        }
    }
}

/// Several threads call it at once.
pub trait Caller: Sync {
    /// The most tokens that asking this could be billed for.
    fn most_tokens(&self, question: &Question<'_>) -> Tokens;

    fn call(&self, question: &Question<'_>, stop: &Stop) -> Outcome;
}
