//! Job files, calendars, the logic of each kind of job, and statistics. Nothing here uses the network.

pub mod audit;
pub mod axes;
pub mod calendar;
pub mod change;
pub mod database;
pub mod job;
pub mod math;
pub mod outline;
pub mod params;
pub mod period;
pub mod purge;
pub mod readout;
pub mod report;
pub mod result;
pub mod rows;
pub mod sources;
pub mod sql;
pub mod stats;
pub mod stores;
pub mod window;
pub mod writeback;
