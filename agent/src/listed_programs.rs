//! For `lantern-agent check`: each program that `agent.toml` names, as whom it would run, and whether it could.

use lantern_host::command::ensure_startable;
use lantern_host::process::Program;

use crate::policy::Policy;
use crate::run_as::{self, RunsAs};
use crate::work;

#[derive(Default)]
pub struct Findings {
    /// What runs, and as whom.
    pub users: Vec<(String, RunsAs)>,
    /// Programs that the agent would refuse to run.
    pub errors: Vec<String>,
    /// Programs that are not there now.
    pub warnings: Vec<String>,
}

pub fn look_at(policy: &Policy) -> Findings {
    let mut findings = Findings::default();
    let mut look = |what: String, mut program: Program, user: Option<&str>| {
        let has_parameter = program.argv.iter().any(|word| word.contains('{') && word != "{}");
        match run_as::assign(&mut program, user, &policy.home) {
            Ok(runs_as) => findings.users.push((what.clone(), runs_as)),
            // With its parameters filled in, it may name other files.
            Err(cause) if has_parameter && user.is_none() => {
                return findings.warnings.push(format!("{what}: {cause:#}"));
            }
            Err(cause) => return findings.errors.push(format!("{what}: {cause:#}")),
        }
        // A missing folder has its own warning, and a program named by a parameter is not known yet.
        if program.cwd.exists()
            && !program.argv[0].contains('{')
            && let Err(cause) = ensure_startable(&program)
        {
            findings.warnings.push(format!("{what}: {cause:#}"));
        }
    };
    for (name, command) in &policy.commands {
        look(format!("command {name}"), work::command::template(command, &policy.home), command.user());
    }
    for (name, service) in &policy.services {
        let each =
            [("busy", service.busy.as_ref()), ("restart", Some(&service.restart)), ("health", service.health.as_ref())];
        for (key, argv) in each {
            if let Some(argv) = argv {
                look(format!("service {name} ({key})"), Program::new(argv, &policy.home), service.user());
            }
        }
    }
    for (name, file) in &policy.files {
        if let Some(argv) = &file.check {
            look(format!("file {name} (check)"), Program::new(argv, &policy.home), file.user());
        }
    }
    findings
}
