//! Finding where a key lies in JSON text, and editing only there. Of repeated keys the last counts.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::others::Others;
use super::syntax::Syntax;
use super::text::{splice, utf8};
use super::value::{JsonType, misfit};

pub struct Json;

impl Syntax for Json {
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
        let Some(spelling) = spelling(text, key)? else { return Ok(None) };
        match spelling.as_bytes() {
            b"null" => Ok(None),
            [b'{' | b'[', ..] => bail!("`{key}` holds an object or a list; point the flag's `key` at a single value"),
            [b'"', ..] => serde_json::from_str(spelling).with_context(|| format!("`{key}` is not valid text")),
            _ => Ok(Some(spelling.to_owned())),
        }
    }

    fn set(&self, text: &[u8], key: &str, value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
        let kind = match spelling(text, key)?.map(str::as_bytes) {
            None | Some(b"null") => if_new,
            Some(b"true" | b"false") => JsonType::Boolean,
            Some([b'"', ..]) => JsonType::String,
            Some(_) => JsonType::Number,
        };
        ensure!(kind.fits(value), misfit(key, kind.described(), value));
        match kind {
            JsonType::String => write(text, key, &Value::from(value).to_string()),
            _ => write(text, key, value),
        }
    }

    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        if let Some(spelled) = spelling(earlier, key)? {
            return write(text, key, spelled);
        }
        let mut text = remove(text, key)?;
        // The objects that were made only to hold the key go with it.
        for (dot, _) in key.rmatch_indices('.') {
            let parent = &key[..dot];
            let empty =
                spelling(&text, parent)?.is_some_and(|found| found.split_whitespace().collect::<String>() == "{}");
            if empty && spelling(earlier, parent)?.is_none() {
                text = remove(&text, parent)?;
            }
        }
        Ok(text)
    }

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others> {
        let mut others = Others::beside(key);
        if let Some(place) = locate(text, key)? {
            collect(place.text, "", &mut others)?;
        }
        Ok(others)
    }
}

/// Only the objects on the way to the key are opened. The rest must stay the same to the byte.
fn collect(object: &str, prefix: &str, others: &mut Others) -> anyhow::Result<()> {
    for (name, value) in serde_json::Deserializer::from_str(object).deserialize_map(RawEntries)? {
        let name = serde_json::from_str(name.get()).unwrap_or_else(|_| name.get().to_owned());
        let path = format!("{prefix}{name}");
        if others.is_parent(&path) && value.get().starts_with('{') {
            collect(value.get(), &format!("{path}."), others)?;
        } else {
            others.add(&path, value.get());
        }
    }
    Ok(())
}

struct Member {
    name: Range<usize>,
    value: Range<usize>,
}

/// The innermost object that a key leads to.
struct Lookup<'a> {
    text: &'a str,
    object: Range<usize>,
    members: Vec<Member>,
    /// The key's index among the members, or the part of the key that is still to be made.
    found: Result<usize, &'a str>,
}

/// A blank file has no place at all.
fn locate<'a>(text: &'a [u8], key: &'a str) -> anyhow::Result<Option<Lookup<'a>>> {
    let text = utf8(text)?;
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    let root =
        serde_json::from_str(text).map_err(|cause| anyhow!("it is not valid JSON ({cause}); mend it by hand"))?;
    let mut object = range_in(text, root);
    let mut rest = key;
    ensure!(text[object.clone()].starts_with('{'), "it is not a JSON object, so it has no `{key}`; mend it by hand");
    loop {
        let entries = serde_json::Deserializer::from_str(&text[object.clone()]).deserialize_map(RawEntries)?;
        let index_of = |wanted: &str| {
            entries.iter().rposition(|(name, _)| serde_json::from_str::<String>(name.get()).is_ok_and(|n| n == wanted))
        };
        if let Some((index, tail)) = rest.split_once('.').and_then(|(head, tail)| Some((index_of(head)?, tail))) {
            object = range_in(text, entries[index].1);
            rest = tail;
            let parent = &key[..key.len() - tail.len() - 1];
            ensure!(text[object.clone()].starts_with('{'), "`{parent}` is not an object; correct the flag's `key`");
            continue;
        }
        let member = |&(name, value)| Member { name: range_in(text, name), value: range_in(text, value) };
        let members = entries.iter().map(member).collect();
        return Ok(Some(Lookup { text, object, members, found: index_of(rest).ok_or(rest) }));
    }
}

fn spelling<'a>(text: &'a [u8], key: &'a str) -> anyhow::Result<Option<&'a str>> {
    Ok(locate(text, key)?.and_then(|place| Some(&place.text[place.members[place.found.ok()?].value.clone()])))
}

fn write(text: &[u8], key: &str, spelled: &str) -> anyhow::Result<Vec<u8>> {
    let Some(place) = locate(text, key)? else {
        return Ok(format!("{{{}}}\n", new_member(key, ": ", spelled)).into_bytes());
    };
    let (range, with) = match (place.found, place.members.last()) {
        (Ok(index), _) => (place.members[index].value.clone(), spelled.to_owned()),
        (Err(rest), None) => (place.object.start + 1..place.object.start + 1, new_member(rest, ": ", spelled)),
        (Err(rest), Some(last)) => {
            // The new member is laid out like the one before it.
            let colon = &place.text[last.name.end..last.value.start];
            let indent = &place.text[place.text[..last.name.start].trim_ascii_end().len()..last.name.start];
            let gap = if indent.is_empty() && place.members.len() == 1 && colon.ends_with(' ') { " " } else { indent };
            (last.value.end..last.value.end, format!(",{gap}{}", new_member(rest, colon, spelled)))
        }
    };
    Ok(splice(text, range, with.as_bytes()))
}

fn new_member(key: &str, colon: &str, spelled: &str) -> String {
    let names: Vec<String> = key.split('.').map(|name| format!("{}{colon}", Value::from(name))).collect();
    format!("{}{spelled}{}", names.join("{"), "}".repeat(names.len() - 1))
}

fn remove(text: &[u8], key: &str) -> anyhow::Result<Vec<u8>> {
    let Some(Lookup { members, found: Ok(index), .. }) = locate(text, key)? else { return Ok(text.to_vec()) };
    let member = &members[index];
    let with_its_comma = match (members[..index].last(), members.get(index + 1)) {
        (Some(before), _) => before.value.end..member.value.end,
        (None, Some(after)) => member.name.start..after.name.start,
        (None, None) => member.name.start..member.value.end,
    };
    Ok(splice(text, with_its_comma, b""))
}

/// A raw value borrows from the text that it was read from, so its address gives its place.
fn range_in(text: &str, part: &RawValue) -> Range<usize> {
    let start = part.get().as_ptr().addr() - text.as_ptr().addr();
    start..start + part.get().len()
}

struct RawEntries;

impl<'de> Visitor<'de> for RawEntries {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
