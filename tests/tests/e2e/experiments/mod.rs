//! Experiments and readouts that act, through both programs: their results, and every way in which they can end.

mod acting;
mod afterwards;
mod endings;
mod results;
pub mod rig;
