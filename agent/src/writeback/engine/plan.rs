//! Labelling every key before the write lock is taken, and writing the labels that differ once it is held.

use anyhow::Context;
use lantern_jobs::kinds::writeback::Outcome;
use lantern_jobs::kinds::writeback::label::{Evidence, Label, Labeller, Tally};
use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::{self, explain};
use rusqlite::types::ValueRef;

use super::Job;
use super::bases::{self, Bases, Draft, Key};
use super::identity::marks;
use super::reasons::Reasons;
use super::record::{Entry, Writer};
use super::session::Session;
use super::shape::Shape;
use super::signals::Signals;
use super::spool::Spool;

const CANNOT_KEEP: &str = "cannot keep the labels in the agent's home";

pub struct Plan {
    /// For each row to be written: its label, its label so far and its key.
    spool: Spool,
    pub rows: u64,
    pub tally: Tally,
    /// What the labels rest on, if that has changed.
    bases: Option<Draft>,
    update: String,
    shape: Shape,
}

/// The rows of one key.
#[derive(Default)]
struct Group {
    /// The first columns of [`Signals::select`]: the key in the table, the label so far, and the job's key twice.
    head: Vec<Value>,
    evidence: Evidence,
}

struct Planner<'a> {
    plan: Plan,
    signals: &'a Signals,
    bases: Bases,
    /// The keys of the signals that had a label which rests on evidence.
    labelled: u64,
    /// Those of them whose label stays without its evidence.
    kept: u64,
    labeller: Labeller,
    reasons: Reasons,
    why: String,
}

impl Plan {
    pub fn make(
        session: &Session,
        job: &Job<'_>,
        outcome: &Outcome,
        signals: &Signals,
        shape: &Shape,
    ) -> anyhow::Result<Self> {
        signals.check_key_is_unique(session, shape)?;
        // Signals nearly always come in the table's own order, and then sorting them is wasted.
        let mut sorted = shape.locator.len() > 1;
        loop {
            let plan = Self {
                spool: Spool::new(job.scratch).context(CANNOT_KEEP)?,
                rows: 0,
                tally: Tally { unused_columns: signals.unused.clone(), ..Tally::default() },
                bases: None,
                update: signals.update(shape),
                shape: shape.clone(),
            };
            let reasons = Reasons::create(job.out).context(CANNOT_KEEP)?;
            let bases = Bases::load(bases::path(job.bases, &job.target.store.name, outcome))?;
            let labeller = Labeller::new(outcome, signals.is_count_stored);
            let mut planner =
                Planner { plan, signals, bases, labelled: 0, kept: 0, labeller, reasons, why: String::new() };
            let read = || {
                let mut statement = sql::prepare(&session.connection, &signals.select(shape, sorted), job.period)?;
                planner.read(&mut statement, shape, sorted)
            };
            if session.guard.enforce(read).context("`signals`")?.0 {
                planner.keep_the_rest(session)?;
                planner.reasons.finish().context(CANNOT_KEEP)?;
                planner.plan.bases = planner.bases.draft(job.scratch).context(CANNOT_KEEP)?;
                return Ok(planner.plan);
            }
            sorted = true;
        }
    }

    /// For when the labels are in the store. The run has succeeded by then, so a failure here must not fail it: the
    /// next run finds labels whose basis it does not know, and errs towards keeping them.
    pub fn conclude(self) -> Tally {
        if let Some(draft) = self.bases {
            let _ = draft.keep();
        }
        self.tally
    }

    /// Writes the labels, and adds them to `record` if nothing else is watching the table.
    pub fn write(&mut self, session: &Session, mut record: Option<&mut Writer>) -> anyhow::Result<()> {
        let Self { spool, tally, update, shape, .. } = self;
        let mut replay = spool.replay().context(CANNOT_KEEP)?;
        let write = || {
            let mut update = session.connection.prepare(update).map_err(explain)?;
            let others = [shape.other_columns("t"), vec!["NULL".into()]].concat();
            let mut others = session.connection.prepare(&shape.select(&others)).map_err(explain)?;
            let nulls = |count| vec![Value::Null; count];
            let mut entry = Entry { key: nulls(shape.key_length()), old: nulls(1), new: nulls(1), ..Entry::default() };
            while !replay.is_over()? {
                for (at, value) in entry.new.iter_mut().chain(&mut entry.old).chain(&mut entry.key).enumerate() {
                    replay.read_into(value)?;
                    update.raw_bind_parameter(at + 1, &*value)?;
                }
                if update.raw_execute().map_err(explain)? == 0 {
                    tally.deferred += 1;
                } else if let Some(record) = &mut record {
                    let locator = rusqlite::params_from_iter(&entry.key[..shape.locator.len()]);
                    entry.marks = others
                        .query_row(locator, |row| Ok(marks::of_row(row, 0..shape.others.len())))
                        .map_err(explain)?;
                    record.add(&entry)?;
                }
            }
            Ok(())
        };
        session.guard.enforce(write).map(drop).context("[outcome]")
    }
}

impl Planner<'_> {
    /// Gives up, with `false`, if rows that are not `sorted` turn out not to be in order.
    fn read(&mut self, statement: &mut rusqlite::Statement<'_>, shape: &Shape, sorted: bool) -> anyhow::Result<bool> {
        let width = statement.column_count() - 3;
        let given = shape.key_length() + 1..width - self.signals.key.len();
        let mut rows = statement.raw_query();
        let mut group = Group::default();
        while let Some(row) = rows.next().map_err(explain)? {
            let locator = row.get_ref_unwrap(0);
            if locator == ValueRef::Null && given.clone().any(|at| row.get_ref_unwrap(at) == ValueRef::Null) {
                self.plan.tally.null_keys += 1;
                continue;
            }
            let in_order = match (group.head.first(), locator) {
                (Some(Value::Integer(last)), ValueRef::Integer(this)) => *last <= this,
                (None, ValueRef::Integer(_)) => true,
                _ => false,
            };
            if !sorted && !in_order {
                return Ok(false);
            }
            let cell = |at| if at == 0 { locator } else { row.get_ref_unwrap(at) };
            let mut identity = if locator == ValueRef::Null { 0..width } else { 0..shape.locator.len() };
            if !identity.all(|at| group.head.get(at).is_some_and(|value| value.as_sql() == cell(at))) {
                self.settle(&mut group).context(CANNOT_KEEP)?;
                group.head.extend((0..width).map(|at| Value::from(cell(at))));
            }
            let signals = [0, 1, 2].map(|at| row.get_ref_unwrap(width + at));
            self.labeller.add(signals, &mut group.evidence, &mut self.plan.tally);
        }
        self.settle(&mut group).context(CANNOT_KEEP)?;
        Ok(true)
    }

    /// Counts the labelled rows that the signals do not mention, and keeps their bases.
    fn keep_the_rest(&mut self, session: &Session) -> anyhow::Result<()> {
        let query = self.signals.select_labelled(&self.plan.shape);
        let mut statement = session.connection.prepare(&query).map_err(explain)?;
        let mut rows = statement.raw_query();
        let has_unclaimed = self.bases.has_unclaimed();
        let mut labelled: u64 = 0;
        while let Some(row) = rows.next().map_err(explain)? {
            labelled += 1;
            if has_unclaimed {
                self.bases.carry_over(Key::of((0..self.signals.key.len()).map(|at| row.get_ref_unwrap(at))));
            }
        }
        self.plan.tally.kept = Some(self.kept + labelled.saturating_sub(self.labelled));
        Ok(())
    }

    /// Labels the group's key, and empties the group.
    fn settle(&mut self, group: &mut Group) -> std::io::Result<()> {
        let plan = &mut self.plan;
        let Some((key, [old, keys @ ..])) = group.head.split_at_checked(plan.shape.key_length()) else {
            return Ok(());
        };
        let (given, stored) = keys.split_at(self.signals.key.len());
        let matched = key[0] != Value::Null;
        let now = group.evidence.basis();
        let earned = Label::earned(old.as_sql());
        let mut label = now.label();
        if matched {
            self.bases.revise(Key::of(stored.iter().map(Value::as_sql)), |remembered| {
                let ruling = now.rule(earned, remembered, self.signals.is_returned);
                label = ruling.label;
                ruling.basis
            });
        }
        let rests_on_the_past = label != now.label();
        self.labelled += u64::from(earned.is_some());
        plan.tally.labels.count(label);
        self.kept += u64::from(rests_on_the_past && earned == Some(label));
        let new = ValueRef::from(label.as_str());
        let changed = matched && old.as_sql() != new;
        plan.tally.unmatched_keys += u64::from(!matched);
        if changed {
            plan.rows += 1;
            let mut values = [new, old.as_sql()].into_iter().chain(key.iter().map(Value::as_sql));
            values.try_for_each(|value| plan.spool.push(value))?;
        }
        if self.reasons.has_room(changed) {
            self.labeller.explain(&group.evidence, &mut self.why);
            self.why.push_str(if matched { "" } else { "; the table has no such row" });
            self.why.push_str(if rests_on_the_past { "; kept from earlier evidence, which is gone" } else { "" });
            self.reasons.add(given, label.as_str(), changed, &self.why)?;
        } else {
            plan.tally.unexplained += 1;
        }
        group.head.clear();
        group.evidence = Evidence::default();
        Ok(())
    }
}
