//! The agent: everything that touches the machine under study.

pub mod changes;
pub mod gate;
pub mod interlock;
pub mod journal;
pub mod policy;
pub mod process;
pub mod snapshot;
pub mod writeback;
