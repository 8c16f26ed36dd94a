//! Having rows labelled: blind raters, an adjudicator for their disputes, and the record of who decided.

mod agreement;
mod blind;
mod panel;
mod sheet;
mod summary;
#[cfg(test)]
mod tests;

pub use crate::rating::{Answer, Rating, UNSCORABLE, Usage};
pub use agreement::Agreement;
pub use blind::Conclusions;
pub use panel::{Ask, Budgets, OPERATOR, Panel};
pub use sheet::Sheet;
pub use summary::{Judged, Rated};

/// The columns that a `judged` file adds to a row's own.
const ADDED: [&str; 5] = ["label", "labels", "reasons", "decided_by", "reviewed_by"];
