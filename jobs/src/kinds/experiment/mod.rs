//! The experiment kind: a paired readout whose rows come from one program, run with a flag at each of two values.

mod calls;
mod keys;
mod needs;
mod order;
mod result;
mod rows;
mod spec;
#[cfg(test)]
mod tests;
mod work;

pub use result::{ArmRun, ExperimentResult};
pub use spec::{Arm, Spec};
