//! Reading one key of a JSON or env file, and changing it so that no other byte moves.

mod encoding;
mod env;
mod json;
mod switch;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;

use anyhow::ensure;
use encoding::Encoding;
use serde::{Deserialize, Serialize};

pub use json::JsonType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Env,
    Switch,
}

/// One key, in a file of a known format. No bytes at all stand for a file that is missing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    format: Format,
    name: String,
}

impl Key {
    /// The file is JSON if its name ends in `.json`, and `KEY=value` lines otherwise.
    pub fn new(file: &Path, name: &str) -> Self {
        let json = file.as_os_str().as_encoded_bytes().to_ascii_lowercase().ends_with(b".json");
        Self { format: if json { Format::Json } else { Format::Env }, name: name.to_owned() }
    }

    /// A key of an off-switch file, which is never `KEY=value` lines.
    pub fn of_switch(name: &str) -> Self {
        Self { format: Format::Switch, name: name.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value as text. A key that is missing, or JSON's `null`, has none.
    pub fn get(&self, file: &[u8]) -> anyhow::Result<Option<String>> {
        let (_, text) = Encoding::decode(file)?;
        match self.format {
            Format::Json => json::get(&text, &self.name),
            Format::Env => env::get(&text, &self.name),
            Format::Switch => switch::get(&text, &self.name),
        }
    }

    /// The file with `value` in place. `if_new` is its type where the file does not already give one.
    pub fn set(&self, file: &[u8], value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
        if self.get(file)?.as_deref() == Some(value) {
            return Ok(file.to_vec());
        }
        let (encoding, text) = Encoding::decode(file)?;
        let edited = match self.format {
            Format::Json => json::set(&text, &self.name, value, if_new)?,
            Format::Env => env::set(&text, &self.name, value)?,
            Format::Switch => switch::set(&text, &self.name, value, if_new)?,
        };
        self.proven(encoding.encode(edited), Some(value))
    }

    /// The file with this key spelled as it was in `earlier`, or removed if it was not there.
    pub fn put_back(&self, file: &[u8], earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        let ((encoding, text), (_, earlier_text)) = (Encoding::decode(file)?, Encoding::decode(earlier)?);
        let edited = match self.format {
            Format::Json => json::put_back(&text, &self.name, &earlier_text)?,
            Format::Env => env::put_back(&text, &self.name, &earlier_text)?,
            Format::Switch => switch::put_back(&text, &self.name, &earlier_text)?,
        };
        self.proven(encoding.encode(edited), self.get(earlier)?.as_deref())
    }

    /// No edit leaves here unless it parses and reads back as intended.
    fn proven(&self, edited: Vec<u8>, value: Option<&str>) -> anyhow::Result<Vec<u8>> {
        let reads_back = self.get(&edited).is_ok_and(|found| found.as_deref() == value);
        ensure!(reads_back, "`{}` would not read back as it was written; edit the file by hand", self.name);
        Ok(edited)
    }
}

fn splice(text: &[u8], range: Range<usize>, with: &[u8]) -> Vec<u8> {
    [&text[..range.start], with, &text[range.end..]].concat()
}
