//! Job files, calendars, the logic of each kind of job, and statistics. Nothing here uses the network.

pub mod axes;
pub mod calendar;
pub mod chain;
pub mod change;
pub mod freeze;
pub mod headline;
pub mod job;
pub mod judged;
pub mod kind;
pub mod kinds;
pub mod markdown;
mod missed;
pub mod notice;
pub mod outline;
pub mod period;
pub mod purge;
mod ranks;
mod rating;
pub mod result;
pub mod review;
pub mod rows;
pub mod sources;
pub mod sql;
pub mod stats;
pub mod stores;
pub mod window;
