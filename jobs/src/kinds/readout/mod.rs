//! The readout kind: freezing its rules, scoring its rows, and deciding.

mod answers;
mod cells;
mod criteria;
mod decimals;
mod did;
mod entry;
mod external;
mod judging;
mod measured;
mod needs;
mod paired;
mod rate;
mod rehearse;
mod result;
mod score;
mod spec;
mod spot;
mod steps;
#[cfg(test)]
mod tests;
mod work;

pub use entry::Marks;
pub use result::{Decision, Details, Frozen, MetricFigures, ReadoutResult, Scoring, Tested};
pub use score::{Scored, score_source};
pub use spec::{IntervalMethod, Spec};

// An experiment is a readout whose rows come from several calls.
pub(super) use cells::{Mark, any_number};
pub(super) use decimals::Decimals;
pub(super) use judging::{Judging, Reached, check_judges, judge};
pub(super) use score::{miscount, stopped_mid_row};
pub(super) use steps::{Concluded, Provenance, begin, conclude};
pub(super) use work::dry_run;
