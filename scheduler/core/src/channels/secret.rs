//! Tokens, keys and secret URLs: checking and reading them, and keeping them out of every message.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use lantern_base::config::{self, Invalid};
use lantern_base::text;
use reqwest::Url;

/// So many characters in a row of a secret count as the secret.
const TELLING_CHARS: usize = 6;
/// No word is this long, so it may be a secret in some encoding.
const ENCODED_CHARS: usize = 24;
const QUOTED_CHARS: usize = 300;

/// Has neither `Debug` nor `Display`, so that it cannot be printed by accident.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(String);

impl Secret {
    pub fn new(value: &str) -> Self {
        Self(value.trim().to_owned())
    }

    /// From the variable or the file, whichever is set. `what` names it in errors.
    pub fn read(what: &str, variable: Option<&str>, file: Option<&Path>, home: &Path) -> anyhow::Result<Option<Self>> {
        let (value, source) = match (variable, file) {
            (Some(name), _) => {
                let unset =
                    || format!("{name}, which should hold {what}, is not set; set it where `lantern serve` starts");
                (std::env::var(name).ok().with_context(unset)?, name.to_owned())
            }
            (None, Some(file)) => {
                let file = config::resolve(home, file);
                (text::read(&file).with_context(|| format!("{what} is missing"))?, file.display().to_string())
            }
            (None, None) => return Ok(None),
        };
        let secret = Self::new(&value);
        ensure!(!secret.0.is_empty(), "{source} is empty; put {what} in it");
        let is_one_word = !secret.0.contains(|c: char| c.is_whitespace() || c.is_control());
        ensure!(is_one_word, "{source} holds several words or lines; leave only {what} in it");
        Ok(Some(secret))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Somebody else's words as one short line. A server may echo a secret cut short, escaped or
    /// encoded, so every word that could be part of it is left out, and not just exact copies.
    pub fn quote(&self, foreign: &str) -> String {
        let secret = self.0.to_ascii_lowercase();
        let pieces: Vec<&[u8]> = secret.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).collect();
        let tells = |word: &str| {
            let word = word.to_ascii_lowercase().into_bytes();
            let shares = |piece: &[u8]| {
                let length = piece.len().min(TELLING_CHARS);
                length > 3 && word.windows(length).any(|run| piece.windows(length).any(|other| other == run))
            };
            word.len() >= ENCODED_CHARS || word.contains(&b'%') || pieces.iter().any(|p| *p == word || shares(p))
        };
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '%' || c == '+';
        let mut quoted = String::new();
        for part in foreign.split_inclusive(|c| !in_word(c)).take(QUOTED_CHARS * 4) {
            let (word, end) = part.split_at(part.trim_end_matches(|c| !in_word(c)).len());
            quoted += if !secret.is_empty() && !word.is_empty() && tells(word) { "[hidden]" } else { word };
            quoted += if end.contains(char::is_control) { " " } else { end };
        }
        text::excerpt(&quoted.split_whitespace().collect::<Vec<_>>().join(" "), QUOTED_CHARS)
    }
}

/// The value is not quoted, since the usual mistake is to paste the secret itself here.
pub(crate) fn check_variable(key: &str, name: Option<&str>) -> Result<(), Invalid> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.split('_').all(|word| word.len() < ENCODED_CHARS)
    };
    if name.is_none_or(is_name) {
        return Ok(());
    }
    Err(Invalid::new(key, format!("`{key}` takes the name of an environment variable, without `$`, and not its value")))
}

/// A token or a URL pasted in place of a path would be quoted by the error that no such file exists.
pub(crate) fn check_file(key: &str, path: Option<&Path>) -> Result<(), Invalid> {
    let is_secret = |path: &str| {
        let start = path.split_once(':').map(|(start, _)| start);
        path.starts_with("sk-") || start.is_some_and(|start| start.starts_with("http") || start.parse::<u64>().is_ok())
    };
    if path.and_then(Path::to_str).is_some_and(is_secret) {
        return Err(Invalid::new(
            key,
            format!("`{key}` takes the path of a file that holds the secret, and not the secret"),
        ));
    }
    Ok(())
}

pub(crate) fn web_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text.trim()).map_err(|cause| anyhow!("it is not a URL ({cause}); write https://HOST/…"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "it must start with https:// or http://");
    Ok(url)
}
