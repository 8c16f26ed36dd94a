//! INI, as Python's `configparser` reads it. Of repeated keys the last counts.
//!
//! No INI parser says where a value lies, so the lines are found here, and the `configparser` crate reads the text
//! before and after an edit as a second opinion.

use std::ops::Range;

use anyhow::{Context, bail, ensure};

use super::others::Others;
use super::path;
use super::syntax::Syntax;
use super::text::{self, is_blank, line_end, next_line, skip, splice, trim_end};
use super::value::{JsonType, needs_escape};

/// Every other section inherits its keys.
const DEFAULTS: &str = "DEFAULT";

pub struct Ini;

impl Syntax for Ini {
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
        let file = File::parse(text)?;
        let place = file.place(key)?;
        let mut entry = file.last(&place.section, &place.name)?;
        if entry.is_none() && file.header(&place.section).is_some() {
            entry = file.last(DEFAULTS, &place.name)?;
        }
        Ok(entry.map(|entry| file.value(entry)))
    }

    fn set(&self, text: &[u8], key: &str, value: &str, _: JsonType) -> anyhow::Result<Vec<u8>> {
        let file = File::parse(text)?;
        let place = file.place(key)?;
        ensure!(
            !has_lone_percent(value) || file.entries.iter().any(|entry| has_lone_percent(&file.value(entry))),
            "Python's configparser cannot read the lone % in {value:?}; write it as %% in the flag's `values`"
        );
        let old = file.last(&place.section, &place.name)?;
        let quote = old.and_then(|entry| quote_around(&text[entry.value.clone()]));
        let survives = match quote {
            Some(quote) => !value.contains([quote, '\\']),
            None => value.trim() == value && value_end(value.as_bytes(), 0) == value.len(),
        };
        ensure!(
            survives && !value.contains(needs_escape),
            "INI readers would not agree on {value:?}, for its spaces, quotes, line ends or comment marks"
        );
        let quote = quote.map(String::from).unwrap_or_default();
        file.write(&place, format!("{quote}{value}{quote}").as_bytes())
    }

    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        let file = File::parse(text)?;
        let place = file.place(key)?;
        let earlier = File::parse(earlier)?;
        if let Some(entry) = earlier.last(&place.section, &place.name)? {
            return file.write(&place, &earlier.text[entry.value.clone()]);
        }
        let mut edited = text.to_vec();
        for entry in file.matching(&place.section, &place.name).iter().rev() {
            edited = text::remove_lines(&edited, entry.start..entry.value.end);
        }
        // A section that was made only to hold the key goes with it.
        let left = File::parse(&edited)?;
        if let Some(header) = left.header(&place.section)
            && earlier.header(&place.section).is_none()
            && left.last_in(&place.section).is_none()
        {
            return Ok(text::remove_header(&edited, header.start));
        }
        Ok(edited)
    }

    fn inherits(&self, text: &[u8], key: &str) -> anyhow::Result<bool> {
        let file = File::parse(text)?;
        let place = file.place(key)?;
        Ok(file.last(&place.section, &place.name)?.is_none() && self.get(text, key)?.is_some())
    }

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others> {
        let file = File::parse(text)?;
        let place = file.place(key)?;
        let mut others = Others::beside(&path::below(&place.section, &place.name.to_lowercase()));
        for header in &file.headers {
            others.add_empty(&header.name, "section");
        }
        for entry in &file.entries {
            others.add(&path::below(&entry.section, &entry.name.to_lowercase()), &text[entry.start..entry.value.end]);
        }
        let mut second = configparser::ini::Ini::new_cs();
        second.set_default_section("");
        second.set_multiline(true);
        // Unlike Python's, it takes a continuation line that starts with `[` for a header, and may fail on it.
        let sections = second.read(String::from_utf8_lossy(text).into_owned()).unwrap_or_default();
        for (section, entries) in sections {
            for (name, value) in entries.into_iter().filter(|(name, _)| !same_name(name, &place.name)) {
                others.add(&path::below(&section, &name), value.unwrap_or_default());
            }
        }
        Ok(others)
    }
}

pub fn has_sections(text: &[u8]) -> bool {
    File::parse(text).is_ok_and(|file| !file.headers.is_empty())
}

struct File<'a> {
    text: &'a [u8],
    headers: Vec<Header>,
    entries: Vec<Entry>,
}

struct Header {
    name: String,
    start: usize,
}

struct Entry {
    /// Empty above the first header.
    section: String,
    name: String,
    /// Of its name.
    start: usize,
    /// The `=` or `:` with its spaces. Empty for a name that stands alone.
    delimiter: Range<usize>,
    /// With its quotes and continuation lines, and without a comment at its end.
    value: Range<usize>,
}

/// Where a key is, or is to go.
struct Address {
    section: String,
    name: String,
    /// The flag's `key` says by its quotes where it divides.
    is_quoted: bool,
}

impl<'a> File<'a> {
    fn parse(text: &'a [u8]) -> anyhow::Result<Self> {
        let mut file = Self { text, headers: Vec::new(), entries: Vec::new() };
        // That of the entry which a line can still continue.
        let mut open_indent = None;
        let mut next = 0;
        while next < text.len() {
            let start = skip(text, next, is_blank);
            let indent = start - next;
            let line = &text[trim_end(text, start..line_end(text, start))];
            next = next_line(text, start);
            if matches!(line, [] | [b'#' | b';', ..]) {
                continue;
            }
            if open_indent.is_some_and(|open| indent > open)
                && let Some(entry) = file.entries.last_mut()
            {
                entry.value.end = value_end(text, start);
                continue;
            }
            let number = || text::line_number(text, start);
            let malformed = || format!("line {} is not a [section] or a key and its value; mend it by hand", number());
            if line[0] == b'[' {
                let name = text[start + 1..value_end(text, start)].strip_suffix(b"]").with_context(malformed)?;
                ensure!(!name.is_empty() && name[0] != b'[', malformed());
                file.headers.push(Header { name: String::from_utf8_lossy(name).into_owned(), start });
                open_indent = None;
            } else {
                let entry = file.entry_at(start).with_context(malformed)?;
                open_indent = (!entry.delimiter.is_empty()).then_some(indent);
                file.entries.push(entry);
            }
        }
        Ok(file)
    }

    fn entry_at(&self, start: usize) -> Option<Entry> {
        let text = self.text;
        let end = value_end(text, start);
        let mark = (start..end).find(|at| matches!(text[*at], b'=' | b':'));
        let name = trim_end(text, start..mark.unwrap_or(end));
        let (delimiter, value) = match mark {
            Some(mark) => {
                let first = skip(text, mark + 1, is_blank);
                let end = value_end(text, first);
                // An empty value lies right after the mark, so that a new one stays apart from a comment.
                let value = if end == first { mark + 1..mark + 1 } else { first..end };
                (name.end..value.start, value)
            }
            None => (end..end, end..end),
        };
        let name = String::from_utf8_lossy(&text[name]).into_owned();
        // Such as `skip-networking` and `!includedir /etc/x`, but not a line of code or of another format.
        let stands_alone = name.starts_with('!') || name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        let section = self.headers.last().map(|header| header.name.clone()).unwrap_or_default();
        let valid = !name.is_empty() && !name.starts_with(['{', '<']) && (mark.is_some() || stands_alone);
        valid.then_some(Entry { section, name, start, delimiter, value })
    }

    /// Sections and keys can both have dots, so the file decides where `key` divides.
    fn place(&self, key: &str) -> anyhow::Result<Address> {
        let names = path::names(key)?;
        let is_quoted = key.contains('"');
        let divided = |at: usize| Address { section: names[..at].join("."), name: names[at..].join("."), is_quoted };
        let has = |section: &str, place: &Address| !self.matching(section, &place.name).is_empty();
        let mut present = (0..names.len()).map(divided).filter(|place| {
            has(&place.section, place) || (self.header(&place.section).is_some() && has(DEFAULTS, place))
        });
        let ambiguous =
            || format!("`{key}` can be divided into a section and a key in two ways; put quotes around one");
        if let Some(place) = present.next() {
            ensure!(present.next().is_none(), ambiguous());
            return Ok(place);
        }
        let place = divided(names.len() - 1);
        if place.section.is_empty()
            && let Some(Entry { section, .. }) = self.entries.iter().find(|entry| same_name(&entry.name, &place.name))
        {
            bail!("`{key}` is in a section; make the flag's `key` \"{section}.{key}\"");
        }
        Ok(place)
    }

    fn header(&self, section: &str) -> Option<&Header> {
        self.headers.iter().rfind(|header| header.name == section)
    }

    fn matching(&self, section: &str, name: &str) -> Vec<&Entry> {
        self.entries.iter().filter(|entry| entry.section == section && same_name(&entry.name, name)).collect()
    }

    fn last(&self, section: &str, name: &str) -> anyhow::Result<Option<&Entry>> {
        let matching = self.matching(section, name);
        let Some(&last) = matching.last() else { return Ok(None) };
        let line = text::line_number(self.text, last.start);
        ensure!(!last.delimiter.is_empty(), "`{name}` on line {line} has no `=` and no value; give it one by hand");
        ensure!(
            matching.iter().all(|entry| entry.name == last.name),
            "`{name}` on line {line} is there again in another case, and readers differ on that; mend it by hand"
        );
        Ok(Some(last))
    }

    fn last_in(&self, section: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.section == section)
    }

    fn value(&self, entry: &Entry) -> String {
        let spelled = &self.text[entry.value.clone()];
        if quote_around(spelled).is_some() {
            return String::from_utf8_lossy(&spelled[1..spelled.len() - 1]).into_owned();
        }
        let spelled = String::from_utf8_lossy(spelled);
        let mut lines = spelled.lines().map(str::trim_ascii);
        let first = lines.next().into_iter();
        let kept: Vec<&str> = first.chain(lines.filter(|line| !line.starts_with(['#', ';']))).collect();
        kept.join("\n").trim_start_matches('\n').to_owned()
    }

    fn write(&self, place: &Address, spelled: &[u8]) -> anyhow::Result<Vec<u8>> {
        match self.last(&place.section, &place.name)? {
            Some(entry) => self.replace(entry, spelled),
            None => self.add(place, spelled),
        }
    }

    fn replace(&self, entry: &Entry, spelled: &[u8]) -> anyhow::Result<Vec<u8>> {
        let text = self.text;
        let old = &text[entry.value.clone()];
        ensure!(
            line_end(old, 0) == old.len() || !old[line_end(old, 0)..].iter().any(|byte| b"=:[#;".contains(byte)),
            "`{}` on line {} goes on over indented lines, which may be keys or comments; mend it by hand",
            entry.name,
            text::line_number(text, entry.start)
        );
        let starts_here = |value: &[u8]| line_end(value, 0) > 0;
        let delimiter = &text[entry.delimiter.clone()];
        if !starts_here(spelled) {
            return Ok(splice(text, trim_end(text, entry.delimiter.clone()).end..entry.value.end, spelled));
        }
        let gap: &[u8] = if !starts_here(old) && is_blank(delimiter[0]) { b" " } else { b"" };
        Ok(splice(text, entry.value.clone(), &[gap, spelled].concat()))
    }

    fn add(&self, place: &Address, spelled: &[u8]) -> anyhow::Result<Vec<u8>> {
        let text = self.text;
        let Address { section, name, is_quoted } = place;
        let neighbour = self.last_in(section);
        let has_value = |entry: &&Entry| line_end(&text[entry.value.clone()], 0) > 0;
        let model = neighbour.filter(has_value).or_else(|| self.entries.iter().rfind(has_value));
        let delimiter = model.map_or(&b" = "[..], |model| &text[model.delimiter.clone()]);
        let line = [name.as_bytes(), delimiter, spelled].concat();
        let (after, indented_like) = match (neighbour, self.header(section)) {
            (Some(entry), _) => (entry.value.end, entry.start),
            // Indented like the next header, which would otherwise read as a continuation line.
            (None, Some(header)) => {
                (header.start, self.headers.iter().find(|next| next.start > header.start).unwrap_or(header).start)
            }
            (None, None) if section.is_empty() => {
                ensure!(self.headers.is_empty(), "`{name}` names no section; make the flag's `key` \"SECTION.{name}\"");
                return Ok(text::insert_lines(text, text.len(), &[line]));
            }
            (None, None) => {
                let shorter = self.headers.iter().find(|header| section.starts_with(&format!("{}.", header.name)));
                if let Some(Header { name: shorter, .. }) = shorter
                    && !is_quoted
                {
                    bail!(
                        "the new key could go in [{shorter}] or in a new [{section}]; \
                         put quotes around the section or the name in the flag's `key`"
                    );
                }
                return Ok(text::append_section(text, &format!("[{section}]"), &line));
            }
        };
        let indent = &text[text::line_start(text, indented_like)..indented_like];
        Ok(text::insert_lines(text, next_line(text, after), &[[indent, &line].concat()]))
    }
}

/// Where the text from `start` ends on its line, before spaces and a comment.
fn value_end(text: &[u8], start: usize) -> usize {
    let end = line_end(text, start);
    let mut from = start;
    if let Some(quote @ (b'"' | b'\'')) = text.get(start) {
        from = (start + 1..end).find(|at| text[*at] == *quote).unwrap_or(start);
    }
    let starts_comment = |at: &usize| {
        // In first place a mark that touches a word is part of the value, as in `colour = #fff`.
        let apart = if *at == start { at + 1 == end || is_blank(text[at + 1]) } else { is_blank(text[at - 1]) };
        matches!(text[*at], b'#' | b';') && apart
    };
    trim_end(text, start..(from..end).find(starts_comment).unwrap_or(end)).end
}

fn quote_around(spelled: &[u8]) -> Option<char> {
    match spelled {
        [quote @ (b'"' | b'\''), inner @ .., last] if last == quote && !inner.contains(quote) => {
            Some(char::from(*quote))
        }
        _ => None,
    }
}

/// One that is not part of `%%` or `%(name)s`.
fn has_lone_percent(value: &str) -> bool {
    let unescaped = value.replace("%%", "");
    unescaped.split('%').skip(1).any(|after| !(after.starts_with('(') && after.contains(")s")))
}

fn same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}
