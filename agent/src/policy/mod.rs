//! `agent.toml`: all that the bench may touch on this machine.

mod command;
mod entries;
mod file;
mod flag;
mod pattern;
mod service;
mod store;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use indexmap::IndexMap;
use lantern_base::config::{self, Invalid, Source};
use lantern_base::span::Span;
use lantern_base::text;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

pub use command::Command;
use entries::Entries;
pub use entries::{Fault, Section};
pub use file::File;
pub use flag::Flag;
pub use pattern::Pattern;
pub use service::Service;
pub use store::Store;

pub const FILE_NAME: &str = "agent.toml";
/// The keys that are no tables, and so go wrong when they are added at the end of the file.
const OWN_KEYS: [&str; 3] = ["max_runs", "keep_backups", "drain"];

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
    /// The entries that were left out of the tables above.
    #[serde(skip)]
    pub faults: Vec<Fault>,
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
            faults: Vec::new(),
        }
    }
}

impl Policy {
    /// Reads the file now. A missing file offers nothing, like an empty one.
    pub fn load(home: &Path) -> anyhow::Result<Self> {
        let path = home.join(FILE_NAME);
        let missing = !path.exists() && !path.is_symlink();
        Self::with_faults(home, &if missing { String::new() } else { text::read(&path)? })
    }

    /// Fails on any fault.
    pub fn parse(home: &Path, text: &str) -> anyhow::Result<Self> {
        let policy = Self::with_faults(home, text)?;
        match policy.faults.first() {
            Some(fault) => Err(fault.clone().into()),
            None => Ok(policy),
        }
    }

    /// Sets faulty entries aside. Any other fault could hide an off switch, and so fails.
    pub fn with_faults(home: &Path, text: &str) -> anyhow::Result<Self> {
        let source = Source { file: FILE_NAME, text };
        let mut root = DeTable::parse(text).map_err(|error| source.explain(&error, &[]))?;
        let mut take = |section| Entries::take(section, root.get_mut(), source);
        let stores = take(Section::Store)?;
        let commands = take(Section::Command)?;
        let flags = take(Section::Flag)?;
        let services = take(Section::Service)?;
        let files = take(Section::File)?;

        let mut policy = Self::deserialize(Deserializer::from(root)).map_err(|error| source.explain(&error, &[]))?;
        if policy.max_runs == 0 {
            let cause = "`max_runs` must be at least 1; `lantern-agent off` stops all work";
            return Err(Invalid::new("max_runs", cause).located(source));
        }
        policy.home = home.to_owned();
        for switch in policy.off_switches.values_mut() {
            *switch = config::resolve(home, &*switch);
        }
        let mut switches: Vec<PathBuf> = policy.off_switches.values().cloned().collect();
        switches.extend(stores.texts("off_switch").map(|switch| config::resolve(home, switch)));
        let names_a_service = |restart: &Option<String>| match restart {
            Some(name) if services.names().all(|known| known != name) => {
                Err(Invalid::new("restart", not_offered(Section::Service, name, services.names())))
            }
            _ => Ok(()),
        };

        policy.stores = stores.read(&mut policy.faults, |store: &mut Store| {
            store.resolve_paths(home);
            store.validate()
        });
        policy.commands = commands.read(&mut policy.faults, |command: &mut Command| {
            command.resolve_paths(home);
            command.validate()
        });
        policy.flags = flags.read(&mut policy.faults, |flag: &mut Flag| {
            flag.resolve_paths(home);
            flag.is_switch = switches.contains(&flag.file);
            names_a_service(&flag.restart)?;
            flag.validate()
        });
        policy.services = services.read(&mut policy.faults, |service: &mut Service| service.validate());
        policy.files = files.read(&mut policy.faults, |file: &mut File| {
            file.resolve_paths(home);
            names_a_service(&file.restart)?;
            file.validate()
        });
        Ok(policy)
    }

    pub fn store(&self, name: &str) -> anyhow::Result<&Store> {
        self.offered(&self.stores, Section::Store, name)
    }

    pub fn command(&self, name: &str) -> anyhow::Result<&Command> {
        self.offered(&self.commands, Section::Command, name)
    }

    pub fn flag(&self, name: &str) -> anyhow::Result<&Flag> {
        self.offered(&self.flags, Section::Flag, name)
    }

    pub fn service(&self, name: &str) -> anyhow::Result<&Service> {
        self.offered(&self.services, Section::Service, name)
    }

    pub fn file(&self, name: &str) -> anyhow::Result<&File> {
        self.offered(&self.files, Section::File, name)
    }

    pub fn faults_in(&self, section: Section) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(move |fault| fault.section == section)
    }

    pub fn fault(&self, section: Section, name: &str) -> Option<&Fault> {
        self.faults_in(section).find(|fault| fault.name == name)
    }

    fn offered<'a, T>(&self, table: &'a IndexMap<String, T>, section: Section, name: &str) -> anyhow::Result<&'a T> {
        if let Some(fault) = self.fault(section, name) {
            return Err(fault.clone().into());
        }
        table.get(name).ok_or_else(|| not_offered(section, name, table.keys().map(String::as_str)))
    }
}

fn not_offered<'a>(section: Section, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let known = known.collect::<Vec<_>>().join(", ");
    let known = if known.is_empty() { "none" } else { &known };
    anyhow!("the agent offers no {section} {name:?} (it has: {known}); add [{section}s.{name}] to its {FILE_NAME}")
}
