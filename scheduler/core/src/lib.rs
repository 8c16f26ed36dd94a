//! The coordinator and its command line.

mod bench;
pub mod catalog;
pub mod channels;
pub mod cli;
pub mod client;
pub mod coordinator;
pub mod engine;
pub mod home;
mod input;
pub mod judges;
pub mod ledger;
mod message;
pub mod planner;
pub mod run;
pub mod settings;
pub mod vault;
pub mod web;
