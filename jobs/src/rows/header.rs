//! Matching the columns that a reader needs with those that a source has.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use lantern_base::text::excerpt;

/// As in SQLite. It bounds the memory taken by JSON Lines whose every row has new keys.
const MOST_COLUMNS: usize = 2000;

/// The columns that a reader will ask for, in lower case. The default asks for none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Columns<'a> {
    pub required: &'a [&'a str],
    pub optional: &'a [&'a str],
}

impl Columns<'_> {
    pub(super) fn all(&self) -> impl Iterator<Item = &str> {
        self.required.iter().chain(self.optional).copied()
    }
}

/// The columns of a source.
#[derive(Debug, Clone)]
pub struct Header {
    names: Vec<String>,
    positions: HashMap<String, usize>,
    wanted: Vec<(String, Option<usize>)>,
    required: usize,
    /// What stands between the cells, in CSV.
    pub delimiter: Option<u8>,
}

impl Header {
    pub(super) fn new(columns: Columns<'_>) -> Self {
        let wanted = columns.all().map(|name| (fold(name), None)).collect();
        Self { names: Vec::new(), positions: HashMap::new(), wanted, required: columns.required.len(), delimiter: None }
    }

    /// As the source spells them. A repeated name is numbered (`id`, `id:2`), and a blank one is `column_3`.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Where in [`Self::names`] a column that was asked for is, if the source has it.
    pub fn position(&self, wanted: usize) -> Option<usize> {
        self.wanted.get(wanted).and_then(|(_, position)| *position)
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.positions.get(&fold(name)).copied()
    }

    pub(super) fn add(&mut self, name: &str) -> anyhow::Result<usize> {
        let position = self.names.len();
        ensure!(position < MOST_COLUMNS, "there are more than {MOST_COLUMNS} columns; leave out those not needed");
        let given = if trim(name).is_empty() { format!("column_{}", position + 1) } else { trim(name).to_owned() };
        let folded = fold(&given);
        for (_, found) in self.wanted.iter_mut().filter(|(wanted, _)| *wanted == folded) {
            ensure!(found.replace(position).is_none(), "there are two columns named `{folded}`; rename or remove one");
        }
        let mut name = given.clone();
        let mut copies = 1;
        while self.find(&name).is_some() {
            copies += 1;
            name = format!("{given}:{copies}");
        }
        self.positions.insert(fold(&name), position);
        self.names.push(name);
        Ok(position)
    }

    /// Fails unless each required column is at a position that is `present`.
    pub(super) fn require(&self, present: impl Fn(usize) -> bool) -> anyhow::Result<()> {
        let required = &self.wanted[..self.required];
        let Some((missing, _)) = required.iter().find(|(_, position)| !position.is_some_and(&present)) else {
            return Ok(());
        };
        let found = self.names.iter().enumerate().filter(|(position, _)| present(*position));
        let found: Vec<&str> = found.map(|(_, name)| name.as_str()).collect();
        let needed: Vec<&str> = required.iter().map(|(name, _)| name.as_str()).collect();
        Err(anyhow!(
            "the column `{missing}` is missing (found {:?}); the rows need {}",
            excerpt(&found.join(", "), 200),
            needed.join(", ")
        ))
    }
}

/// Without the spaces, visible or not, that editors leave around a value.
pub(super) fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] | [first @ last] if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')),
    }
}

/// The spelling by which names are compared.
pub(super) fn fold(name: &str) -> String {
    trim(name).to_lowercase().replace([' ', '-'], "_")
}
