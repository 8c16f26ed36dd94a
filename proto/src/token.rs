//! The one-time token that `lantern invite` prints.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "lantern1_";
const CHECKSUM_BYTES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Agent,
    Operator,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Operator => "operator",
        }
    }
}

/// Not `Debug`, so that the secret cannot slip into a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub addresses: Vec<String>,
    /// Of the coordinator's certificate authority.
    pub fingerprint: String,
    pub secret: String,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = serde_json::to_vec(self).map_err(|_| fmt::Error)?;
        bytes.extend_from_slice(&blake3::hash(&bytes).as_bytes()[..CHECKSUM_BYTES]);
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Token {
    type Err = anyhow::Error;

    /// Spaces and line breaks, which mail and terminals add to a long token, are ignored.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let read = || {
            let text: String = text.split_whitespace().collect();
            let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
            let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
            blake3::hash(body).as_bytes().starts_with(checksum).then(|| serde_json::from_slice(body).ok())?
        };
        read().context("that is not a whole token; copy all that `lantern invite` printed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> Token {
        let [name, address, fingerprint, secret] = ["firefly", "bench:7420", "ab12", "cd34"].map(String::from);
        Token { name, role: Role::Agent, addresses: vec![address], fingerprint, secret }
    }

    #[test]
    fn a_token_wrapped_over_lines_reads_back() {
        let mut text = token().to_string();
        text.insert_str(40, "\r\n  ");
        assert!(text.parse::<Token>().unwrap() == token());
    }

    proptest::proptest! {
        #[test]
        fn a_cut_or_mistyped_token_is_refused(at in 0usize..140, typo in "[A-Za-z0-9]") {
            let whole = token().to_string();
            let mistyped = format!("{}{typo}{}", &whole[..at], &whole[at + 1..]);
            assert!(whole[..at].parse::<Token>().is_err());
            assert_eq!(mistyped.parse::<Token>().is_ok(), mistyped == whole);
        }
    }
}
