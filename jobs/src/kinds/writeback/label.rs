//! From a row's signals to its label, and the reasons for it.

use std::collections::{BTreeMap, HashMap};

use lantern_base::text::excerpt;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};

use super::basis::{Basis, PerSignal, Signal};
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
    /// Labels that stay as they are, although the evidence for them is gone. An earlier agent keeps none, and does
    /// not say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<u64>,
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
    /// How many rows had a value for each signal.
    rows: PerSignal<u64>,
}

/// Whether there is a good signal, and whether there is a bad one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sides {
    pub good: bool,
    pub bad: bool,
}

impl Sides {
    pub const NEITHER: Self = Self { good: false, bad: false };
    pub const BAD: Self = Self { good: false, bad: true };
    pub const BOTH: Self = Self { good: true, bad: true };

    pub fn with(self, other: Self) -> Self {
        Self { good: self.good || other.good, bad: self.bad || other.bad }
    }

    pub fn includes(self, other: Self) -> bool {
        self.with(other) == self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    Helped,
    Hurt,
    Mixed,
    None,
}

impl Label {
    pub fn of(sides: Sides) -> Self {
        match (sides.good, sides.bad) {
            (true, false) => Self::Helped,
            (false, true) => Self::Hurt,
            (true, true) => Self::Mixed,
            (false, false) => Self::None,
        }
    }

    /// The label that a store holds, if it is one that rests on evidence.
    pub fn earned(stored: ValueRef<'_>) -> Option<Self> {
        [Self::Helped, Self::Hurt, Self::Mixed].into_iter().find(|label| stored == ValueRef::from(label.as_str()))
    }

    pub fn sides(self) -> Sides {
        Sides { good: matches!(self, Self::Helped | Self::Mixed), bad: matches!(self, Self::Hurt | Self::Mixed) }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Helped => "helped",
            Self::Hurt => "hurt",
            Self::Mixed => "mixed",
            Self::None => "none",
        }
    }
}

impl Labels {
    pub fn count(&mut self, label: Label) {
        match label {
            Label::Helped => self.helped += 1,
            Label::Hurt => self.hurt += 1,
            Label::Mixed => self.mixed += 1,
            Label::None => self.none += 1,
        }
    }
}

impl Evidence {
    pub fn basis(&self) -> Basis {
        let [work, message, recurrences] = self.rows;
        Basis([
            Signal::new(work, Sides { good: self.ok, bad: self.rejected || self.timed_out }),
            Signal::new(message, Sides { good: self.said.good.is_some(), bad: self.said.bad.is_some() }),
            Signal::new(recurrences, Sides { good: false, bad: self.recurrences > 0.0 }),
        ])
    }
}

pub struct Labeller {
    verdicts: Verdicts,
    is_count_stored: bool,
    words: HashMap<String, Work>,
    seen_work: HashMap<Vec<u8>, Work>,
    seen_messages: HashMap<Vec<u8>, Reading>,
}

impl Labeller {
    /// `is_count_stored` if `recurrences` is a table's own column. Only then is a 0 evidence, since `count(*)` gives 0
    /// for rows that are gone too.
    pub fn new(outcome: &Outcome, is_count_stored: bool) -> Self {
        let WorkWords { ok, rejected, timed_out, ignore } = &outcome.work;
        let lists = [(ok, Work::Ok), (rejected, Work::Rejected), (timed_out, Work::TimedOut), (ignore, Work::Ignored)];
        let listed =
            lists.into_iter().flat_map(|(words, work)| words.iter().map(move |it| (WorkWords::fold(it), work)));
        Self {
            verdicts: Verdicts::new(&outcome.good_phrases, &outcome.bad_phrases),
            is_count_stored,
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
        let is_count_evidence = has_value(recurrences) && (self.is_count_stored || count != Some(0.0));
        for (rows, has_value) in evidence.rows.iter_mut().zip([has_value(work), has_value(message), is_count_evidence])
        {
            *rows += u64::from(has_value);
        }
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

fn has_value(signal: ValueRef<'_>) -> bool {
    match signal {
        ValueRef::Null => false,
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => !bytes.trim_ascii().is_empty(),
        ValueRef::Integer(_) | ValueRef::Real(_) => true,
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
