//! The arguments of `scores`.

use clap::{Args, Subcommand};

#[derive(Args)]
pub struct Scores {
    /// As a table to paste into a report
    #[arg(long)]
    pub markdown: bool,
    #[command(subcommand)]
    pub edit: Option<ScoreEdit>,
}

#[derive(Subcommand)]
pub enum ScoreEdit {
    /// Enter a score that was measured elsewhere
    Add(AddedScore),
}

#[derive(Args)]
pub struct AddedScore {
    /// The series, which may be a new one
    pub series: String,
    /// On the scale that `lantern scores` shows for the series
    #[arg(allow_negative_numbers = true)]
    pub score: f64,
    /// The version of the test suite
    #[arg(long, value_name = "S")]
    pub suite: Option<String>,
    /// The low end of its 95% interval
    #[arg(long, value_name = "L", requires = "high", allow_negative_numbers = true)]
    pub low: Option<f64>,
    /// The high end
    #[arg(long, value_name = "H", requires = "low", allow_negative_numbers = true)]
    pub high: Option<f64>,
    /// When it was measured, if not now
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Where it comes from, for the record
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
}
