//! `KEY=value` lines, as shells, systemd and dotenv read them. Of repeated keys the last counts.
//!
//! Errors give line numbers and never quote a line, since these files hold secrets.

use std::ops::Range;

use anyhow::{Context, ensure};

use super::splice;

struct Assignment {
    /// From the start of its first line to the start of the next.
    lines: Range<usize>,
    name: Range<usize>,
    /// With its quotes.
    value: Range<usize>,
    /// More than a comment follows the closing quote.
    runs_on: bool,
}

pub fn get(text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
    Ok(last(text, key)?.map(|found| unquote(&text[found.value])))
}

pub fn set(text: &[u8], key: &str, value: &str) -> anyhow::Result<Vec<u8>> {
    ensure!(!value.contains(char::is_control), "{value:?} has a control character, which an env file cannot hold");
    let old_quote = last(text, key)?.and_then(|found| match text[found.value.clone()].first() {
        // After `KEY= `, a bare empty value would leave no trace of which side of the space it is on.
        Some(first) if value.is_empty() && *first != b'"' && is_blank(text[found.value.start - 1]) => Some(b'\''),
        first => first.copied(),
    });
    write(text, key, quote(value, old_quote).as_bytes())
}

pub fn put_back(text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
    if let Some(found) = last(earlier, key)? {
        return write(text, key, &earlier[found.value]);
    }
    Ok(assignments(text, key)?.into_iter().rev().fold(text.to_vec(), |text, found| splice(&text, found.lines, b"")))
}

fn write(text: &[u8], key: &str, spelled: &[u8]) -> anyhow::Result<Vec<u8>> {
    if let Some(found) = last(text, key)? {
        return Ok(splice(text, found.value, spelled));
    }
    ensure!(key.bytes().all(in_name), "{key:?} cannot name a variable; correct the flag's `key`");
    let first_end = skip(text, 0, |byte| !ends_line(byte));
    let line_end = if first_end < text.len() { &text[first_end..next_line(text, first_end)] } else { b"\n" };
    let unfinished = text.last().is_some_and(|byte| !ends_line(*byte));
    Ok([text, if unfinished { line_end } else { b"" }, key.as_bytes(), b"=", spelled, line_end].concat())
}

fn last(text: &[u8], key: &str) -> anyhow::Result<Option<Assignment>> {
    let found = assignments(text, key)?.pop();
    if let Some(found) = &found {
        let line = line_number(text, found.value.end);
        ensure!(!found.runs_on, "line {line} goes on after the closing quote of `{key}`; mend it by hand");
    }
    Ok(found)
}

/// Those of `key`. Lines of other kinds, such as a shell's `set -a`, are passed over.
fn assignments(text: &[u8], key: &str) -> anyhow::Result<Vec<Assignment>> {
    ensure!(!text.contains(&0), "it is not a text file; save it as UTF-8");
    let (mut found, mut any, mut stray, mut start) = (Vec::new(), false, None, 0);
    while start < text.len() {
        let Some(assignment) = assignment_at(text, start)? else {
            if text.get(skip(text, start, is_blank)).is_some_and(|byte| *byte != b'#' && !ends_line(*byte)) {
                stray.get_or_insert(start);
            }
            start = next_line(text, start);
            continue;
        };
        (any, start) = (true, assignment.lines.end);
        found.extend((&text[assignment.name.clone()] == key.as_bytes()).then_some(assignment));
    }
    match stray.filter(|_| !any).map(|at| line_number(text, at)) {
        Some(line) => anyhow::bail!("line {line} is not KEY=value, nor is any other; a JSON file must be named *.json"),
        None => Ok(found),
    }
}

fn assignment_at(text: &[u8], start: usize) -> anyhow::Result<Option<Assignment>> {
    let mut at = skip(text, start, is_blank);
    if let Some([b' ' | b'\t', ..]) = text[at..].strip_prefix(b"export") {
        at = skip(text, at + "export".len(), is_blank);
    }
    let name = at..skip(text, at, in_name);
    let equals = skip(text, name.end, is_blank);
    if name.is_empty() || text.get(equals) != Some(&b'=') {
        return Ok(None);
    }
    let first = skip(text, equals + 1, is_blank);
    let value = match text.get(first) {
        Some(b'"' | b'\'') => {
            let unclosed =
                || format!("the quote on line {} is never closed; mend it by hand", line_number(text, first));
            first..closing_quote(text, first).with_context(unclosed)? + 1
        }
        _ => {
            let ends = |at: &usize| ends_line(text[*at]) || (text[*at] == b'#' && is_blank(text[*at - 1]));
            let end = (first..text.len()).find(ends).unwrap_or(text.len());
            match text[first..end].iter().rposition(|byte| !is_blank(*byte)) {
                Some(last) => first..first + last + 1,
                // Right after the `=`, so that a new value stays apart from a comment.
                None => equals + 1..equals + 1,
            }
        }
    };
    let runs_on = !is_end_or_comment(text, value.end);
    Ok(Some(Assignment { lines: start..next_line(text, value.end), name, value, runs_on }))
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

fn unquote(spelled: &[u8]) -> String {
    let (mut rest, escapable): (&[u8], &[u8]) = match spelled {
        [b'"', inner @ .., b'"'] => (inner, b"\"\\$`"),
        [b'\'', inner @ .., b'\''] => (inner, b"'"),
        bare => (bare, b""),
    };
    let mut value = Vec::new();
    while let [first, tail @ ..] = rest {
        rest = match tail {
            [escaped, tail @ ..] if *first == b'\\' && escapable.contains(escaped) => {
                value.push(*escaped);
                tail
            }
            _ => {
                value.push(*first);
                tail
            }
        };
    }
    String::from_utf8_lossy(&value).into_owned()
}

/// Keeps the old quotes, or their absence, unless the value would then mean something else to a shell.
fn quote(value: &str, old_quote: Option<u8>) -> String {
    let plain = value.chars().all(|c| c.is_alphanumeric() || "_-.,:/+@%=".contains(c));
    let expands = value.contains(['$', '`']);
    if plain && !matches!(old_quote, Some(b'"' | b'\'')) {
        value.to_owned()
    } else if !value.contains(['\'', '\\']) && (expands || old_quote != Some(b'"')) {
        format!("'{value}'")
    } else {
        let escaped =
            ["\\", "\"", "$", "`"].iter().fold(value.to_owned(), |text, c| text.replace(c, &format!("\\{c}")));
        format!("\"{escaped}\"")
    }
}

fn skip(text: &[u8], from: usize, over: impl Fn(u8) -> bool) -> usize {
    from + text[from..].iter().take_while(|byte| over(**byte)).count()
}

fn next_line(text: &[u8], from: usize) -> usize {
    let end = skip(text, from, |byte| !ends_line(byte));
    text.len().min(end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

fn is_end_or_comment(text: &[u8], from: usize) -> bool {
    text.get(skip(text, from, is_blank)).is_none_or(|byte| ends_line(*byte) || *byte == b'#')
}

fn line_number(text: &[u8], at: usize) -> usize {
    1 + text[..at].iter().filter(|byte| **byte == b'\n').count()
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(&byte) || !byte.is_ascii()
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
