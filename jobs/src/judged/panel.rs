//! Who judges a job's rows: the keys `judge` and `adjudicator`, and the budgets of the judges that they name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use lantern_base::config::Invalid;
use lantern_base::stop::Stop;

use super::Rating;
use crate::kind::{Bench, Labeller};
use crate::sql::Row;

/// As an `adjudicator`, and in `decided_by`, it is the person.
pub const OPERATOR: &str = "operator";

/// Has the judge of this name label the rows.
pub type Ask<'a> = &'a mut dyn FnMut(&str, &[Row]) -> anyhow::Result<Rating>;

#[derive(Debug, Clone, Copy)]
pub struct Panel<'a> {
    pub raters: &'a [String],
    pub adjudicator: Option<&'a str>,
}

impl<'a> Panel<'a> {
    /// `table` leads to the keys, as in `samples.NAME.`, or is empty.
    pub fn validate(&self, table: &str) -> Result<(), Invalid> {
        let refuse = |key: &str, cause: &str| Err(Invalid::new(format!("{table}{key}"), cause));
        for (index, rater) in self.raters.iter().enumerate() {
            if rater == OPERATOR {
                let cause =
                    "\"operator\" means you, and you can only be the `adjudicator`; rename a judge of that name";
                return refuse("judge", cause);
            }
            if self.raters[..index].contains(rater) {
                return refuse("judge", &format!("{rater:?} is listed twice, and would only agree with itself"));
            }
        }
        match self.adjudicator {
            Some(_) if self.raters.len() < 2 => {
                refuse("adjudicator", "an adjudicator settles disputes, so `judge` must list two raters or more")
            }
            Some(name) if self.raters.iter().any(|rater| rater == name) => {
                refuse("adjudicator", &format!("{name:?} is a rater, and cannot settle its own disputes"))
            }
            _ => Ok(()),
        }
    }

    /// Those that must be in `lantern.toml`.
    pub fn judges(self) -> impl Iterator<Item = &'a str> {
        self.raters.iter().map(String::as_str).chain(self.adjudicator.filter(|name| *name != OPERATOR))
    }
}

/// A run's judges. Each has one budget, for all that it is asked.
pub struct Budgets<'a> {
    bench: &'a dyn Bench,
    stop: &'a Stop,
    open: BTreeMap<String, Box<dyn Labeller + 'a>>,
}

impl<'a> Budgets<'a> {
    pub fn new(bench: &'a dyn Bench, stop: &'a Stop) -> Self {
        Self { bench, stop, open: BTreeMap::new() }
    }

    /// `allowed` stands in place of the judge's own `labels`.
    pub fn ask(&mut self, judge: &str, rows: &[Row], allowed: Option<&[&str]>) -> anyhow::Result<Rating> {
        let labeller = match self.open.entry(judge.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(unopened) => unopened.insert(self.bench.judge(judge)?),
        };
        labeller.label(rows, allowed, self.stop)
    }
}
