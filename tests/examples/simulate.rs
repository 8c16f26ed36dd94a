//! Runs the seeded simulation: many seeds on all cores, or one with its trace.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use lantern_tests::simulation::{self, Flaw};

#[derive(Parser)]
#[command(about = "Plays seeded histories of faults against the real engine and lifecycle, and checks the promises")]
struct Options {
    /// How many seeds to play.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replays this one seed, and prints its trace.
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Replays it with a deliberate defect.
    #[arg(long, requires = "seed")]
    flaw: Option<Flaw>,
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let mut out = std::io::stdout().lock();
    let kept = if let Some(seed) = options.seed {
        let (history, violations) = simulation::replay(seed, options.flaw)?;
        write!(out, "{history}")?;
        violations.iter().try_for_each(|violation| writeln!(out, "BROKEN {violation}"))?;
        violations.is_empty()
    } else {
        let began = Instant::now();
        // On stderr, and only if that is a terminal.
        let style = ProgressStyle::with_template("[{bar:30}] {human_pos} of {human_len} seeds, {eta} left")?;
        let bar = ProgressBar::new(options.seeds).with_style(style.progress_chars("=> "));
        let sweep = simulation::sweep(options.from..options.from.saturating_add(options.seeds), || bar.inc(1))?;
        bar.finish_and_clear();
        sweep.tally.0.iter().try_for_each(|(kind, count)| writeln!(out, "{count:>12} {kind}"))?;
        sweep.failures.iter().try_for_each(|(seed, violation)| writeln!(out, "BROKEN --seed {seed}: {violation}"))?;
        writeln!(out, "{} seeds broke a promise, in {:.1} s", sweep.failures.len(), began.elapsed().as_secs_f64())?;
        sweep.failures.is_empty()
    };
    Ok(if kept { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
