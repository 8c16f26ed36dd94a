//! The kinds of job, each in a folder of its own.

pub mod audit;
pub mod command;
pub mod readout;
pub mod report;
pub mod writeback;
