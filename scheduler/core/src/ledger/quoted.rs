//! Keeping text that may quote a store out of the chain. An event has its digest, and the row that holds the
//! text also holds the salt. Each save draws a new one, so a purged text cannot be found by guessing.

use anyhow::Context;
use lantern_base::names::random_hex;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Salt(String);

impl Salt {
    pub fn random() -> Self {
        Self(random_hex(16))
    }

    /// The salt in a stored JSON object, if it has one.
    pub fn find(stored: &str) -> anyhow::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Stored {
            salt: Option<Salt>,
        }
        Ok(serde_json::from_str::<Stored>(stored).context("a stored record is damaged")?.salt)
    }

    /// The JSON object to store: these fields, and `salt`.
    pub fn beside<T: Serialize>(&self, fields: &T) -> anyhow::Result<String> {
        #[derive(Serialize)]
        struct Stored<'a, T> {
            #[serde(flatten)]
            fields: &'a T,
            salt: &'a Salt,
        }
        Ok(serde_json::to_string(&Stored { fields, salt: self })?)
    }

    /// BLAKE3, keyed with the hash of the salt.
    pub fn digest(&self, text: &str) -> String {
        let key = blake3::hash(self.0.as_bytes());
        blake3::keyed_hash(key.as_bytes(), text.as_bytes()).to_string()
    }
}
