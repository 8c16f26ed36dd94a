//! Markdown in which users' text stays text.

/// Columns are padded to line up, unless a cell is wider than this.
const PADDED_CHARS: usize = 40;

/// `numeric` says of each column whether it is aligned to the right.
pub fn table(columns: &[String], rows: &[Vec<String>], numeric: &[bool]) -> String {
    let rows = std::iter::once(columns).chain(rows.iter().map(Vec::as_slice));
    let rows: Vec<Vec<String>> = rows.map(|row| row.iter().map(|cell| escape(cell)).collect()).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let columns: Vec<(usize, bool)> =
        numeric.iter().enumerate().map(|(column, numeric)| (widest(column).clamp(3, PADDED_CHARS), *numeric)).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&columns).map(|(cell, &(width, numeric))| match numeric {
            true => format!("{cell:>width$}"),
            false => format!("{cell:width$}"),
        });
        format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
    };
    let rule =
        columns.iter().map(|(width, numeric)| "-".repeat(width - 1) + if *numeric { ":" } else { "-" }).collect();
    let lines: Vec<String> = [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect();
    lines.join("\n")
}

/// Such text never starts a line, so only what has a meaning inside one is escaped.
pub fn escape(text: &str) -> String {
    let characters: Vec<char> = one_line(text).chars().collect();
    let is_letter = |at: usize| characters.get(at).is_some_and(|c| c.is_alphanumeric());
    // No tag starts so, and `low > 0` stays readable.
    let is_comparison =
        |at: usize| matches!(characters[at.saturating_sub(1)..], [' ', _, ' ', ..] | [' ', _, '=', ' ', ..]);
    let mut escaped = String::new();
    for (at, character) in characters.iter().enumerate() {
        match character {
            '<' | '>' if is_comparison(at) => escaped.push(*character),
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '_' if is_letter(at.wrapping_sub(1)) && is_letter(at + 1) => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' => escaped.extend(['\\', *character]),
            other => escaped.push(*other),
        }
    }
    escaped
}

/// A store's text on one line, without the characters that move a cursor or reverse what follows.
pub fn one_line(text: &str) -> String {
    let is_gap =
        |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
