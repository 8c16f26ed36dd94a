//! `text REGEXP pattern`, and `regexpi(pattern, text)`, which ignores case.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::Peekable;
use std::str::Chars;

use lantern_base::text::{excerpt, lossy};
use regex::{Regex, RegexBuilder};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result};

use super::{PURE, refusal};

const LARGEST_COMPILED_BYTES: usize = 2 << 20;
/// Of a compiled pattern's size and a text's length. At worst a match takes time in proportion to it, and SQLite cannot
/// be interrupted inside a function.
const LARGEST_PRODUCT: u64 = 1 << 38;
/// Patterns may come from a table, and so change from row to row.
const MOST_REMEMBERED: usize = 32;

pub fn add(connection: &Connection) -> Result<()> {
    for (name, ignores_case) in [("regexp", false), ("regexpi", true)] {
        let compiled = RefCell::new(HashMap::<String, Regex>::new());
        connection.create_scalar_function(name, 2, PURE, move |call| {
            let Some(pattern) = as_text(call.get_raw(0)) else { return Ok(None) };
            let Some(text) = as_text(call.get_raw(1)) else { return Ok(None) };
            let room_bytes = LARGEST_PRODUCT / text.len().max(1) as u64;
            if room_bytes < LARGEST_COMPILED_BYTES as u64 {
                return Ok(Some(compile(&pattern, ignores_case, room_bytes as usize)?.is_match(&text)));
            }
            let mut compiled = compiled.borrow_mut();
            if let Some(regex) = compiled.get(&*pattern) {
                return Ok(Some(regex.is_match(&text)));
            }
            let regex = compile(&pattern, ignores_case, LARGEST_COMPILED_BYTES)?;
            let matches = regex.is_match(&text);
            if compiled.len() == MOST_REMEMBERED {
                compiled.clear();
            }
            compiled.insert(pattern.into_owned(), regex);
            Ok(Some(matches))
        })?;
    }
    Ok(())
}

fn as_text(value: ValueRef<'_>) -> Option<Cow<'_, str>> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string().into()),
        ValueRef::Real(number) => Some(format!("{number:?}").into()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(lossy(bytes)),
    }
}

fn compile(pattern: &str, ignores_case: bool, most_bytes: usize) -> Result<Regex> {
    let mut builder = RegexBuilder::new(&as_the_shell_means(pattern));
    builder.dot_matches_new_line(true).case_insensitive(ignores_case).size_limit(most_bytes);
    builder.build().map_err(|error| {
        let cause = match error {
            regex::Error::CompiledTooBig(_) => "it would take too long; simplify it, or match less text".to_owned(),
            // The lines before the last draw the pattern.
            other => other.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned(),
        };
        refusal(format!("REGEXP cannot use the pattern '{}': {cause}", excerpt(pattern, 80)))
    })
}

/// Rewrites what Rust's syntax would read otherwise, or refuse.
fn as_the_shell_means(pattern: &str) -> String {
    let mut rewritten = String::new();
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => push_escape(characters.next(), &mut rewritten),
            '[' => push_set(&mut characters, &mut rewritten),
            '{' if characters.peek() == Some(&',') => rewritten.push_str("{0"),
            other => rewritten.push(other),
        }
    }
    rewritten
}

/// From after its `[`. In the shell, sets do not nest, and `&&`, `~~` and `--` are no operators on them.
fn push_set(characters: &mut Peekable<Chars<'_>>, rewritten: &mut String) {
    rewritten.push('[');
    rewritten.extend(characters.next_if_eq(&'^'));
    rewritten.extend(characters.next_if_eq(&']'));
    while let Some(character) = characters.next() {
        match character {
            '\\' => push_escape(characters.next(), rewritten),
            ']' => return rewritten.push(']'),
            // A named class, such as `[:alpha:]`.
            '[' if characters.peek() == Some(&':') => {
                rewritten.push('[');
                rewritten.extend(characters.by_ref().take_while(|next| *next != ']'));
                rewritten.push(']');
            }
            '[' | '&' | '~' => rewritten.extend(['\\', character]),
            '-' if characters.next_if_eq(&'-').is_some() => rewritten.push_str(r"-\-"),
            other => rewritten.push(other),
        }
    }
}

/// In the shell these classes know only ASCII, and `\<` and `\>` are no boundaries.
fn push_escape(escaped: Option<char>, rewritten: &mut String) {
    match escaped {
        Some('d') => rewritten.push_str("[[:digit:]]"),
        Some('D') => rewritten.push_str("[[:^digit:]]"),
        Some('w') => rewritten.push_str("[[:word:]]"),
        Some('W') => rewritten.push_str("[[:^word:]]"),
        Some('s') => rewritten.push_str("[[:space:]]"),
        Some('S') => rewritten.push_str("[[:^space:]]"),
        Some('b') => rewritten.push_str(r"(?-u:\b)"),
        Some(bracket @ ('<' | '>')) => rewritten.push(bracket),
        other => rewritten.extend(std::iter::once('\\').chain(other)),
    }
}
