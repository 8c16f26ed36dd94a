//! Reading the entries of `agent.toml` one at a time, so that a fault in one leaves the others whole.

use std::fmt;

use indexmap::IndexMap;
use lantern_base::config::{Invalid, Source};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Store,
    Command,
    Flag,
    Service,
    File,
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Store => "store",
            Self::Command => "command",
            Self::Flag => "flag",
            Self::Service => "service",
            Self::File => "file",
        })
    }
}

/// An entry that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause} (the {section} {name} cannot be used until this is fixed)")]
pub struct Fault {
    pub section: Section,
    pub name: String,
    /// Starts with the file and the line.
    pub cause: String,
}

/// One section's entries, still unread.
pub(super) struct Entries<'a> {
    section: Section,
    source: Source<'a>,
    table: DeTable<'a>,
}

impl<'a> Entries<'a> {
    /// Empties the section in `root`. One that is no table stays, and is a fault of the whole file.
    pub fn take(section: Section, root: &mut DeTable<'a>, source: Source<'a>) -> anyhow::Result<Self> {
        let table = match root.get_mut(format!("{section}s").as_str()).map(|value| value.get_mut()) {
            Some(DeValue::Table(table)) => std::mem::take(table),
            _ => DeTable::default(),
        };
        let inner_keys = table.values().filter_map(|entry| entry.get_ref().as_table()).flat_map(DeTable::keys);
        for key in inner_keys {
            let name = key.get_ref();
            if name == "off_switches" || name.contains(['*', '?']) {
                let cause = format!("`{name}` is inside a {section}; off switches belong under [off_switches]");
                return Err(source.error_at(key.span().start, cause));
            }
        }
        Ok(Self { section, source, table })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.table.keys().map(|name| name.get_ref().as_ref())
    }

    /// The text that each entry, faulty or not, has under `key`.
    pub fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.table.values().filter_map(move |entry| entry.get_ref().get(key)?.get_ref().as_str())
    }

    /// The sound entries. The key of an error from `complete` is one within the entry.
    pub fn read<T: DeserializeOwned>(
        &self,
        faults: &mut Vec<Fault>,
        complete: impl Fn(&mut T) -> Result<(), Invalid>,
    ) -> IndexMap<String, T> {
        let mut sound = IndexMap::new();
        for (name, value) in &self.table {
            let read = || {
                let parsed = T::deserialize(ValueDeserializer::from(value.clone()));
                let mut entry = parsed.map_err(|error| self.source.explain(&error, &super::OWN_KEYS))?;
                complete(&mut entry).map_err(|invalid| {
                    let offset = offset_of(&invalid.key, value.get_ref()).unwrap_or(name.span().start);
                    self.source.error_at(offset, invalid.cause)
                })?;
                anyhow::Ok(entry)
            };
            let name = name.get_ref().to_string();
            match read() {
                Ok(entry) => _ = sound.insert(name, entry),
                Err(cause) => faults.push(Fault { section: self.section, name, cause: format!("{cause:#}") }),
            }
        }
        sound
    }
}

/// Where a dotted key is written, or as much of it as exists.
fn offset_of(key: &str, within: &DeValue<'_>) -> Option<usize> {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let (found, value) = within.as_table()?.get_key_value(first)?;
    offset_of(rest, value.get_ref()).or(Some(found.span().start))
}
