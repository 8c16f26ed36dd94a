//! What each format of file provides.

use super::others::Others;
use super::value::JsonType;

/// `text` has no byte-order mark, and is empty for a missing file. Edits are checked by the caller.
pub trait Syntax {
    /// The value as text. A key that is missing or null has none.
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>>;

    fn set(&self, text: &[u8], key: &str, value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>>;

    /// Spells the key as `earlier` does. If it is not there, it goes, with the parents that were made to hold it.
    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>>;

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others>;

    /// Whether the key has no value of its own, and reads as a default that the file gives elsewhere.
    fn inherits(&self, _text: &[u8], _key: &str) -> anyhow::Result<bool> {
        Ok(false)
    }
}
