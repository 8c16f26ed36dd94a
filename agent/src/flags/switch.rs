//! An off-switch file as a flag. Whatever its name, it holds JSON, or only the word `on` or `off`.

use std::ops::Range;

use super::{JsonType, json, splice};

pub fn get(text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
    let Some((_, on)) = word(text) else { return json::get(text, key) };
    Ok(values(key).map(|values| values[usize::from(on)].to_owned()))
}

pub fn set(text: &[u8], key: &str, value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
    let Some((range, on)) = word(text) else { return json::set(text, key, value, if_new) };
    match values(key).map(|values| values.iter().position(|known| *known == value)) {
        Some(Some(index)) => Ok(splice(text, range, ["off", "on"][index].as_bytes())),
        // A word cannot say `shadow`, so the file becomes JSON.
        Some(None) => json::set(b"", key, value, if_new),
        // Another key must leave the switch where it is.
        None => {
            json::set(&json::set(b"", "mode", if on { "on" } else { "off" }, JsonType::String)?, key, value, if_new)
        }
    }
}

pub fn put_back(text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
    if word(text).is_none() && word(earlier).is_none() {
        return json::put_back(text, key, earlier);
    }
    match get(earlier, key)? {
        Some(value) => set(text, key, &value, JsonType::fitting(&[&value])),
        None if word(text).is_some() => Ok(earlier.to_vec()),
        None => json::put_back(text, key, b""),
    }
}

/// How the key spells off and on, if it is one that a switch reads.
fn values(key: &str) -> Option<[&'static str; 2]> {
    match key {
        "mode" => Some(["off", "on"]),
        "enabled" => Some(["false", "true"]),
        _ => None,
    }
}

/// Where the word lies and whether it is `on`, if the file holds nothing else but spaces and quotes.
fn word(text: &[u8]) -> Option<(Range<usize>, bool)> {
    let counts = |byte: &u8| !byte.is_ascii_whitespace() && !b"\"'".contains(byte);
    let range = text.iter().position(counts)?..text.iter().rposition(counts)? + 1;
    let on = text[range.clone()].eq_ignore_ascii_case(b"on");
    (on || text[range.clone()].eq_ignore_ascii_case(b"off")).then_some((range, on))
}
