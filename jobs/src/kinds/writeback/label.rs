//! From a row's signals to its label, and the reasons for it.

use std::collections::{BTreeMap, HashMap};

use lantern_base::text::excerpt;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};

use super::spec::{Outcome, WorkWords};
use super::verdict::{Reading, Verdicts};

/// Stores repeat a few short texts very often, so up to this many are read only once.
const MOST_REMEMBERED: usize = 4096;
const LONGEST_REMEMBERED_BYTES: usize = 512;
const MOST_UNKNOWN_VALUES: usize = 50;

/// What the signals came to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub labels: Labels,
    /// Signal rows whose `work` is none of the job's words.
    pub unknown_work: u64,
    /// The first of those values, each with its count.
    #[serde(default)]
    pub unknown_work_values: BTreeMap<String, u64>,
    /// Signal rows whose `recurrences` is not a number.
    pub unknown_recurrences: u64,
    /// Keys that are not in the table.
    pub unmatched_keys: u64,
    /// Signal rows without a key.
    pub null_keys: u64,
    pub unused_columns: Vec<String>,
    /// Rows left for the next run, because someone changed them after they were read.
    pub deferred: u64,
    /// Rows for which the file of reasons had no room.
    pub unexplained: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    pub helped: u64,
    pub hurt: u64,
    pub mixed: u64,
    pub none: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Work {
    Ok,
    Rejected,
    TimedOut,
    Ignored,
    Unknown,
}

/// The signals of one key, over all its rows.
#[derive(Debug, Default)]
pub struct Evidence {
    ok: bool,
    rejected: bool,
    timed_out: bool,
    unknown_work: bool,
    said: Reading,
    recurrences: f64,
}

impl Labels {
    /// Counts the key, and returns its label.
    pub fn count(&mut self, evidence: &Evidence) -> &'static str {
        let good = evidence.ok || evidence.said.good.is_some();
        let bad = evidence.rejected || evidence.timed_out || evidence.said.bad.is_some() || evidence.recurrences > 0.0;
        let (count, label) = match (good, bad) {
            (true, false) => (&mut self.helped, "helped"),
            (false, true) => (&mut self.hurt, "hurt"),
            (true, true) => (&mut self.mixed, "mixed"),
            (false, false) => (&mut self.none, "none"),
        };
        *count += 1;
        label
    }
}

pub struct Labeller {
    verdicts: Verdicts,
    words: HashMap<String, Work>,
    seen_work: HashMap<Vec<u8>, Work>,
    seen_messages: HashMap<Vec<u8>, Reading>,
}

impl Labeller {
    pub fn new(outcome: &Outcome) -> Self {
        let WorkWords { ok, rejected, timed_out, ignore } = &outcome.work;
        let lists = [(ok, Work::Ok), (rejected, Work::Rejected), (timed_out, Work::TimedOut), (ignore, Work::Ignored)];
        let listed =
            lists.into_iter().flat_map(|(words, work)| words.iter().map(move |it| (WorkWords::fold(it), work)));
        Self {
            verdicts: Verdicts::new(&outcome.good_phrases, &outcome.bad_phrases),
            words: [(String::new(), Work::Ignored)].into_iter().chain(listed).collect(),
            seen_work: HashMap::new(),
            seen_messages: HashMap::new(),
        }
    }

    /// Adds one row's `work`, `message` and `recurrences`.
    pub fn add(&mut self, [work, message, recurrences]: [ValueRef<'_>; 3], evidence: &mut Evidence, tally: &mut Tally) {
        match work {
            ValueRef::Null => {}
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => self.add_work(bytes, evidence, tally),
            number => self.add_work(crate::sql::json(number).to_string().as_bytes(), evidence, tally),
        }
        if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = message {
            let new = remembered(&mut self.seen_messages, bytes, |it| self.verdicts.read(it));
            let said = evidence.said;
            let passed_over = said.passed_over.or(new.passed_over);
            evidence.said = Reading { good: said.good.or(new.good), bad: said.bad.or(new.bad), passed_over };
        }
        let count = match recurrences {
            ValueRef::Null => Some(0.0),
            ValueRef::Integer(count) => Some(count as f64),
            ValueRef::Real(count) => Some(count),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => match String::from_utf8_lossy(bytes).trim() {
                "" => Some(0.0),
                text => text.parse().ok(),
            },
        };
        match count {
            Some(count) => evidence.recurrences += count.max(0.0),
            None => tally.unknown_recurrences += 1,
        }
    }

    fn add_work(&mut self, bytes: &[u8], evidence: &mut Evidence, tally: &mut Tally) {
        let meaning = |word: &str| self.words.get(&WorkWords::fold(word)).copied().unwrap_or(Work::Unknown);
        match remembered(&mut self.seen_work, bytes, meaning) {
            Work::Ok => evidence.ok = true,
            Work::Rejected => evidence.rejected = true,
            Work::TimedOut => evidence.timed_out = true,
            Work::Ignored => {}
            Work::Unknown => {
                evidence.unknown_work = true;
                tally.unknown_work += 1;
                let values = &mut tally.unknown_work_values;
                let value = excerpt(&String::from_utf8_lossy(bytes), 60);
                if values.len() < MOST_UNKNOWN_VALUES || values.contains_key(&value) {
                    *values.entry(value).or_default() += 1;
                }
            }
        }
    }

    /// Puts the reasons in `why`. They name the phrase, and hold nothing else of the message.
    pub fn explain(&self, evidence: &Evidence, why: &mut String) {
        why.clear();
        let mut add = |reason: &[&str]| {
            why.push_str(if why.is_empty() { "" } else { "; " });
            why.extend(reason.iter().copied());
        };
        let work = [
            (evidence.ok, "work ok"),
            (evidence.rejected, "work rejected"),
            (evidence.timed_out, "work timed out"),
            (evidence.unknown_work, "unknown work value"),
        ];
        work.iter().filter(|(seen, _)| *seen).for_each(|(_, reason)| add(&[reason]));
        let Reading { good, bad, passed_over } = evidence.said;
        for (kind, phrase) in [("good", good), ("bad", bad)] {
            if let Some(phrase) = phrase {
                add(&[kind, " verdict '", self.verdicts.text(phrase), "'"]);
            }
        }
        if let (None, None, Some((phrase, doubt))) = (good, bad, passed_over) {
            add(&["no verdict: '", self.verdicts.text(phrase), "' is in ", doubt.as_str()]);
        }
        if evidence.recurrences > 0.0 {
            add(&["recurrences: ", &evidence.recurrences.to_string()]);
        }
        if why.is_empty() {
            why.push_str("no signal");
        }
    }
}

fn remembered<T: Copy>(seen: &mut HashMap<Vec<u8>, T>, bytes: &[u8], read: impl FnOnce(&str) -> T) -> T {
    if let Some(known) = seen.get(bytes) {
        return *known;
    }
    let found = read(&lantern_base::text::lossy(bytes));
    if seen.len() < MOST_REMEMBERED && bytes.len() <= LONGEST_REMEMBERED_BYTES {
        seen.insert(bytes.to_vec(), found);
    }
    found
}
