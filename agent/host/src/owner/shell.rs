//! The simple commands in the text after `sh -c`, as far as they can be told without running it.

use std::collections::BTreeMap;
use std::mem;

/// Words that may stand before a command.
const PRELUDES: [&str; 12] =
    ["if", "then", "else", "elif", "do", "while", "until", "!", "{", "exec", "command", "eval"];

/// A command that is being read.
#[derive(Default)]
struct Piece {
    text: String,
    quote: Option<char>,
    /// What ends it, if it is a substitution.
    closer: Option<char>,
}

/// Each command's words. One inside `$(…)` or backticks comes before the one that holds it.
pub fn commands(text: &str) -> Vec<Vec<String>> {
    let mut done = Vec::new();
    let mut outer = Vec::new();
    let mut piece = Piece::default();
    let text = text.replace("\\\n", "");
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        match (piece.quote, letter) {
            (Some(quote), _) if letter == quote => {
                piece.quote = None;
                piece.text.push(letter);
            }
            (Some('\''), _) => piece.text.push(letter),
            (_, '\\') => piece.text.extend([letter].into_iter().chain(letters.next())),
            (None, _) if piece.closer == Some(letter) => {
                done.push(mem::replace(&mut piece, outer.pop().unwrap_or_default()).text);
                piece.text.push('_');
            }
            (_, '`') => outer.push(mem::replace(&mut piece, Piece { closer: Some('`'), ..Piece::default() })),
            (_, '$') if letters.next_if_eq(&'(').is_some() => {
                outer.push(mem::replace(&mut piece, Piece { closer: Some(')'), ..Piece::default() }));
            }
            (None, '"' | '\'') => {
                piece.quote = Some(letter);
                piece.text.push(letter);
            }
            (None, '#') if piece.text.chars().last().is_none_or(char::is_whitespace) => {
                while letters.next_if(|letter| *letter != '\n').is_some() {}
            }
            (None, '>' | '<') => {
                while letters.next_if(|next| *next == letter || *next == '&').is_some() {}
                piece.text.extend([' ', letter, ' ']);
            }
            (None, ';' | '&' | '|' | '(' | ')' | '\n') => done.push(mem::take(&mut piece.text)),
            _ => piece.text.push(letter),
        }
    }
    done.extend([piece].into_iter().chain(outer).map(|piece| piece.text));
    done.iter().map(|text| words(text)).filter(|words| !words.is_empty()).collect()
}

fn words(piece: &str) -> Vec<String> {
    let unbalanced = || piece.replace(['"', '\''], "").split_whitespace().map(str::to_owned).collect();
    let mut all = shlex::split(piece).unwrap_or_else(unbalanced).into_iter();
    let mut words = Vec::new();
    while let Some(word) = all.next() {
        let is_prelude = words.is_empty() && PRELUDES.contains(&word.as_str());
        // The file after `<` stays, since to an interpreter its input is a script like any other.
        if word == ">" {
            all.next();
        } else if word != "<" && !is_prelude {
            words.push(word);
        }
    }
    words
}

/// Fills in the variables that are known. `arguments` are those after the text, from `$0`.
pub fn expand(words: Vec<String>, variables: &BTreeMap<String, String>, arguments: &[String]) -> Vec<String> {
    let value = |name: &str| name.parse().map_or_else(|_| variables.get(name), |index: usize| arguments.get(index));
    let mut expanded = Vec::new();
    for word in words {
        if word == "$@" || word == "$*" {
            expanded.extend(arguments.iter().skip(1).cloned());
            continue;
        }
        let mut parts = word.split('$');
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let end = part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(part.len());
            let braced = part.strip_prefix('{').and_then(|inner| inner.split_once('}'));
            let (name, rest) = braced.unwrap_or(part.split_at(end));
            match value(name) {
                Some(value) => filled.extend([value, rest]),
                None => filled.extend(["$", part]),
            }
        }
        expanded.push(filled);
    }
    expanded
}
