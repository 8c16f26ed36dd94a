//! End-to-end tests on the real programs. They share one binary, which keeps linking short.

mod boundaries;
mod experiments;
mod faults;
mod fleet;
mod manual;
mod routines;
mod simulated;
mod spine;
mod web;
