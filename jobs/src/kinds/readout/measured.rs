//! What each statistic hands back to be decided on.

use super::criteria::Figures;
use super::result::Details;
use crate::headline::Headline;

/// What a statistic made of the rows.
pub(super) struct Measured {
    pub headline: Headline,
    pub summary: String,
    /// More figures for the criteria to name.
    pub figures: Figures,
    pub details: Details,
    pub notes: Vec<String>,
}

/// The rows from `run` or `sql`, and the unscorable answers of the baseline too. A scorer need not give them.
#[derive(Debug, Clone, Copy)]
pub(super) struct Counts {
    pub rows: Option<u64>,
    pub unscorable: Option<u64>,
}
