//! The command kind: one of an agent's commands, or a program on the bench.

pub mod params;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use lantern_base::config::{self, Invalid, Scalar};
use lantern_proto::v1::CommandWork;
use lantern_proto::v1::inspect::Subject;
use lantern_proto::v1::start::Work;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::chain;
use crate::kind::{Bench, Ending, Kind, Order, RunContext};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// A command in the agent's `agent.toml`.
    pub command: Option<String>,
    /// A program and its arguments, to run on the bench. `{name}` stands for a parameter.
    pub argv: Option<Vec<String>>,
    /// Where `argv` starts. The home unless set.
    pub cwd: Option<PathBuf>,
    /// The values of the parameters, which `lantern run --param` can override.
    #[serde(default)]
    pub params: BTreeMap<String, Scalar>,
}

impl Kind for Spec {
    fn check(&self, has_agent: bool) -> Result<(), Invalid> {
        let refuse = |key: &str, cause: &str| Err(Invalid::new(key, cause));
        match (has_agent, &self.command, &self.argv) {
            (true, _, Some(_)) => {
                refuse("argv", "an agent only runs the commands in its agent.toml; name one with `command`")
            }
            (true, Some(_), None) if self.cwd.is_some() => {
                refuse("cwd", "an agent's command takes its `cwd` from agent.toml")
            }
            (false, Some(_), _) => {
                refuse("command", "`command` needs an `agent`; for a program on the bench, use `argv`")
            }
            (false, None, Some(argv)) if argv.is_empty() => {
                refuse("argv", "`argv` is empty; start it with the program to run")
            }
            (_, None, None) => refuse("kind", "a command job needs `agent` and `command`, or `argv`"),
            _ => Ok(()),
        }
    }

    fn work(&self, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
        let cwd = self.cwd.as_ref().map_or_else(|| run.home.clone(), |cwd| config::resolve(&run.home, cwd));
        let argv = params::fill(self.argv.as_deref().unwrap_or_default(), &run.params);
        Ok(bench.run_program(&argv, &cwd)?.into())
    }

    fn paths_of_program(&self, params: &BTreeMap<String, String>) -> Vec<PathBuf> {
        let argv = params::fill(self.argv.as_deref().unwrap_or_default(), params);
        let cwd = self.cwd.clone().unwrap_or_default();
        chain::possible_paths(&argv).map(|path| cwd.join(path)).collect()
    }

    fn agent_work(&self, order: Order) -> anyhow::Result<Work> {
        let name = self.command.clone().context("a program of the bench cannot run on an agent")?;
        Ok(Work::Command(CommandWork { name, params: order.params }))
    }

    fn agent_command(&self) -> Option<&str> {
        self.command.as_deref()
    }

    fn params(&self) -> BTreeMap<String, String> {
        self.params.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect()
    }

    /// An agent checks its own commands' parameters.
    fn takes_param(&self, name: &str) -> bool {
        self.command.is_some() || self.params.contains_key(name)
    }

    fn inspection(&self) -> Option<(&'static str, Subject)> {
        let name = self.command.clone()?;
        Some(("command", Subject::Command(CommandWork { name, params: self.params() })))
    }
}
