//! Which of a result's names outlast a purge. A name may have come from a store's row, so it stays only
//! if the operator wrote it.

use indexmap::IndexMap;

/// Stands for a text that was removed.
pub const PURGED: &str = "purged";

#[derive(Debug, Clone, Copy, Default)]
pub struct Purge<'a> {
    pub run: &'a str,
    /// The text of the job's file.
    pub job_source: &'a str,
    /// The `labels` of the job's judges.
    pub labels: &'a [String],
}

impl Purge<'_> {
    /// Whether the operator wrote it in quotes in the job, or as a judge's label.
    pub fn keeps(&self, name: &str) -> bool {
        let quoted = |quote: char| self.job_source.contains(&format!("{quote}{name}{quote}"));
        quoted('\'') || quoted('"') || self.labels.iter().any(|label| label == name)
    }

    /// A code such as `L12` says no more than a figure, and ties the family to its trend. The stand-in for
    /// any other name has the run in it, so that no trend joins two families that share only a position.
    pub fn family(&self, name: String, index: usize) -> String {
        let is_code = match name.as_bytes() {
            [letter, digits @ ..] => {
                letter.is_ascii_alphabetic() && (1..=3).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit)
            }
            [] => false,
        };
        if is_code || self.keeps(&name) { name } else { format!("family {} of {}", index + 1, self.run) }
    }

    /// The labels that cannot stay are counted together.
    pub fn counts(&self, counts: IndexMap<String, u64>) -> IndexMap<String, u64> {
        let mut kept = IndexMap::<String, u64>::new();
        for (label, count) in counts {
            let label = if self.keeps(&label) { label } else { PURGED.to_owned() };
            let total = kept.entry(label).or_default();
            *total = total.saturating_add(count);
        }
        kept
    }
}

/// Keeps the fact that there was a text, such as the cause of an incomplete audit.
pub fn blank(text: Option<String>) -> Option<String> {
    text.and(Some(PURGED.to_owned()))
}
