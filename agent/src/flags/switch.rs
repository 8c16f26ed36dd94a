//! An off-switch file as a flag. Whatever its name, it holds JSON, or only the word `on` or `off`.

use std::ops::Range;

use super::json::Json;
use super::others::Others;
use super::syntax::Syntax;
use super::text::splice;
use super::value::JsonType;

pub struct Switch;

impl Syntax for Switch {
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
        let Some((_, on)) = word(text) else { return Json.get(text, key) };
        Ok(values(key).map(|values| values[usize::from(on)].to_owned()))
    }

    fn set(&self, text: &[u8], key: &str, value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
        let Some((range, on)) = word(text) else { return Json.set(text, key, value, if_new) };
        match values(key).map(|values| values.iter().position(|known| *known == value)) {
            Some(Some(index)) => Ok(splice(text, range, ["off", "on"][index].as_bytes())),
            // A word cannot say `shadow`, so the file becomes JSON.
            Some(None) => Json.set(b"", key, value, if_new),
            // Another key must leave the switch where it is.
            None => Json.set(as_json(on), key, value, if_new),
        }
    }

    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        if word(text).is_none() && word(earlier).is_none() {
            return Json.put_back(text, key, earlier);
        }
        match self.get(earlier, key)? {
            Some(value) => self.set(text, key, &value, JsonType::fitting(&[&value])),
            None if word(text).is_some() => Ok(earlier.to_vec()),
            None => Json.put_back(text, key, b""),
        }
    }

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others> {
        match word(text) {
            None => Json.others(text, key),
            Some(_) if values(key).is_some() => Ok(Others::beside(key)),
            Some((_, on)) => Json.others(as_json(on), key),
        }
    }
}

fn as_json(on: bool) -> &'static [u8] {
    if on { b"{\"mode\": \"on\"}\n" } else { b"{\"mode\": \"off\"}\n" }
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
