//! Fitting text to a service: its limit, which each counts in its own way, and its markup.

/// The pieces of `text`, in order and with nothing left out. `weight` is what a character counts for.
pub fn pieces(text: &str, limit: usize, weight: fn(char) -> usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (piece, tail) = rest.split_at(end_of_piece(rest, limit, weight));
        pieces.push(piece);
        rest = tail;
    }
    pieces
}

/// After a line, or else after a space, if the second half of what fits has one.
fn end_of_piece(text: &str, limit: usize, weight: fn(char) -> usize) -> usize {
    let mut used = 0;
    let past_the_limit = text.char_indices().find(|(_, c)| {
        used += weight(*c);
        used > limit
    });
    let Some((end, _)) = past_the_limit else { return text.len() };
    let after_last = |gap: char| text[..end].rfind(gap).filter(|at| *at > end / 2).map(|at| at + 1);
    after_last('\n').or_else(|| after_last(' ')).unwrap_or(end)
}

/// The three characters that are markup to both Telegram's HTML and Slack.
pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
