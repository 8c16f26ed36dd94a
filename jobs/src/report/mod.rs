//! The `report` kind: how often each family's mistake came back in a period, out of how many chances.

mod judged;
mod notice;
mod spec;

pub use judged::Judged;
pub use notice::{Block, Notice};
pub use spec::Spec;
