//! The five kinds of job, each with the keys of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lantern_base::config::{Invalid, Scalar};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{audit, readout, report, writeback};

#[derive(Debug, Clone)]
pub enum Kind {
    Command(CommandSpec),
    Audit(Box<audit::Spec>),
    Readout(Box<readout::Spec>),
    Writeback(Box<writeback::Spec>),
    Report(Box<report::Spec>),
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandSpec {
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

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Command(_) => "command",
            Self::Audit(_) => "audit",
            Self::Readout(_) => "readout",
            Self::Writeback(_) => "writeback",
            Self::Report(_) => "report",
        }
    }

    /// The judges that it names.
    pub fn judges(&self) -> Vec<&str> {
        match self {
            Self::Audit(spec) => spec.samples.values().filter_map(|sample| sample.judge.as_deref()).collect(),
            Self::Report(spec) => spec.judge.as_deref().into_iter().collect(),
            _ => Vec::new(),
        }
    }

    /// Each SQL text that it runs on snapshots, with its key.
    pub fn statements(&self) -> Vec<(String, String)> {
        match self {
            Self::Audit(spec) => spec.statements().map(|(key, text)| (key, text.to_owned())).collect(),
            Self::Readout(spec) => spec.sql.iter().map(|text| ("sql".to_owned(), text.clone())).collect(),
            Self::Report(spec) => {
                let sections = spec.sections.iter().map(|(title, text)| (format!("sections.{title}"), text.clone()));
                spec.chances.iter().map(|text| ("chances".to_owned(), text.clone())).chain(sections).collect()
            }
            Self::Command(_) | Self::Writeback(_) => Vec::new(),
        }
    }

    pub(super) fn validate(&self, has_agent: bool) -> Result<(), Invalid> {
        match self {
            Self::Command(spec) => spec.validate(has_agent),
            Self::Writeback(spec) if has_agent => spec.validate(),
            Self::Writeback(_) => Err(Invalid::new("kind", "a write-back runs on an agent; add `agent`")),
            _ if has_agent => Err(Invalid::new(
                "agent",
                "this kind runs on the bench; remove `agent`, and name stores as `snapshot = [\"AGENT/STORE\"]`",
            )),
            Self::Audit(spec) => spec.validate(),
            Self::Readout(spec) => spec.validate(),
            Self::Report(spec) => spec.validate(),
        }
    }
}

impl CommandSpec {
    fn validate(&self, has_agent: bool) -> Result<(), Invalid> {
        let (key, cause) = match (has_agent, &self.command, &self.argv) {
            (true, _, Some(_)) => {
                ("argv", "an agent only runs the commands in its agent.toml; name one with `command`")
            }
            (true, Some(_), None) if self.cwd.is_some() => {
                ("cwd", "an agent's command takes its `cwd` from agent.toml")
            }
            (false, Some(_), _) => ("command", "`command` needs an `agent`; for a program on the bench, use `argv`"),
            (false, None, Some(argv)) if argv.is_empty() => {
                ("argv", "`argv` is empty; start it with the program to run")
            }
            (_, None, None) => ("kind", "a command job needs `agent` and `command`, or `argv`"),
            _ => return Ok(()),
        };
        Err(Invalid::new(key, cause))
    }
}
