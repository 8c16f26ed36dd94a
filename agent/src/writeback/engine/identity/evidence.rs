//! Weighing whether a row with one set of marks is the row that had another.

use lantern_jobs::kinds::writeback::value::Value;

use super::marks::rose;
use crate::writeback::engine::shape::{Other, Role, Shape};

/// Two rows share a smaller integer too easily by chance.
const TELLING_INTEGER: u64 = 1_000_000;
/// A larger number is taken for a time in seconds since 1970.
const EARLIEST_TIME: f64 = 1e9;
/// An integer that has leapt further, and is not known to be a count, is another row's number.
const LONGEST_STEP: u64 = 10_000;
/// All the columns of a small table together weigh no more than one of them.
const MOST_FROM_VARIED: usize = 2;

/// What the application has been doing to one column since the change.
#[derive(Debug, Clone, Copy, Default)]
struct Habit {
    /// The rows in which it changed while a telling column stayed.
    changes: usize,
    /// It went up in a row and yet stayed behind the newest row's, which a new row's serial number would not.
    counts: bool,
}

/// Weighs the rows of one table.
#[derive(Debug, Clone)]
pub struct Scales {
    others: Vec<Other>,
    /// The marks of the row that was the newest.
    newest: Vec<Value>,
    habits: Vec<Habit>,
    rows_seen: usize,
    /// A migration has dropped a column that told rows apart.
    pub has_lost_evidence: bool,
    /// No rebuild can have moved the rows along.
    pub same_schema: bool,
}

/// One row, then and now.
pub struct Pair<'a> {
    pub then: &'a [Value],
    pub now: &'a [Value],
    /// The columns that say nothing: those that the change wrote, and the key by which the row was found.
    pub passed_over: &'a [&'a String],
}

impl Scales {
    pub fn new(shape: &Shape) -> Self {
        Self {
            others: shape.others.clone(),
            newest: shape.last.as_ref().map(|last| last.marks.clone()).unwrap_or_default(),
            habits: vec![Habit::default(); shape.others.len()],
            rows_seen: 0,
            has_lost_evidence: false,
            same_schema: false,
        }
    }

    /// Learns from a row that is at a written row's key.
    pub fn observe(&mut self, pair: &Pair<'_>) {
        let columns: Vec<usize> = self.columns(pair).collect();
        let is_telling =
            |&at: &usize| pair.then[at] == pair.now[at] && weight_if_kept(self.others[at].role, &pair.then[at]) > 1;
        let is_anchored = columns.iter().any(is_telling);
        self.rows_seen += 1;
        for at in columns.into_iter().filter(|&at| pair.then[at] != pair.now[at]) {
            self.habits[at].changes += usize::from(is_anchored);
            self.habits[at].counts |= rose(&pair.then[at], &pair.now[at]) && !self.is_past_newest(at, &pair.now[at]);
        }
    }

    /// It is the same row if nothing has happened but what happens to any row: a count went up, or a blank was filled
    /// in. Otherwise the columns that stayed must outweigh those that did not. `is_shielded` says that a later row has
    /// stayed, and is a small sign too: SQLite reuses only the highest id.
    pub fn is_same_row(&self, pair: &Pair<'_>, is_shielded: bool) -> bool {
        let Pair { then, now, .. } = pair;
        let was_used = self.columns(pair).any(|at| self.is_counted_up(at, &then[at], &now[at]));
        let mut kept = Vec::new();
        let mut against = 0;
        let mut is_replaced = false;
        let mut is_filled = false;
        for at in self.columns(pair) {
            let role = self.others[at].role;
            let time_rose = is_time(&then[at]) && rose(&then[at], &now[at]);
            if then[at] == Value::Null {
                is_filled |= now[at] != Value::Null;
            } else if then[at] == now[at] {
                kept.push((role, weight_if_kept(role, &then[at])));
            } else if !(self.is_counted_up(at, &then[at], &now[at]) || time_rose && was_used || self.is_volatile(at)) {
                let is_telling = match then[at] {
                    _ if time_rose => self.others[at].is_serial && self.is_past_newest(at, &now[at]),
                    // It may be a count that only happens to rise from row to row.
                    Value::Integer(_) if rose(&then[at], &now[at]) => role == Role::Unique,
                    // Scores drift.
                    Value::Real(_) => role == Role::Unique,
                    _ => matches!(role, Role::Unique | Role::Distinct | Role::Varied),
                };
                is_replaced |= is_telling;
                against += if is_telling { 2 } else { 1 };
            }
        }
        let is_volatile_anywhere = self.columns(pair).any(|at| then[at] != now[at] && self.is_volatile(at));
        if against == 0 && !self.has_lost_evidence && !is_volatile_anywhere {
            return !is_filled || !kept.is_empty() || is_shielded;
        }
        let weight = |varied: bool| {
            kept.iter().filter(|(role, _)| (*role == Role::Varied) == varied).map(|it| it.1).sum::<usize>()
        };
        weight(false) + weight(true).min(MOST_FROM_VARIED) + usize::from(is_shielded && !is_replaced) > against
    }

    fn columns(&self, pair: &Pair<'_>) -> impl Iterator<Item = usize> {
        (0..self.others.len()).filter(|&at| !pair.passed_over.contains(&&self.others[at].name))
    }

    fn is_counted_up(&self, at: usize, then: &Value, now: &Value) -> bool {
        let (Value::Integer(from), Value::Integer(to)) = (then, now) else { return false };
        let Other { role, is_serial, .. } = self.others[at];
        if from >= to || role == Role::Unique || is_time(then) {
            return false;
        }
        role == Role::Counter
            || to.abs_diff(*from) <= LONGEST_STEP && (!is_serial || self.same_schema && self.habits[at].counts)
    }

    /// The application changes it in most rows, so a change says nothing of any one.
    fn is_volatile(&self, at: usize) -> bool {
        self.habits[at].changes > 1 && self.habits[at].changes * 2 > self.rows_seen
    }

    fn is_past_newest(&self, at: usize, mark: &Value) -> bool {
        self.newest.get(at).is_some_and(|newest| rose(newest, mark))
    }
}

fn is_time(mark: &Value) -> bool {
    match mark {
        Value::Integer(number) => *number as f64 >= EARLIEST_TIME,
        Value::Real(number) => *number >= EARLIEST_TIME,
        _ => matches!(mark, Value::Text(_)) && !super::marks::is_hash(mark),
    }
}

fn weight_if_kept(role: Role, mark: &Value) -> usize {
    let is_small = matches!(mark, Value::Integer(number) if number.unsigned_abs() < TELLING_INTEGER);
    let weight = match role {
        _ if *mark == Value::Null => 0,
        Role::Unique | Role::Distinct => 4,
        Role::Varied => 2,
        Role::Counter | Role::Common => 0,
    };
    if is_small { weight / 2 } else { weight }
}
