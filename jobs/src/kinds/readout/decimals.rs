//! Whether a file's numbers can be read in only one way: `1.400` is 1400 where commas are decimal.

use anyhow::bail;

use crate::rows::{Cell, Row, Source};

const MARKS: [char; 2] = ['.', ','];
const POINT: usize = 0;

/// What the numbers of one file show of its decimal mark. Each array is in the order of [`MARKS`].
#[derive(Default)]
pub struct Decimals {
    /// In some number, it can only be the decimal mark.
    shown: [bool; 2],
    /// The first number in which it was read as decimal, and may stand between thousands.
    doubts: [Option<Doubt>; 2],
    has_semicolons: bool,
}

struct Doubt {
    line: u64,
    column: String,
    text: String,
}

impl Decimals {
    /// For a cell that has been read as a number, or as a word in place of one.
    pub fn note(&mut self, row: &Row<'_>, column: &str, cell: Cell<'_>) {
        let Cell::Text(text) = cell else { return };
        let text = text.trim();
        let Some((whole, fraction)) = text.rsplit_once(MARKS) else { return };
        let mark = usize::from(text[whole.len()..].starts_with(','));
        let whole = whole.trim_start_matches(['-', '+', '−']);
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let may_be_first_group = (1..=3).contains(&whole.len()) && is_digits(whole) && !whole.starts_with('0');
        if may_be_first_group && fraction.len() == 3 && is_digits(fraction) {
            let doubt = || Doubt { line: row.line(), column: column.to_owned(), text: text.to_owned() };
            self.doubts[mark].get_or_insert_with(doubt);
            self.has_semicolons = row.header().delimiter == Some(b';');
        } else {
            self.shown[mark] = true;
        }
    }

    /// Once the whole file has been read. Beside semicolons, a point is decimal only if some number shows that it is.
    pub fn ensure_clear(self, source: Source<'_>) -> anyhow::Result<()> {
        for (mark, doubt) in self.doubts.iter().enumerate() {
            let Some(Doubt { line, column, text }) = doubt else { continue };
            if self.shown[1 - mark] || (mark == POINT && self.has_semicolons && !self.shown[POINT]) {
                bail!(
                    "{}: `{column}` is {text:?}, which may be {} or {}; write numbers with no mark between thousands, \
                     and with one decimal mark: a comma, if semicolons part the cells",
                    source.location(*line),
                    text.trim_end_matches('0').trim_end_matches(MARKS),
                    text.replace(MARKS, "")
                );
            }
        }
        Ok(())
    }
}
