//! The first few rows of a list, small enough to travel in a result or in the report of a change.

/// Far below what the coordinator takes, in bytes and in values, even if the text is all commas.
const MOST_BYTES: usize = 40_000;

pub struct Excerpts {
    pub rows: Vec<serde_json::Value>,
    most_rows: usize,
    bytes: usize,
}

impl Excerpts {
    pub fn new(most_rows: usize) -> Self {
        Self { rows: Vec::new(), most_rows, bytes: 0 }
    }

    /// Keeps the row if there is room for it, and was for all before it.
    pub fn offer(&mut self, row: serde_json::Value) {
        if self.rows.len() < self.most_rows && self.bytes <= MOST_BYTES {
            self.bytes += row.to_string().len();
            self.rows.extend((self.bytes <= MOST_BYTES).then_some(row));
        }
    }
}
