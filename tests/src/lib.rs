//! A harness for testing and measuring the real programs: a [`Lab`] of processes in a temporary
//! folder, and what stands around them. Its functions panic, with the cause, where a test should fail.

pub mod benchmark;
pub mod json;
pub mod postgres;
pub mod processes;
pub mod simulation;

mod call;
mod lab;
mod loopback;
mod machine;
mod programs;
mod relay;
mod wait;
mod writer;

pub use call::{Background, Outcome};
pub use lab::{AGENT, Lab};
pub use machine::Machine;
pub use programs::Program;
pub use relay::Relay;
pub use rustix::process::Signal;
pub use wait::{PATIENCE, wait_for, wait_for_some, wait_up_to};
pub use writer::{BusyWriter, JournalMode};
