//! The readout kind: freezing its rules, scoring its rows, and deciding.

mod answers;
mod criteria;
mod did;
mod external;
mod headline;
mod rate;
mod rehearse;
mod result;
mod score;
mod seal;
mod sealed_paths;
mod spec;
#[cfg(test)]
mod tests;

pub use headline::{Headline, Plotted, Scale};
pub use rehearse::rehearse;
pub use result::{Frozen, ReadoutResult, Scoring};
pub use score::{Scored, score};
pub use seal::Seal;
pub use spec::{IntervalMethod, Spec, Statistic};
