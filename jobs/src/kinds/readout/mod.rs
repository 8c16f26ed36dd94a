//! The readout kind: freezing its rules, scoring its rows, and deciding.

mod answers;
mod criteria;
mod did;
mod external;
mod measured;
mod needs;
mod rate;
mod rehearse;
mod result;
mod score;
mod spec;
#[cfg(test)]
mod tests;
mod work;

pub use result::{Frozen, ReadoutResult, Scoring};
pub use spec::{IntervalMethod, Spec};
