//! Reading one key of an application's file, and changing it so that no other byte moves.
//!
//! A format is a `Syntax` in a file of its own, listed in `format.rs`. Errors give line numbers and the names of keys,
//! and never quote a line, since these files hold secrets.

mod conf;
mod encoding;
mod env;
mod format;
mod ini;
mod json;
mod others;
mod path;
mod switch;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod toml;
mod value;
mod yaml;

use std::path::Path;

use anyhow::{Context, bail, ensure};
use format::Reading;
use serde::{Deserialize, Serialize};
use syntax::Syntax;

pub use format::Format;
pub use value::JsonType;

/// One key, and how its file is read. No bytes at all stand for a file that is missing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Key {
    format: Reading,
    name: String,
    /// False in the journal's older records, whose env values run to the end of the line and are undone that way.
    #[serde(default)]
    shell_words: bool,
}

/// A change on record is of the same key even if the file has been given another format since.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Key {}

impl Key {
    /// The file's name gives the format. If it gives none, every use of the key is refused.
    pub fn new(file: &Path, name: &str) -> Self {
        Self::read_as(Reading::by_name(file), name)
    }

    pub fn in_format(format: Format, name: &str) -> Self {
        Self::read_as(Reading::Known(format), name)
    }

    /// A key of an off-switch file.
    pub fn of_switch(name: &str) -> Self {
        Self::read_as(Reading::Switch, name)
    }

    fn read_as(format: Reading, name: &str) -> Self {
        Self { format, name: name.to_owned(), shell_words: true }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Fails if the file's name gives no format.
    pub fn ensure_format(&self) -> anyhow::Result<()> {
        self.syntax().map(drop)
    }

    /// The value as text. A key that is missing or null has none.
    pub fn get(&self, file: &[u8]) -> anyhow::Result<Option<String>> {
        self.syntax()?.get(&encoding::decode(file)?, &self.name)
    }

    /// The file with `value` in place. `if_new` is its type where the file does not already give one.
    pub fn set(&self, file: &[u8], value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
        if self.get(file)?.as_deref() == Some(value) {
            return Ok(file.to_vec());
        }
        let edited = self.syntax()?.set(&encoding::decode(file)?, &self.name, value, if_new)?;
        self.proven(file, &edited, Some(value))
    }

    /// The file with this key spelled as it was in `earlier`, or removed if it was not there.
    pub fn put_back(&self, file: &[u8], earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        let was = self.get(earlier)?;
        let edited = self.syntax()?.put_back(&encoding::decode(file)?, &self.name, &encoding::decode(earlier)?)?;
        match (self.proven(file, &edited, was.as_deref()), was) {
            // The old spelling can mean something else by now, as an alias or an inherited default does.
            (Err(_), Some(was)) => self.set(file, &was, JsonType::fitting(&[&was])),
            (outcome, _) => outcome,
        }
    }

    fn syntax(&self) -> anyhow::Result<&'static dyn Syntax> {
        match self.format {
            Reading::Known(Format::Env) if !self.shell_words => Ok(&env::Env::WholeLines),
            reading => reading.syntax(),
        }
    }

    /// `edited` in the encoding of `file`. No edit leaves here unless it parses, reads back as `value`, and agrees
    /// with `file` on everything else.
    fn proven(&self, file: &[u8], edited: &[u8], value: Option<&str>) -> anyhow::Result<Vec<u8>> {
        let name = &self.name;
        let syntax = self.syntax()?;
        let unreadable = || format!("`{name}` would not read back as it was written; edit the file by hand");
        let encoded = encoding::encode_like(file, edited);
        let edited = encoding::decode(&encoded).ok().with_context(unreadable)?;
        let found = syntax.get(&edited, name).ok().with_context(unreadable)?;
        // A key that is taken out can uncover a default.
        let is_gone = value.is_none() && syntax.inherits(&edited, name)?;
        ensure!(is_gone || value::reads_as(found.as_deref(), value), unreadable());
        let before = syntax.others(&encoding::decode(file)?, name)?;
        if let Some(other) = before.first_difference(syntax.others(&edited, name)?) {
            bail!(
                "changing `{name}` would change `{other}` too, as when a YAML anchor or alias joins them; \
                 give each a value of its own by hand"
            );
        }
        Ok(encoded)
    }
}
