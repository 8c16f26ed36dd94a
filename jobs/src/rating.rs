//! What one judge gives for some rows.

use serde::{Deserialize, Serialize};

/// The label of a row that cannot be judged. The operator may always give it.
pub const UNSCORABLE: &str = "unscorable";

/// What one judge said of one row.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub label: String,
    pub reason: Option<String>,
}

/// What one judge made of some rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rating {
    /// For each row, in order, its answer if it got one.
    pub answers: Vec<Option<Answer>>,
    pub usage: Usage,
    /// Why a row has no answer, if one has none.
    pub incomplete: Option<String>,
    /// The labels that it could choose from. Empty if any would do.
    pub choices: Vec<String>,
    /// Its prompt, if it has one.
    pub question: Option<String>,
}

/// What one judge's answers took.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The endpoint's model, or the command's name.
    pub model: String,
    /// Failed ones included.
    pub calls: u64,
    /// Answers that needed no call.
    pub reused: u64,
    /// If the judge has prices.
    pub cost_usd: Option<f64>,
}
