//! What a judge said about some rows.

use serde::{Deserialize, Serialize};

/// Every label here is the model's opinion, and is shown as that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    /// The endpoint's model, or the command's name.
    pub model: String,
    /// For each row, in order, its label if it got one.
    pub labels: Vec<Option<String>>,
    /// How many rows were to be judged.
    pub asked: usize,
    /// How many got a label.
    pub judged: usize,
    /// Calls made for these rows, failed ones included.
    pub calls: u64,
    /// What they cost, if the judge has prices.
    pub cost_usd: Option<f64>,
    /// Why `judged` is less than `asked`, if it is.
    pub incomplete: Option<String>,
}
