//! Who gave an order, and why.

use std::fmt;

use serde::Serialize;

/// Its fields are the keys by which `history` knows an order among the ledger's events.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Requester {
    pub by: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

/// One who gave no reason.
impl From<&str> for Requester {
    fn from(by: &str) -> Self {
        Self { by: by.to_owned(), why: None }
    }
}

/// To follow "by".
impl fmt::Display for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.why {
            Some(why) => write!(f, "{} (\"{why}\")", self.by),
            None => f.write_str(&self.by),
        }
    }
}
