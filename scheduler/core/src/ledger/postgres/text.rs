//! PostgreSQL's text cannot hold a NUL, so that is stored as an escape which keeps the order of texts.

use std::borrow::Cow;

const ESCAPE: char = '\u{1}';

pub fn stored(plain: &str) -> Cow<'_, str> {
    if plain.contains('\0') || plain.contains(ESCAPE) {
        return plain.replace(ESCAPE, "\u{1}1").replace('\0', "\u{1}0").into();
    }
    plain.into()
}

pub fn plain(stored: String) -> String {
    if stored.contains(ESCAPE) { stored.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}") } else { stored }
}
