//! Work that stops for the operator's labels, and is finished afterwards from what it set aside.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::rating::UNSCORABLE;
use crate::sql::Row;

/// A row that the raters differ on. It shows what they saw, and not what they said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dispute {
    /// Its number within the run, from 1.
    pub row: u32,
    pub sample: Option<String>,
    /// What the raters were asked.
    pub question: Option<String>,
    pub values: Row,
    pub choices: Vec<String>,
}

/// A label of the operator's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Given {
    pub label: String,
    pub by: String,
}

/// By the number of the dispute.
pub type Labels = BTreeMap<u32, Given>;

/// What a run sets aside. `work` is all that [`crate::kind::Kind::finish`] will need.
#[derive(Debug)]
pub struct Held {
    pub disputes: Vec<Dispute>,
    pub work: Value,
}

/// The work that was set aside, with a label for each of its disputes.
pub struct Reviewed {
    pub work: Value,
    pub labels: Labels,
}

pub const OTHER_KIND: &str = "the job's kind was changed while the run waited for its review; run it again";

impl Reviewed {
    pub fn open<T: DeserializeOwned>(self) -> anyhow::Result<(T, Labels)> {
        Ok((serde_json::from_value(self.work).context(OTHER_KIND)?, self.labels))
    }
}

/// The labels that the operator can give, each with its key: from 1 for the choices, and 0 for "unscorable".
pub fn keyed_labels(choices: &[String]) -> impl Iterator<Item = (usize, &str)> {
    let labels = choices.iter().map(String::as_str).filter(|choice| *choice != UNSCORABLE);
    (1..).zip(labels).chain([(0, UNSCORABLE)])
}

/// The columns of a dispute's `values`, given as JSON, each with its text.
pub fn fields(values: &str) -> Vec<(String, String)> {
    let text = |value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    };
    let row: Row = serde_json::from_str(values).unwrap_or_default();
    row.into_iter().map(|(name, value)| (name, text(value))).collect()
}
