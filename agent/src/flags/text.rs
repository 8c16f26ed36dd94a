//! Finding lines in a file's text, and cutting and joining it.

use std::ops::Range;

use anyhow::anyhow;

pub fn utf8(text: &[u8]) -> anyhow::Result<&str> {
    str::from_utf8(text).map_err(|cause| {
        anyhow!("line {} is not UTF-8; save the file as UTF-8", line_number(text, cause.valid_up_to()))
    })
}

pub fn splice(text: &[u8], range: Range<usize>, with: &[u8]) -> Vec<u8> {
    [&text[..range.start], with, &text[range.end..]].concat()
}

/// Adds `lines` at the start of a line or the end of the text, with the file's own line end.
pub fn insert_lines(text: &[u8], at: usize, lines: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let first_end = line_end(text, 0);
    let ending = if first_end < text.len() { &text[first_end..next_line(text, first_end)] } else { b"\n" };
    let mut added = Vec::new();
    if line_start(text, at) < at {
        added.extend(ending);
    }
    for line in lines {
        added.extend(line.as_ref());
        added.extend(ending);
    }
    splice(text, at..at, &added)
}

/// Adds a header and its line at the end, set off by a blank line.
pub fn append_section(text: &[u8], header: &str, line: &[u8]) -> Vec<u8> {
    let lines = [b"", header.as_bytes(), line];
    insert_lines(text, text.len(), if text.is_empty() { &lines[1..] } else { &lines })
}

/// Removes the header on the line of `at`, with the blank line that set it off.
pub fn remove_header(text: &[u8], at: usize) -> Vec<u8> {
    let mut start = line_start(text, at);
    if let Some(above) = line_above(text, start)
        && line_end(text, above) == above
    {
        start = above;
    }
    splice(text, start..next_line(text, at), b"")
}

/// Removes every line that `range` touches.
pub fn remove_lines(text: &[u8], range: Range<usize>) -> Vec<u8> {
    splice(text, line_start(text, range.start)..next_line(text, range.end), b"")
}

/// The start of the comments that stand right above the line of `at`, and so belong to it.
pub fn above_comments(text: &[u8], at: usize) -> usize {
    let mut start = line_start(text, at);
    while let Some(above) = line_above(text, start)
        && matches!(text[skip(text, above, is_blank)], b'#' | b';')
    {
        start = above;
    }
    start
}

fn line_above(text: &[u8], start: usize) -> Option<usize> {
    let ending = if text[..start].ends_with(b"\r\n") { 2 } else { 1 };
    Some(line_start(text, start.checked_sub(ending)?))
}

pub fn line_start(text: &[u8], at: usize) -> usize {
    text[..at].iter().rposition(|byte| ends_line(*byte)).map_or(0, |end| end + 1)
}

pub fn line_end(text: &[u8], at: usize) -> usize {
    skip(text, at, |byte| !ends_line(byte))
}

pub fn next_line(text: &[u8], at: usize) -> usize {
    let end = line_end(text, at);
    text.len().min(end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

pub fn line_number(text: &[u8], at: usize) -> usize {
    1 + text.iter().take(at).filter(|byte| **byte == b'\n').count()
}

pub fn skip(text: &[u8], from: usize, over: impl Fn(u8) -> bool) -> usize {
    from + text[from..].iter().take_while(|byte| over(**byte)).count()
}

/// Passes over spaces, line ends and `#` comments.
pub fn skip_space_and_comments(text: &[u8], from: usize) -> usize {
    let mut at = skip(text, from, |byte| byte.is_ascii_whitespace());
    while text.get(at) == Some(&b'#') {
        at = skip(text, line_end(text, at), |byte| byte.is_ascii_whitespace());
    }
    at
}

/// `range` without the white space at its end.
pub fn trim_end(text: &[u8], range: Range<usize>) -> Range<usize> {
    range.start..range.start + text[range].trim_ascii_end().len()
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// What to cut to take an entry and one comma out of `{…}`. `previous` is the end of the entry before it.
pub fn with_its_comma(text: &[u8], previous: Option<usize>, entry: Range<usize>) -> Range<usize> {
    let after = skip_space_and_comments(text, entry.end);
    if let Some(previous) = previous {
        previous..entry.end
    } else if text.get(after) == Some(&b',') {
        entry.start..skip(text, after + 1, is_blank)
    } else {
        entry
    }
}
