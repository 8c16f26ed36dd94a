//! Running a program, on either machine: its supervision, its log, its folders and the sandbox.

pub mod command;
pub mod log;
pub mod outcome;
pub mod process;
pub mod run_folder;
pub mod turn;
