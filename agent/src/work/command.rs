//! A named command from `agent.toml`, with its parameters checked, and running any program for a run.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use lantern_jobs::state::State;
use lantern_jobs::stop::Stop;
use lantern_jobs::{params, text};
use lantern_proto::v1::{CommandWork, Outcome};

use super::log::Log;
use super::place::Place;
use crate::policy::{self, Policy};
use crate::process::{Inherits, Keepers, Program};

/// All of the agent's environment that a `read_only` command sees, with the `LC_` variables.
const HARMLESS_VARIABLES: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ"];

pub fn program(policy: &Policy, work: &CommandWork, place: &Place) -> anyhow::Result<Program> {
    let (name, command) = (&work.name, policy.command(&work.name)?);
    if let Some(unknown) = work.params.keys().find(|param| !command.params.contains_key(*param)) {
        let known = command.params.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        bail!(
            "the command {name} has no parameter {unknown:?} (it has: {})",
            if known.is_empty() { "none" } else { &known }
        );
    }
    for (param, pattern) in &command.params {
        let value = work
            .params
            .get(param)
            .with_context(|| format!("the command {name} needs the parameter {param}; add it to `params`"))?;
        let allowed = policy::whole_match(pattern)?.is_match(value);
        ensure!(
            allowed,
            "the parameter {param} is {:?}, and agent.toml allows only {pattern}",
            text::excerpt(value, 80)
        );
    }
    let mut program = Program::new(&command.argv, command.cwd.as_ref().unwrap_or(&policy.home));
    program.argv = params::fill(&program.argv, &work.params);
    if command.read_only {
        let ours = std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
        program
            .env
            .extend(ours.filter(|(key, _)| HARMLESS_VARIABLES.contains(&key.as_str()) || key.starts_with("LC_")));
        program.inherits = Inherits::Nothing;
        program.writable = Some(vec![place.out(), place.scratch()]);
    }
    program.env.extend(command.env.iter().map(|(key, value)| (key.clone(), value.0.clone())));
    Ok(program)
}

/// Runs it into the place's log. A dry run only looks for the program.
pub fn run(keepers: &Keepers, program: &Program, dry_run: bool, place: &Place, stop: &Stop) -> anyhow::Result<Outcome> {
    if dry_run {
        ensure_startable(program)?;
        return Ok(super::outcome(
            State::Succeeded,
            format!("dry run: would run {:?} in {}", program.argv, program.cwd.display()),
        ));
    }
    let mut log = Log::new(place.log());
    let exit = keepers.run(program, stop, |_, bytes| log.write(bytes));
    let (last_line, kept) = log.finish();
    let exit = exit?;
    let name = Path::new(&program.argv[0]).file_name().unwrap_or_default().display();
    let mut outcome = match last_line.filter(|_| !exit.success()) {
        Some(line) => super::outcome(State::Failed, format!("{name} {exit}: {line}")),
        None => super::outcome(if exit.success() { State::Succeeded } else { State::Failed }, format!("{name} {exit}")),
    };
    outcome.exit_code = exit.code();
    if let Err(cause) = kept {
        super::spoil(&mut outcome, &format!("its log could not be written: {cause}"));
    }
    Ok(outcome)
}

pub fn ensure_startable(program: &Program) -> anyhow::Result<()> {
    ensure!(program.cwd.is_dir(), "the folder {} does not exist", program.cwd.display());
    let name = &program.argv[0];
    let path = program.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    let mut folders = std::env::split_paths(&path);
    let executable =
        |path: &Path| path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
    ensure!(
        folders.any(|folder| executable(&program.cwd.join(folder).join(name))),
        "{name} is missing or not executable"
    );
    Ok(())
}
