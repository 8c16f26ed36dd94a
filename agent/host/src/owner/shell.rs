//! The simple commands in the text after `sh -c`, as far as they can be told without running it.

use std::collections::BTreeMap;

/// Words that may stand before a command.
const PRELUDES: [&str; 12] =
    ["if", "then", "else", "elif", "do", "while", "until", "!", "{", "exec", "command", "eval"];

/// Cuts inside quotes too, since `"$(…)"` holds commands. At worst, some text is taken for one.
pub fn commands(text: &str) -> Vec<Vec<String>> {
    let text = text.replace("\\\n", "");
    let pieces = text.split([';', '&', '|', '(', ')', '`', '\n']);
    pieces.map(words).filter(|words| !words.is_empty()).collect()
}

fn words(piece: &str) -> Vec<String> {
    let unbalanced = || piece.replace(['"', '\''], "").split_whitespace().map(str::to_owned).collect();
    let mut all = shlex::split(piece).unwrap_or_else(unbalanced).into_iter();
    let mut words = Vec::new();
    while let Some(word) = all.next() {
        let bare = word.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let is_prelude = words.is_empty() && PRELUDES.contains(&word.as_str());
        if bare == ">" || bare == ">>" {
            all.next();
        } else if let Some(input) = word.strip_prefix('<') {
            // To an interpreter, its input is a script like any other.
            words.extend((!input.is_empty()).then(|| input.to_owned()));
        } else if !is_prelude && !bare.starts_with('>') {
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
