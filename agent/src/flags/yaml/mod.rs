//! YAML. The parser says where each value lies, and only those bytes are edited. Of repeated keys the last counts.

mod scalar;
mod tree;

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};
use saphyr_parser::ScalarStyle;
use tree::{Content, Mapping, Member, Node};

use super::others::Others;
use super::path::{self, Trail};
use super::syntax::Syntax;
use super::text::{self, splice};
use super::value::{JsonType, needs_escape};

pub struct Yaml;

impl Syntax for Yaml {
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
        let file = File::parse(text)?;
        let place = file.place(&path::names(key)?)?;
        let Some(Step { member, .. }) = place.found() else { return Ok(None) };
        let not_single = || format!("`{key}` holds a mapping or a list; point the flag's `key` at a single value");
        let value = member.value.text().with_context(not_single)?;
        scalar::tagged_type(key, &member.value)?;
        Ok((!member.value.is_null()).then(|| value.to_owned()))
    }

    fn set(&self, text: &[u8], key: &str, value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
        let file = File::parse(text)?;
        let place = file.place(&path::names(key)?)?;
        let old = place.found().map(|step| &step.member.value);
        let mut spelled = scalar::spell(key, value, old, if_new)?;
        if let Some(block) = place.own().map(|member| &member.value).filter(|node| is_block(node)) {
            let written = &file.text[block.span.clone()];
            let (header, _) = written.split_at(text::line_end(written.as_bytes(), 0));
            let is_one_line = |line: &str| !line.is_empty() && line.trim() == line && !line.contains(needs_escape);
            spelled = match block.text().filter(|old| is_one_line(old)).and_then(|old| written.strip_suffix(old)) {
                Some(up_to_value) if is_one_line(value) => format!("{up_to_value}{value}"),
                // The header's comment stays.
                _ => spelled + header.trim_start_matches(|c: char| !c.is_whitespace()),
            };
        }
        file.write(&place, &spelled)
    }

    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        let names = path::names(key)?;
        let file = File::parse(text)?;
        let place = file.place(&names)?;
        let earlier = File::parse(earlier)?;
        if let Some(member) = earlier.place(&names)?.own() {
            return file.write(&place, &earlier.text[member.value.span.clone()]);
        } else if place.own().is_none() {
            return Ok(text.to_vec());
        }
        let mut edited = file.remove(&place);
        for depth in (1..names.len()).rev() {
            edited = put_parent_back(&edited, &names[..depth], &earlier)?;
        }
        Ok(edited)
    }

    fn inherits(&self, text: &[u8], key: &str) -> anyhow::Result<bool> {
        let file = File::parse(text)?;
        Ok(file.place(&path::names(key)?)?.found().is_some_and(|step| step.is_merged))
    }

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others> {
        let mut others = Others::beside(&path::names(key)?.join("."));
        for root in File::parse(text)?.documents.iter().filter(|root| !root.is_null()) {
            collect("", root, &mut others);
        }
        Ok(others)
    }
}

/// A parent that has lost its last key becomes what it was before: missing, null or a mapping.
fn put_parent_back(text: &[u8], names: &[String], earlier: &File<'_>) -> anyhow::Result<Vec<u8>> {
    let file = File::parse(text)?;
    let place = file.place(names)?;
    let is_empty = |node: &Node| node.is_null() || node.mapping().is_some_and(|mapping| mapping.members.is_empty());
    let Some(now) = place.own().map(|member| &member.value).filter(|node| is_empty(node)) else {
        return Ok(text.to_vec());
    };
    match earlier.place(names)?.own().map(|member| &member.value) {
        None => Ok(file.remove(&place)),
        Some(was) if was.is_null() => file.write(&place, &earlier.text[was.span.clone()]),
        Some(_) if now.is_null() => file.write(&place, "{}"),
        Some(_) => Ok(text.to_vec()),
    }
}

/// Aliases and merges are written out, so that an edit which reaches another key through one shows.
fn collect(path: &str, node: &Node, others: &mut Others) {
    if let Some(tag) = &node.tag
        && node.text().is_none()
    {
        others.add(&format!("{path} {tag}"), "");
    }
    match &*node.content {
        _ if node.is_null() => others.add_empty(path, "null"),
        Content::Scalar(value, style) => others.add(path, format!("{:?} {style:?} {value}", node.tag)),
        Content::List(items) => {
            others.add(path, "list");
            for (index, item) in items.iter().enumerate() {
                collect(&format!("{path}[{index}]"), item, others);
            }
        }
        Content::Mapping(mapping) => {
            let members = mapping.with_merged();
            if members.is_empty() && !path.is_empty() {
                others.add_empty(path, "mapping");
            }
            let mut seen = HashSet::new();
            for member in members {
                match member.key.text() {
                    Some(name) if !seen.insert(name) => {}
                    Some(name) => collect(&path::below(path, name), &member.value, others),
                    None => {
                        collect(&path::below(path, "?"), &member.key, others);
                        collect(&path::below(path, "?"), &member.value, others);
                    }
                }
            }
        }
    }
}

struct File<'a> {
    text: &'a str,
    documents: Vec<Node>,
}

struct Step<'a> {
    parent: &'a Mapping,
    member: &'a Member,
    /// It comes from `<<`.
    is_merged: bool,
}

/// Where a key is, or is to go.
struct Place<'a> {
    /// None in a file with no document.
    root: Option<&'a Node>,
    trail: Trail<Step<'a>>,
}

impl<'a> Place<'a> {
    fn below(root: Option<&'a Node>, names: &[String]) -> Self {
        let trail = path::follow(names, &|from: Option<&Step<'a>>, name| {
            let parent = from.map(|step| &step.member.value).or(root)?.mapping()?;
            let member = parent.with_merged().into_iter().find(|member| member.key.text() == Some(name))?;
            Some(Step { parent, member, is_merged: parent.own(name).is_none() })
        });
        Self { root, trail }
    }

    fn found(&self) -> Option<&Step<'a>> {
        if self.trail.missing.is_empty() { self.trail.steps.last() } else { None }
    }

    /// The member, if its own mapping spells it out.
    fn own(&self) -> Option<&'a Member> {
        self.found().filter(|step| !step.is_merged).map(|step| step.member)
    }
}

impl<'a> File<'a> {
    fn parse(text: &'a [u8]) -> anyhow::Result<Self> {
        let text = text::utf8(text)?;
        Ok(Self { text, documents: tree::parse(text)? })
    }

    fn place(&self, names: &[String]) -> anyhow::Result<Place<'_>> {
        let key = names.join(".");
        let filled = self.documents.iter().filter(|root| !root.is_null());
        let mut places: Vec<Place<'_>> = filled.map(|root| Place::below(Some(root), names)).collect();
        if places.len() > 1 {
            places.retain(|place| place.found().is_some());
            let count = places.len();
            ensure!(count == 1, "it has several documents, and {count} of them have `{key}`; exactly one must");
        }
        let place = places.pop().unwrap_or_else(|| Place::below(self.documents.first(), names));
        let can_hold = |node: &Node| node.mapping().is_some() || node.is_null();
        match place.trail.steps.last() {
            Some(Step { member, .. }) if place.found().is_none() => {
                let name = member.key.text().unwrap_or_default();
                ensure!(can_hold(&member.value), "`{name}` is not a mapping; correct the flag's `key`");
            }
            _ => ensure!(place.root.is_none_or(can_hold), "it is not a YAML mapping, so it has no `{key}`"),
        }
        Ok(place)
    }

    fn write(&self, place: &Place<'_>, spelled: &str) -> anyhow::Result<Vec<u8>> {
        let text = self.text.as_bytes();
        if let Some(member) = place.own() {
            return self.replace(member, spelled);
        }
        let mut steps = &place.trail.steps[..];
        let mut missing: Vec<&str> = place.trail.missing.iter().map(String::as_str).collect();
        // A key that comes from `<<` is given one of its own, which counts before it.
        if let Some(merged) = place.found() {
            missing.extend(merged.member.key.text());
            steps = &steps[..steps.len() - 1];
        }
        let parent = steps.last().map(|step| &step.member.value).or(place.root);
        if let Some(node) = parent
            && let Some(mapping) = node.mapping()
        {
            ensure!(
                !node.is_alias,
                "its mapping is an alias, which another key shares; give it one of its own by hand"
            );
            return Ok(self.add(node, mapping, &missing, spelled));
        }
        match (steps.last(), parent) {
            (Some(Step { parent, member, .. }), _) if parent.is_flow || !member.value.span.is_empty() => {
                self.replace(member, &format!("{{{}}}", flow_member(&missing, spelled)))
            }
            (Some(Step { member, .. }), _) => {
                let lines = block_member(self.column(member) + 2, &missing, spelled);
                Ok(text::insert_lines(text, text::next_line(text, member.value.end), &lines))
            }
            (None, Some(root)) if !root.span.is_empty() => bail!("it holds only a null; mend it by hand"),
            (None, root) => {
                let at = root.map_or(text.len(), |root| root.start);
                Ok(text::insert_lines(text, at, &block_member(0, &missing, spelled)))
            }
        }
    }

    fn replace(&self, member: &Member, spelled: &str) -> anyhow::Result<Vec<u8>> {
        let text = self.text.as_bytes();
        let mut span = member.value.span.clone();
        ensure!(
            member.has_colon,
            "the key on line {} has no colon; mend it by hand",
            text::line_number(text, span.end)
        );
        let gap = if span.is_empty() && !spelled.is_empty() { " " } else { "" };
        if spelled.is_empty() && !span.is_empty() && text[..span.start].ends_with(b" ") {
            span.start -= 1;
        }
        Ok(splice(text, span, format!("{gap}{spelled}").as_bytes()))
    }

    fn add(&self, node: &Node, mapping: &Mapping, names: &[&str], spelled: &str) -> Vec<u8> {
        let text = self.text.as_bytes();
        let Some(last) = mapping.members.last() else {
            let inside = node.span.start + 1;
            return splice(text, inside..inside, flow_member(names, spelled).as_bytes());
        };
        if mapping.is_flow {
            let gap = if last.value.span.is_empty() { " " } else { "" };
            let added = format!("{gap}, {}", flow_member(names, spelled));
            return splice(text, last.value.end..last.value.end, added.as_bytes());
        }
        let mut at = text::next_line(text, last.value.end);
        // To PyYAML, a line end after a block scalar that had none is part of its value.
        if text::line_start(text, at) < at && ends_in_block(&last.value) {
            at = text::above_comments(text, last.key.start);
        }
        text::insert_lines(text, at, &block_member(self.column(last), names, spelled))
    }

    fn remove(&self, place: &Place<'_>) -> Vec<u8> {
        let text = self.text.as_bytes();
        let Some(Step { parent, member, .. }) = place.found() else { return text.to_vec() };
        let whole = member.key.start..member.value.end;
        if !parent.is_flow {
            return text::remove_lines(text, whole);
        }
        let previous = parent.members.iter().map(|other| other.value.end).rfind(|end| *end <= whole.start);
        splice(text, text::with_its_comma(text, previous, whole), b"")
    }

    fn column(&self, member: &Member) -> usize {
        let text = self.text.as_bytes();
        let start = text::line_start(text, member.key.start);
        text::skip(text, start, text::is_blank) - start
    }
}

fn is_block(node: &Node) -> bool {
    !node.is_alias && matches!(node.style(), Some(ScalarStyle::Literal | ScalarStyle::Folded))
}

fn ends_in_block(node: &Node) -> bool {
    match &*node.content {
        Content::Scalar(..) => is_block(node),
        Content::List(items) => items.last().is_some_and(ends_in_block),
        Content::Mapping(mapping) => mapping.members.last().is_some_and(|last| ends_in_block(&last.value)),
    }
}

fn flow_member(names: &[&str], spelled: &str) -> String {
    let keys: Vec<String> = names.iter().map(|name| format!("{}: ", scalar::string(name, None))).collect();
    format!("{}{spelled}{}", keys.join("{"), "}".repeat(keys.len() - 1))
}

fn block_member(column: usize, names: &[&str], spelled: &str) -> Vec<String> {
    let line = |(depth, name): (usize, &&str)| {
        let key = format!("{}{}:", " ".repeat(column + 2 * depth), scalar::string(name, None));
        if depth + 1 == names.len() && !spelled.is_empty() { format!("{key} {spelled}") } else { key }
    };
    names.iter().enumerate().map(line).collect()
}
