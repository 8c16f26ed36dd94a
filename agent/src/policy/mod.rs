//! `agent.toml`: all that the bench may touch on this machine.

mod flag;
mod store;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use indexmap::IndexMap;
use lantern_base::config::{self, Invalid, Scalar, Source};
use lantern_base::span::Span;
use lantern_base::text;
use schemars::JsonSchema;
use serde::Deserialize;

pub use flag::Flag;
pub use store::Store;

pub const FILE_NAME: &str = "agent.toml";

/// Every path in a loaded policy is absolute.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The most runs at once.
    pub max_runs: usize,
    /// How long backups and undo records are kept.
    pub keep_backups: Span,
    /// How long running work may go on after SIGTERM.
    pub drain: Span,
    pub stores: IndexMap<String, Store>,
    pub commands: IndexMap<String, Command>,
    /// A job's name or a glob, and its switch file.
    pub off_switches: IndexMap<String, PathBuf>,
    pub flags: IndexMap<String, Flag>,
    pub services: IndexMap<String, Service>,
    pub files: IndexMap<String, File>,
    #[serde(skip)]
    pub home: PathBuf,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// The program and its arguments, in which `{name}` stands for a parameter.
    pub argv: Vec<String>,
    pub cwd: Option<PathBuf>,
    /// Each parameter, and the regular expression that its whole value must match.
    #[serde(default)]
    pub params: IndexMap<String, String>,
    /// The kernel refuses writes outside `$LANTERN_OUT` and `$TMPDIR`.
    #[serde(default)]
    pub read_only: bool,
    /// Variables to set for the command.
    #[serde(default)]
    pub env: IndexMap<String, Scalar>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// Exit 0: busy. Exit 1: idle. Anything else: unknown, so wait.
    pub busy: Option<Vec<String>>,
    /// How long it must be idle without a break. 10s unless set.
    pub quiet: Option<Span>,
    /// How long to wait for that before giving up. 30m unless set.
    pub wait: Option<Span>,
    pub restart: Vec<String>,
    /// Exit 0: healthy.
    pub health: Option<Vec<String>>,
    /// How long `health` has to pass. 30s unless set.
    pub health_wait: Option<Span>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: PathBuf,
    /// Run on the candidate, for which `{}` stands, before it goes live.
    pub check: Option<Vec<String>>,
    /// The service to restart after an install.
    pub restart: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_runs: 16,
            keep_backups: Span::days(30),
            drain: Span::seconds(30),
            stores: IndexMap::new(),
            commands: IndexMap::new(),
            off_switches: IndexMap::new(),
            flags: IndexMap::new(),
            services: IndexMap::new(),
            files: IndexMap::new(),
            home: PathBuf::new(),
        }
    }
}

impl Policy {
    /// Reads the file now. A missing file offers nothing, like an empty one.
    pub fn load(home: &Path) -> anyhow::Result<Self> {
        let path = home.join(FILE_NAME);
        let missing = !path.exists() && !path.is_symlink();
        Self::parse(home, &if missing { String::new() } else { text::read(&path)? })
    }

    pub fn parse(home: &Path, text: &str) -> anyhow::Result<Self> {
        let source = Source { file: FILE_NAME, text };
        let mut policy: Self = source.parse()?;
        policy.validate().map_err(|fault| fault.located(source))?;
        policy.home = home.to_owned();
        let paths = (policy.stores.values_mut().flat_map(|store| [Some(&mut store.path), store.off_switch.as_mut()]))
            .chain(policy.commands.values_mut().map(|command| command.cwd.as_mut()))
            .chain(policy.off_switches.values_mut().map(Some))
            .chain(policy.flags.values_mut().map(|flag| Some(&mut flag.file)))
            .chain(policy.files.values_mut().map(|file| Some(&mut file.path)));
        paths.flatten().for_each(|path| *path = config::resolve(home, &*path));
        for flag in policy.flags.values_mut() {
            let of_stores = policy.stores.values().filter_map(|store| store.off_switch.as_ref());
            flag.is_switch = policy.off_switches.values().chain(of_stores).any(|switch| *switch == flag.file);
        }
        Ok(policy)
    }

    pub fn store(&self, name: &str) -> anyhow::Result<&Store> {
        offered(&self.stores, "store", name)
    }

    pub fn command(&self, name: &str) -> anyhow::Result<&Command> {
        offered(&self.commands, "command", name)
    }

    pub fn flag(&self, name: &str) -> anyhow::Result<&Flag> {
        offered(&self.flags, "flag", name)
    }

    pub fn service(&self, name: &str) -> anyhow::Result<&Service> {
        offered(&self.services, "service", name)
    }

    pub fn file(&self, name: &str) -> anyhow::Result<&File> {
        offered(&self.files, "file", name)
    }

    fn validate(&self) -> Result<(), Invalid> {
        if self.max_runs == 0 {
            return Err(Invalid::new("max_runs", "`max_runs` must be at least 1; `lantern-agent off` stops all work"));
        }
        for (name, store) in &self.stores {
            store.zone().map_err(|cause| Invalid::new(format!("stores.{name}.timezone"), cause))?;
            if let Some(column) = store.writable.iter().find(|column| !column.contains('.')) {
                return Err(Invalid::new(
                    format!("stores.{name}.writable"),
                    format!("{column:?} must be table.column"),
                ));
            }
        }
        for (name, command) in &self.commands {
            names_a_program(format!("commands.{name}.argv"), Some(&command.argv))?;
            for (param, pattern) in &command.params {
                whole_match(pattern).map_err(|cause| Invalid::new(format!("commands.{name}.params.{param}"), cause))?;
            }
        }
        for (name, flag) in &self.flags {
            self.names_a_service(format!("flags.{name}.restart"), flag.restart.as_deref())?;
            if flag.values.is_empty() || flag.key.is_empty() {
                return Err(Invalid::new(format!("flags.{name}"), "a flag needs a `key` and at least one of `values`"));
            }
        }
        for (name, service) in &self.services {
            names_a_program(format!("services.{name}.restart"), Some(&service.restart))?;
            names_a_program(format!("services.{name}.busy"), service.busy.as_ref())?;
            names_a_program(format!("services.{name}.health"), service.health.as_ref())?;
        }
        for (name, file) in &self.files {
            self.names_a_service(format!("files.{name}.restart"), file.restart.as_deref())?;
            names_a_program(format!("files.{name}.check"), file.check.as_ref())?;
        }
        Ok(())
    }

    fn names_a_service(&self, key: String, service: Option<&str>) -> Result<(), Invalid> {
        service.map_or(Ok(()), |name| self.service(name).map(drop).map_err(|cause| Invalid::new(key, cause)))
    }
}

/// A parameter's pattern, anchored at both ends.
pub fn whole_match(pattern: &str) -> anyhow::Result<regex::Regex> {
    // Compiled alone first, so that a stray `)` cannot step outside the anchors.
    let anchored = regex::Regex::new(pattern).and_then(|_| regex::Regex::new(&format!(r"\A(?:{pattern})\z")));
    anchored.ok().with_context(|| format!("{pattern:?} is not a regular expression"))
}

fn names_a_program(key: String, argv: Option<&Vec<String>>) -> Result<(), Invalid> {
    match argv {
        Some(argv) if argv.is_empty() => Err(Invalid::new(key, "the list is empty; start it with the program to run")),
        _ => Ok(()),
    }
}

fn offered<'a, T>(table: &'a IndexMap<String, T>, what: &str, name: &str) -> anyhow::Result<&'a T> {
    table.get(name).ok_or_else(|| {
        let known = table.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let known = if known.is_empty() { "none" } else { &known };
        anyhow!("the agent offers no {what} {name:?} (it has: {known}); add [{what}s.{name}] to its {FILE_NAME}")
    })
}
