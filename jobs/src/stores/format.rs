//! The list of the formats of store, and all that the agent and the bench need to ask about one.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use lantern_base::stop::Stop;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files::{Files, Listing, Syntax, json, jsonl, text};
use super::{Contents, Image, sqlite};

/// Each one's number is the one on the wire and in a kept snapshot's map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Sqlite = 1,
    Jsonl = 2,
    Json = 3,
    Text = 4,
}

struct Entry {
    format: Format,
    /// How the names of its files end. A copy's ends in the first.
    endings: &'static [&'static str],
    /// How its files are cut into rows. A database has tables of its own instead.
    syntax: Option<&'static Syntax>,
}

/// In the order of their numbers.
static FORMATS: [Entry; 4] = [
    Entry { format: Format::Sqlite, endings: &["db"], syntax: None },
    Entry { format: Format::Jsonl, endings: &["jsonl", "ndjson"], syntax: Some(&jsonl::SYNTAX) },
    Entry { format: Format::Json, endings: &["json"], syntax: Some(&json::SYNTAX) },
    Entry { format: Format::Text, endings: &["log", "txt", "out", "err"], syntax: Some(&text::SYNTAX) },
];

impl Format {
    fn entry(self) -> &'static Entry {
        &FORMATS[self as usize - 1]
    }

    /// The format that a file's name ends in, if any.
    pub fn named_by(name: &Path) -> Option<Self> {
        let ending = name.extension()?;
        let claims = |entry: &&Entry| entry.endings.iter().any(|known| ending.eq_ignore_ascii_case(known));
        FORMATS.iter().find(claims).map(|entry| entry.format)
    }

    /// How the name of a copy ends.
    pub fn ending(self) -> &'static str {
        self.entry().endings[0]
    }

    pub fn number(self) -> i32 {
        self as i32
    }

    pub fn with_number(number: i32) -> Option<Self> {
        FORMATS.iter().map(|entry| entry.format).find(|format| format.number() == number)
    }

    /// `None` for a database, which is the only kind of store that can be written.
    pub fn syntax(self) -> Option<&'static Syntax> {
        self.entry().syntax
    }

    /// Fails if no store of this format has that size, and that listing or none.
    pub fn check_size(self, bytes: u64, listing: Option<&Listing>) -> anyhow::Result<()> {
        if let Some(listing) = listing {
            ensure!(listing.format() == self && listing.bytes() == bytes, "its offer does not match its listing");
        }
        self.syntax().map_or_else(|| sqlite::check_size(bytes), |_| Ok(()))
    }

    /// Fails if no store of this format starts so.
    pub fn check_start(self, start: &[u8]) -> anyhow::Result<()> {
        self.syntax().map_or_else(|| sqlite::check_start(start), |_| Ok(()))
    }

    /// Makes a snapshot that has no listing ready for SQL, without a copy. This may read all of it.
    pub fn read(self, image: Arc<dyn Image>, stop: &Stop) -> anyhow::Result<Arc<dyn Contents>> {
        Ok(match self.syntax() {
            None => Arc::new(sqlite::InImage::new(image)?),
            Some(_) => Arc::new(Files::survey(self, image, None, &|| Ok(stop.check()?))?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_is_listed_at_its_number() {
        for (number, entry) in (1..).zip(&FORMATS) {
            assert_eq!(entry.format.number(), number);
        }
    }
}
