//! Job files, calendars, the logic of each kind of job, and statistics. Nothing here uses the network.

pub mod audit;
pub mod calendar;
pub mod change;
pub mod config;
pub mod database;
pub mod durable;
pub mod flags;
pub mod instant;
pub mod job;
pub mod moment;
pub mod names;
pub mod params;
pub mod period;
pub mod readout;
pub mod report;
pub mod rows;
pub mod span;
pub mod sql;
pub mod state;
pub mod stats;
pub mod stop;
pub mod stores;
pub mod switch;
pub mod text;
pub mod window;
pub mod writeback;
