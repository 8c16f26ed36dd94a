//! Reading JSON Lines, and the same objects when they are indented or in an array.

use std::borrow::Cow;
use std::fmt;
use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use lantern_base::text::excerpt;
use serde::Deserializer;
use serde::de::{self, MapAccess};
use serde_json::value::RawValue;

use super::decode::Input;
use super::row::{Record, Slot};
use super::{Cell, Columns, Header, Row, Source, Visit};

/// What may stand between two objects.
const BETWEEN: [char; 7] = [' ', '\t', '\n', ',', '[', ']', '\u{feff}'];

pub fn recognises(path: &Path, start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&start[..start.len().min(4096)]);
    let opens = |text: &str| {
        text.trim_start_matches(BETWEEN).strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
    };
    let named =
        path.extension().is_some_and(|end| ["jsonl", "ndjson", "json"].iter().any(|e| end.eq_ignore_ascii_case(e)));
    named || opens(&start)
}

pub fn read(source: Source<'_>, input: Input, columns: Columns<'_>, visit: Visit<'_>) -> anyhow::Result<Header> {
    let mut reader = Reader { input, pending: String::new(), lines_read: 0, line: 0 };
    let mut object = Object { header: Header::new(columns), record: Record::default(), last_keys: Vec::new() };
    let mut title = None;
    let mut read_all = || {
        while reader.next_line()? {
            let text = reader.pending.trim();
            if ["#", "//", "```"].iter().any(|start| text.starts_with(start)) {
                continue;
            }
            if object.header.names().is_empty() && text.starts_with(char::is_alphabetic) && !text.contains(['{', '}']) {
                title.get_or_insert(reader.line);
                continue;
            }
            let mut offset = 0;
            while let Some(end) = reader.next_object(offset, &mut object)? {
                offset = end;
                if !object.record.slots.is_empty() {
                    object.header.require(|position| object.record.has(position))?;
                    visit(&Row { header: &object.header, record: &object.record, line: reader.line })?;
                }
            }
        }
        if object.header.names().is_empty()
            && let Some(line) = title
        {
            reader.line = line;
            bail!("this is not JSON Lines; write one {{…}} object a line, or give a CSV file a name that ends in .csv");
        }
        Ok(())
    };
    read_all().with_context(|| source.location(reader.line))?;
    Ok(object.header)
}

struct Reader {
    input: Input,
    /// The latest line, or the lines of an indented object.
    pending: String,
    lines_read: u64,
    /// Where the latest object starts.
    line: u64,
}

impl Reader {
    fn next_line(&mut self) -> anyhow::Result<bool> {
        self.pending.clear();
        self.input.begin_row();
        self.line = self.lines_read + 1;
        self.append_line()
    }

    fn append_line(&mut self) -> anyhow::Result<bool> {
        self.lines_read += 1;
        match self.input.read_line(&mut self.pending) {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                bail!("this row is not UTF-8; save the file as UTF-8")
            }
            read => Ok(read? > 0),
        }
    }

    /// Parses the object at `offset` in the pending text, and returns where it ends.
    fn next_object(&mut self, offset: usize, object: &mut Object) -> anyhow::Result<Option<usize>> {
        let rest = self.pending[offset..].trim_start_matches(|c: char| BETWEEN.contains(&c) || c.is_whitespace());
        if rest.is_empty() {
            return Ok(None);
        }
        ensure!(rest.starts_with('{'), "{:?} is not a JSON object; write one {{…}} a line", excerpt(rest.trim(), 60));
        self.line = self.lines_read;
        let start = self.pending.len() - rest.len();
        // Nearly every line is one whole object, which needs no search for its end.
        if offset == 0 && object.parse(rest).is_ok() {
            return Ok(Some(self.pending.len()));
        }
        let mut nesting = Nesting::default();
        let mut end = start;
        loop {
            let closed = self.pending.as_bytes()[end..].iter().position(|byte| nesting.ends_at(*byte));
            end = closed.map_or(self.pending.len(), |last| end + last + 1);
            if closed.is_some() || !self.append_line()? {
                break;
            }
        }
        object.parse(&with_finite_numbers(&self.pending[start..end])).map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            if error.is_data() { anyhow!("{cause}") } else { anyhow!("this row is cut short or is not JSON ({cause})") }
        })?;
        Ok(Some(end))
    }
}

/// The text with `null` for each `NaN`, `Infinity` and `-Infinity` outside its strings. Python writes them, though JSON
/// has no such numbers.
pub fn with_finite_numbers(text: &str) -> String {
    let mut nesting = Nesting::default();
    let mut mended = String::new();
    let mut copied = 0;
    for (at, byte) in text.bytes().enumerate() {
        nesting.ends_at(byte);
        if nesting.in_string || at < copied {
            continue;
        }
        let rest = &text.as_bytes()[at..];
        if let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|word| rest.starts_with(word.as_bytes())) {
            mended.extend([&text[copied..at], "null"]);
            copied = at + word.len();
        }
    }
    mended + &text[copied..]
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Whether the object ends with this byte, or is broken by a line end inside a string.
    fn ends_at(&mut self, byte: u8) -> bool {
        match byte {
            b'\n' => return self.in_string,
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = self.in_string,
            b'"' => self.in_string = !self.in_string,
            b'{' if !self.in_string => self.depth += 1,
            b'}' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.depth == 0
    }
}

struct Object {
    header: Header,
    record: Record,
    /// The previous row's keys and their positions. Most rows repeat them, and so need no look-up.
    last_keys: Vec<(String, usize)>,
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl Object {
    fn parse(&mut self, text: &str) -> serde_json::Result<()> {
        self.record.clear();
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.deserialize_map(self)?;
        parser.end()
    }

    fn set(&mut self, index: usize, key: &str, value: &str) -> anyhow::Result<()> {
        let position = match self.last_keys.get(index) {
            Some((last, position)) if last == key => *position,
            _ => {
                let name = if key.trim().is_empty() { "column" } else { key };
                let position = self.header.find(name).map_or_else(|| self.header.add(name), Ok)?;
                self.last_keys.truncate(index);
                self.last_keys.push((key.to_owned(), position));
                position
            }
        };
        ensure!(!self.record.has(position), "this row has the key {:?} twice; remove one", excerpt(key, 60));
        let slot = match value.as_bytes() {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => self.record.keep(&value[1..value.len() - 1]),
            [b'"', ..] => self.record.keep(&serde_json::from_str::<String>(value)?),
            b"null" => Slot::Plain(Cell::Null),
            b"true" | b"false" => Slot::Plain(Cell::Bool(value == "true")),
            _ => number(value).map_or_else(|| self.record.keep(value), Slot::Plain),
        };
        if self.record.slots.len() <= position {
            self.record.slots.resize(position + 1, Slot::Absent);
        }
        self.record.slots[position] = slot;
        Ok(())
    }
}

/// An integer too long for 64 bits is no number here, since rounding it would merge two ids.
fn number(text: &str) -> Option<Cell<'static>> {
    let real = || text.parse().ok().filter(|real: &f64| real.is_finite() && text.contains(['.', 'e', 'E']));
    text.parse().ok().map(Cell::Integer).or_else(|| real().map(Cell::Real))
}

impl<'de> de::Visitor<'de> for &mut Object {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some((Key(key), value)) = entries.next_entry::<Key<'de>, &RawValue>()? {
            self.set(index, &key, value.get()).map_err(de::Error::custom)?;
            index += 1;
        }
        Ok(())
    }
}
