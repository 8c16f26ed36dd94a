//! The agent: everything that touches the machine under study.

pub mod changes;
pub mod cli;
pub mod daemon;
pub mod gate;
pub mod home;
pub mod identity;
pub mod interlock;
pub mod journal;
pub mod lifecycle;
pub mod link;
pub mod offer;
pub mod policy;
pub mod process;
pub mod snapshot;
pub mod terminal;
pub mod work;
pub mod writeback;
