//! The commands and their flags.

mod offline;
mod online;
mod scores;
mod values;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use lantern_base::terminal::Describe;

use crate::api::offline::PROGRAM;
pub use offline::{Init, Offline, TomlFile};
pub use online::{Flag, Online, Sql, Why};
pub use scores::{AddedScore, ScoreEdit, Scores};

/// Runs the right job at the right time across two machines, and can always say what happened.
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = EXIT_STATUS)]
pub struct Arguments {
    /// Lantern's folder [default: $XDG_DATA_HOME/lantern]
    #[arg(long, global = true, env = "LANTERN_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Print one JSON document; with `serve`, log as JSON lines
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 done; 1 the run or change did not succeed; 2 bad usage or configuration; \
                           3 the coordinator or agent cannot be reached.";

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Offline(Offline),
    #[command(flatten)]
    Online(Online),
    #[command(flatten)]
    Describe(Describe),
}
