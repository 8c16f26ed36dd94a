//! Finding the assignments and the commands in an env file.

use std::ops::Range;

use anyhow::Context;

use crate::flags::text::{ends_line, is_blank, line_end, line_number, line_start, next_line, skip, trim_end};

pub struct File<'a> {
    pub text: &'a [u8],
    pub assignments: Vec<Assignment>,
    /// Whatever else is not a comment, such as a shell's `set -a`.
    pub commands: Vec<Range<usize>>,
}

pub struct Assignment {
    pub name: Range<usize>,
    /// With its quotes.
    pub value: Range<usize>,
    pub line: Line,
    /// It is inside a shell's `if`, loop, function or here-document.
    pub is_nested: bool,
}

/// What else an assignment's line holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    /// At most `export` and a comment.
    Own,
    /// Other assignments or commands, which only a shell reads.
    Shared,
    /// More than a comment after the closing quote.
    RunsOn,
    /// Text that is part of the value to one reader, and something else to another.
    Disputed,
}

/// How far a shell is inside blocks.
#[derive(Default)]
struct Nesting {
    depth: usize,
    /// The word that ends a here-document.
    until: Option<Vec<u8>>,
}

impl<'a> File<'a> {
    pub fn parse(text: &'a [u8], shell_words: bool) -> anyhow::Result<Self> {
        let mut file = Self { text, assignments: Vec::new(), commands: Vec::new() };
        let mut nesting = Nesting::default();
        let mut start = 0;
        while start < text.len() {
            let first = skip(text, start, is_blank);
            let mut line = Self { text, assignments: Vec::new(), commands: Vec::new() };
            let shared_end = if shell_words { line.read_shared(first) } else { None };
            let end = match shared_end {
                Some(end) => end,
                None => line.read_whole(first)?,
            };
            for found in &mut line.assignments {
                found.is_nested = nesting.depth > 0 || nesting.until.is_some();
            }
            for command in &line.commands {
                nesting.follow(&text[command.clone()]);
            }
            file.assignments.append(&mut line.assignments);
            file.commands.append(&mut line.commands);
            start = next_line(text, end);
        }
        Ok(file)
    }

    pub fn of(&self, key: &str) -> Vec<&Assignment> {
        self.assignments.iter().filter(|found| &self.text[found.name.clone()] == key.as_bytes()).collect()
    }

    /// Where a command after `from` assigns or unsets `key`.
    pub fn command_that_sets(&self, key: &str, from: usize) -> Option<usize> {
        let assigned = [key.as_bytes(), b"="].concat();
        let sets = |command: &&Range<usize>| {
            let text = &self.text[(*command).clone()];
            let words: Vec<&[u8]> = text.split(|byte| b" \t;&|(){".contains(byte)).collect();
            let unsets = words.contains(&&b"unset"[..]) && words.contains(&key.as_bytes());
            command.start >= from && (unsets || words.iter().any(|word| word.starts_with(&assigned)))
        };
        self.commands.iter().find(sets).map(|command| command.start)
    }

    /// Reads a line on which a shell finds an assignment and something more, and returns its end.
    fn read_shared(&mut self, first: usize) -> Option<usize> {
        let text = self.text;
        let mut assignments = Vec::new();
        let mut command = None;
        let mut exports_a_name = false;
        let mut at = first;
        let mut starts_statement = true;
        let mut is_exported = false;
        while !is_end_or_comment(text, at) {
            if starts_statement {
                is_exported = after_export(text, at) > at;
                at = after_export(text, at);
            }
            let name = at..skip(text, at, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let end = if !name.is_empty() && text.get(name.end) == Some(&b'=') {
                let value = name.end + 1..word_end(text, name.end + 1)?;
                assignments.push(Assignment { name, value: value.clone(), line: Line::Shared, is_nested: false });
                value.end
            } else if is_exported && !name.is_empty() {
                exports_a_name = true;
                name.end
            } else if starts_statement && at > first && is_blank(text[at - 1]) {
                at = line_end(text, at);
                command = Some(trim_end(text, name.start..at));
                break;
            } else {
                return None;
            };
            at = skip_gap(text, end);
            let separator = [&b";"[..], b"&&"].into_iter().find(|separator| text[at..].starts_with(separator));
            starts_statement = separator.is_some();
            if let Some(separator) = separator {
                at = skip_gap(text, at + separator.len());
            } else if at == end && line_end(text, at) > at {
                return None;
            }
        }
        let is_alone = assignments.len() == 1 && !exports_a_name && !starts_statement;
        // In `DB=Server=a;User=b` the semicolon is part of a value, for the dotenv that it was written for.
        let joins_pairs = |found: &Assignment| {
            let value = &text[found.value.clone()];
            let is_pair = value.contains(&b'=') && in_name(value[0]);
            let Some(after) = text[found.value.end..].strip_prefix(b";") else { return false };
            is_pair && !after.trim_ascii_start().starts_with(b"export ")
        };
        if assignments.is_empty() || is_alone || assignments.iter().any(joins_pairs) {
            return None;
        }
        self.assignments = assignments;
        self.commands.extend(command);
        Some(at)
    }

    /// Reads a line as dotenv does, and returns its end.
    fn read_whole(&mut self, first: usize) -> anyhow::Result<usize> {
        let text = self.text;
        let at = after_export(text, first);
        let name = at..skip(text, at, in_name);
        let equals = skip(text, name.end, is_blank);
        if name.is_empty() || text.get(equals) != Some(&b'=') {
            // systemd and sysctl also start a comment with a semicolon.
            if !is_end_or_comment(text, first) && text[first] != b';' {
                self.commands.push(trim_end(text, first..line_end(text, first)));
            }
            return Ok(first);
        }
        let open = skip(text, equals + 1, is_blank);
        let is_quoted = matches!(text.get(open), Some(b'"' | b'\''));
        let value = if is_quoted {
            let unclosed = || format!("the quote on line {} is never closed; mend it by hand", line_number(text, open));
            open..closing_quote(text, open).with_context(unclosed)? + 1
        } else {
            let ends = |at: &usize| ends_line(text[*at]) || (text[*at] == b'#' && is_blank(text[*at - 1]));
            let value = trim_end(text, open..(open..text.len()).find(ends).unwrap_or(text.len()));
            // An empty one lies right after the `=`, so that a new value stays apart from a comment.
            if value.is_empty() { equals + 1..equals + 1 } else { value }
        };
        let line = if !is_end_or_comment(text, value.end) {
            Line::RunsOn
        } else if is_continued(text, first) || (!is_quoted && name.end + 1 == open && hides_more(text, &value)) {
            Line::Disputed
        } else {
            Line::Own
        };
        let end = value.end;
        self.assignments.push(Assignment { name, value, line, is_nested: false });
        Ok(end)
    }
}

impl Nesting {
    fn follow(&mut self, command: &[u8]) {
        if let Some(word) = &self.until {
            if word == command {
                self.until = None;
            }
            return;
        }
        for statement in command.split(|byte| *byte == b';').map(<[u8]>::trim_ascii) {
            let words: Vec<&[u8]> = statement.split(|byte| is_blank(*byte)).collect();
            if matches!(words[0], b"fi" | b"esac" | b"done" | b"}") {
                self.depth = self.depth.saturating_sub(1);
            } else if matches!(words[0], b"if" | b"case" | b"for" | b"while" | b"until") || words.contains(&&b"{"[..]) {
                self.depth += 1;
            }
        }
        if let Some(at) = command.windows(2).position(|pair| pair == b"<<") {
            let start = skip(command, at + 2, |byte| b"-'\" \t".contains(&byte));
            let word = &command[start..skip(command, start, in_name)];
            self.until = (!word.is_empty()).then(|| word.to_vec());
        }
    }
}

/// Whether a shell finds more than a value in a bare one: another command or assignment, or a line that goes on.
fn hides_more(text: &[u8], value: &Range<usize>) -> bool {
    let Some(end) = word_end(text, value.start).filter(|end| *end < value.end) else {
        return text[value.clone()].ends_with(b"\\");
    };
    let rest = &text[end..value.end];
    // `NAME=My App` and `URL=http://a?b=1&c=2` are one value to the only readers that can use them.
    rest.ends_with(b"\\") || rest.contains(&b';') || (rest.contains(&b' ') && rest.iter().any(|b| b"=&|>".contains(b)))
}

/// Whether the line above ends in a backslash, which joins this one to it in a shell and in systemd.
fn is_continued(text: &[u8], first: usize) -> bool {
    let before = &text[..line_start(text, first)];
    let Some(above) = before.strip_suffix(b"\\\n") else { return false };
    !is_end_or_comment(text, line_start(text, above.len()))
}

/// Where a shell's word ends. None if it has a quote or a bracket that is not closed.
fn word_end(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    let mut brackets = 0;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'\n' | b'\r' => break,
            b' ' | b'\t' | b';' | b'&' | b'|' | b'<' | b'>' if brackets == 0 => break,
            b'\\' if text.get(at + 1).is_none_or(|next| ends_line(*next)) => return None,
            b'\\' => at += 1,
            b'(' | b'{' => brackets += 1,
            b')' | b'}' if brackets > 0 => brackets -= 1,
            b'\'' | b'"' | b'`' => {
                // An apostrophe within a bare value must not take in the lines below.
                let limit = if at == start { text.len() } else { line_end(text, at) };
                at += 1;
                while *text[..limit].get(at)? != byte {
                    at += if text[at] == b'\\' && byte != b'\'' { 2 } else { 1 };
                }
            }
            _ => {}
        }
        at += 1;
    }
    (brackets == 0).then_some(at)
}

/// Passes over spaces, and a backslash that continues the line.
fn skip_gap(text: &[u8], from: usize) -> usize {
    let mut at = skip(text, from, is_blank);
    while text[at..].starts_with(b"\\\n") {
        at = skip(text, at + 2, is_blank);
    }
    at
}

/// Passes over `export`, or another word that declares the variables after it.
fn after_export(text: &[u8], at: usize) -> usize {
    for word in ["export", "readonly", "declare -x"] {
        if let Some([b' ' | b'\t', ..]) = text[at..].strip_prefix(word.as_bytes()) {
            return skip(text, at + word.len(), is_blank);
        }
    }
    at
}

fn closing_quote(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    while *text.get(at)? != text[open] {
        // In single quotes dotenv takes `\'` for an escape and a shell does not. The line's end tells which is meant.
        let escapes = text[at] == b'\\'
            && (text[open] == b'"' || (text.get(at + 1) == Some(&b'\'') && !is_end_or_comment(text, at + 2)));
        at += if escapes { 2 } else { 1 };
    }
    Some(at)
}

fn is_end_or_comment(text: &[u8], from: usize) -> bool {
    text.get(skip(text, from, is_blank)).is_none_or(|byte| ends_line(*byte) || *byte == b'#')
}

pub fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(&byte) || !byte.is_ascii()
}
