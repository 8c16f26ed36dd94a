//! Running a run's program into its log.

use std::path::Path;

use lantern_base::outcome;
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_proto::v1::Outcome;

use crate::log::Log;
use crate::process::executable::Executable;
use crate::process::{Program, Supervisors};
use crate::run_folder::RunFolder;

/// Runs it into the run folder's log. A dry run only looks for the program.
pub fn run(
    supervisors: &Supervisors,
    program: &Program,
    dry_run: bool,
    folder: &RunFolder,
    stop: &Stop,
) -> anyhow::Result<Outcome> {
    if dry_run {
        ensure_startable(program)?;
        return Ok(outcome::new(
            State::Succeeded,
            format!("dry run: would run {:?} in {}", program.argv, program.cwd.display()),
        ));
    }
    let mut log = Log::new(folder.log());
    let exit = supervisors.run(program, stop, |_, bytes| log.write(bytes));
    let (last_line, kept) = log.finish();
    let exit = exit?;
    let name = Path::new(&program.argv[0]).file_name().unwrap_or_default().display();
    let mut outcome = match last_line {
        _ if exit.success() => outcome::new(State::Succeeded, format!("{name} {exit}")),
        Some(line) => outcome::new(State::Failed, format!("{name} {exit}: {line}")),
        None => outcome::new(State::Failed, format!("{name} {exit}")),
    };
    if !exit.success() && Executable::of(program).is_ok_and(|found| found.needs_shell) {
        outcome.reason += " (its #! line is missing, so sh ran it)";
    }
    outcome.exit_code = exit.code();
    if let Err(cause) = kept {
        outcome::spoil(&mut outcome, &format!("its log could not be written: {cause}"));
    }
    Ok(outcome)
}

pub fn ensure_startable(program: &Program) -> anyhow::Result<()> {
    Executable::of(program).map(drop)
}
