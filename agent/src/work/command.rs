//! A named command from `agent.toml`, with its parameters checked.

use anyhow::{Context, bail, ensure};
use lantern_base::text;
use lantern_host::process::{Inherits, Program};
use lantern_host::run_folder::RunFolder;
use lantern_jobs::params;
use lantern_proto::v1::CommandWork;

use crate::policy::{Pattern, Policy};

/// All of the agent's environment that a `read_only` command sees, with the `LC_` variables.
const HARMLESS_VARIABLES: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ"];

pub fn program(policy: &Policy, work: &CommandWork, place: &RunFolder) -> anyhow::Result<Program> {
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
        let allowed = Pattern::parse(pattern)?.matches(value).with_context(|| format!("the parameter {param}"))?;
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
