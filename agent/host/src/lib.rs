//! Running a program, on either machine: its supervision, its log, its folders, its user and the sandbox.

pub mod command;
mod folders;
pub mod lent_folder;
pub mod log;
pub mod outcome;
pub mod owner;
pub mod process;
pub mod run_folder;
pub mod turn;
pub mod user;
