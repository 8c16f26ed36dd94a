//! What a file's name says of its rotation and its compression.

use std::cmp::Reverse;
use std::path::Path;

use lantern_jobs::stores::Format;
use lantern_jobs::stores::files::COMPRESSED_ENDINGS;

/// These cannot be read. They are known so that such a part is refused, and not passed over.
const OTHER_COMPRESSED_ENDINGS: [&str; 6] = [".xz", ".bz2", ".lz4", ".lzma", ".zip", ".Z"];
const LONGEST_COUNTER: usize = 5;
/// Before the ending, a longer number is more likely a process's.
const LONGEST_COUNTER_BEFORE_ENDING: usize = 2;
const DAY_DIGITS: usize = 8;

/// What sets a rotated part's name apart from its log's. Those of one kind sort from the oldest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stamp {
    /// A time's first digits, which are usually its day, and the numbers that follow.
    Dated(String, Vec<u64>),
    Counted(Reverse<u32>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Name<'a> {
    /// The name that the file had while it was written to.
    pub log: &'a str,
    pub stamp: Option<Stamp>,
    pub compression: Option<&'static str>,
}

impl<'a> Name<'a> {
    /// Reads `events.jsonl.2.gz` and the like, where the log's name is not known.
    pub fn split(name: &'a str) -> Self {
        let (plain, compression) = without_compression(name);
        let stamped = plain.char_indices().skip(1).find_map(|(at, _)| Some((at, Stamp::read(&plain[at..])?)));
        match stamped {
            Some((at, stamp)) => Self { log: &plain[..at], stamp: Some(stamp), compression },
            None => Self { log: plain, stamp: None, compression },
        }
    }

    /// `None` unless it names a rotated part of `log`. The stamp may come after the log's ending or before it.
    pub fn of_part(log: &'a str, name: &str) -> Option<Self> {
        let (plain, compression) = without_compression(name);
        let before_ending = || {
            let (stem, ending) = log.split_at(log.rfind('.')?);
            let written = plain.strip_prefix(stem)?.strip_suffix(ending)?;
            let stamp = Stamp::read(written)?;
            (matches!(stamp, Stamp::Dated(..)) || written.len() <= 1 + LONGEST_COUNTER_BEFORE_ENDING).then_some(stamp)
        };
        let stamp = plain.strip_prefix(log).and_then(Stamp::read).or_else(before_ending)?;
        Some(Self { log, stamp: Some(stamp), compression })
    }

    pub fn format(&self) -> Option<Format> {
        Format::named_by(Path::new(self.log))
    }
}

fn without_compression(name: &str) -> (&str, Option<&'static str>) {
    let mut endings = COMPRESSED_ENDINGS.into_iter().chain(OTHER_COMPRESSED_ENDINGS);
    endings.find_map(|ending| Some((name.strip_suffix(ending)?, Some(ending)))).unwrap_or((name, None))
}

impl Stamp {
    /// With the mark that comes before it.
    fn read(written: &str) -> Option<Self> {
        let stamp = written.strip_prefix(['.', '-', '_'])?;
        let groups: Vec<&str> =
            stamp.strip_suffix('Z').unwrap_or(stamp).split(['.', '-', '_', ':', 'T', ' ']).collect();
        if !groups.iter().all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit())) {
            return None;
        }
        let first = groups[0];
        if groups.len() == 1 && first.len() <= LONGEST_COUNTER {
            return stamp.parse().ok().filter(|_| written.starts_with('.')).map(|count| Self::Counted(Reverse(count)));
        }
        let starts_with_year = first.len() >= 4 && first.len().is_multiple_of(2) && first.starts_with("20");
        let is_since_epoch = matches!(first.len(), 10 | 13) && first.starts_with('1');
        if !starts_with_year && !is_since_epoch {
            return None;
        }
        let mut day = String::new();
        let mut numbers = Vec::new();
        for group in groups {
            let (of_day, rest) = group.split_at(group.len().min(DAY_DIGITS - day.len()));
            day.push_str(of_day);
            if !rest.is_empty() {
                numbers.push(rest.parse().ok()?);
            }
        }
        Some(Self::Dated(day, numbers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(name: &str) -> Option<Stamp> {
        Name::of_part("events.jsonl", name)?.stamp
    }

    #[test]
    fn parts_sort_from_the_oldest_however_they_are_spelt() {
        let counted =
            ["events.jsonl.10.gz", "events.jsonl.9.zst", "events.2.jsonl", "events.jsonl.1", "events.jsonl.0"];
        let dated = [
            "events.jsonl.2026-09",
            "events.jsonl-20261009.gz",
            "events.jsonl.2026-10-10",
            "events.jsonl.2026-10-10.2",
            "events.jsonl.2026-10-10.10",
            "events-20261011.jsonl",
            "events.jsonl-2026101205",
            "events.jsonl.2026-10-12_06",
            "events-2026-10-13T05-30-00.000.jsonl.gz",
            "events.jsonl-20261014-1791950000",
        ];
        for names in [&counted[..], &dated, &["events.jsonl.1791949999", "events.jsonl.1791950000"]] {
            let stamps: Vec<Stamp> = names.iter().map(|name| stamp(name).expect(name)).collect();
            assert!(stamps.is_sorted_by(|older, newer| older < newer), "{stamps:?}");
        }
    }

    #[test]
    fn a_neighbour_is_no_part() {
        for ending in ["", ".bak", ".lock", ".gz", ".1.bak", ".bak-LABEL-20261009", ".1.tmp", ".345678", "1", ".", "~"]
        {
            assert_eq!(stamp(&format!("events.jsonl{ending}")), None, "{ending}");
        }
        for name in ["events-errors.jsonl", "events-errors.jsonl.1", "events-2.jsonl", "events.4711.jsonl", "events.1"]
        {
            assert_eq!(stamp(name), None, "{name}");
        }
    }

    #[test]
    fn a_name_alone_tells_its_log() {
        for (name, log) in [
            ("a.jsonl.2.gz", "a.jsonl"),
            ("a.log.2026-10-11", "a.log"),
            ("a-1.json.gz", "a-1.json"),
            ("a-20261011.jsonl", "a-20261011.jsonl"),
            ("20261011", "20261011"),
        ] {
            assert_eq!(Name::split(name).log, log);
        }
    }
}
