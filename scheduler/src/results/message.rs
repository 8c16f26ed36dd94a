//! A result as a message.

use jiff::tz::TimeZone;
use lantern_base::{moment, text};

use super::{Section, Table, outline};
use crate::run::Run;

/// The few lines that `send` gives a phone.
pub fn lines(run: &Run, zone: &TimeZone) -> Vec<String> {
    let mut lines = vec![run.reason.clone()];
    let sections = run.result.as_deref().map(|result| outline(result, 5, zone)).unwrap_or_default();
    let pairs = |pairs: &mut dyn Iterator<Item = (&String, &String)>| {
        let pairs = pairs
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| format!("{key} {}", text::excerpt(value, 60)));
        pairs.collect::<Vec<_>>().join(", ")
    };
    // Rows of checks and samples are a store's text, which stays on the bench.
    for Section { title, table, .. } in sections.iter().filter(|section| section.title.starts_with("queries ")).take(10)
    {
        let Some(Table { columns, rows, more }) = table else { continue };
        let title = title.trim_start_matches("queries ");
        lines.extend(rows.iter().map(|row| format!("{title}: {}", pairs(&mut columns.iter().zip(row)))));
        lines.extend(rows.is_empty().then(|| format!("{title}: no rows")));
        lines.extend((*more > 0).then(|| format!("{title}: and {more} more")));
    }
    lines.push(format!("Due {}, run {}", moment::local(run.scheduled_at, zone), run.id));
    lines
}
