//! Finding the rows of an undo record in the store as it is now.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use lantern_jobs::kinds::writeback::value::Value;
use lantern_jobs::sql::explain;
use rusqlite::OptionalExtension;

use super::migrations::{names_now, still_there};
use crate::writeback::engine::identity::census::{self, Member, Twins, has_witness};
use crate::writeback::engine::identity::evidence::{Pair, Scales};
use crate::writeback::engine::identity::marks;
use crate::writeback::engine::record::{Entry, Reader};
use crate::writeback::engine::session::Session;
use crate::writeback::engine::shape::{Other, Role, Shape, qualified};

/// From how many of a record's rows the application's habits are learnt.
const ROWS_OBSERVED: usize = 1000;

/// What has become of a row that a change wrote.
#[derive(Debug, PartialEq)]
pub enum Fate {
    HoldsNew,
    HoldsOld,
    /// Its values now, in all the table's written columns.
    HoldsOther(Vec<Value>),
    Gone,
    /// There are rows that it could be, and nothing shows which.
    InDoubt,
}

/// A row as it is now.
struct Row {
    key: Vec<Value>,
    values: Vec<Value>,
    marks: Vec<Value>,
}

/// The rows of one likeness, when the change was made and now.
#[derive(Default)]
struct Group {
    then: Twins,
    now: Twins,
    /// Those of them whose rowids are not newer than the change.
    now_among_old_rowids: Twins,
    /// Sorted by `exact`.
    members: Vec<Member>,
}

/// Finds the rows of one table.
struct Finder {
    /// With its marked columns as the table has them now.
    shape: Shape,
    /// Whether the table still has each of the recorded other columns.
    kept: Vec<bool>,
    select: String,
    scales: Scales,
    /// Its locator is a rowid that no column declares.
    can_move: bool,
    /// The row that had the highest id is still there.
    last_stayed: bool,
    /// By likeness. Counted only once a row is not plainly where it was.
    groups: Option<HashMap<u64, Group>>,
}

pub struct Locator<'a> {
    session: &'a Session,
    record: PathBuf,
    /// No `VACUUM` or migration has come since, for each moves the schema's version.
    same_schema: bool,
    finders: Vec<Finder>,
}

impl<'a> Locator<'a> {
    /// Fails, naming it, if a table or a column that the undo needs has gone.
    pub fn new(session: &'a Session, record: &Path) -> anyhow::Result<Self> {
        let mut reader = Reader::open(record)?;
        let same_schema = reader.header.schema_version == Some(session.version("schema_version")?);
        let finders = reader.header.tables.iter().map(|shape| Finder::new(session, shape, same_schema));
        let mut finders = finders.collect::<anyhow::Result<Vec<_>>>()?;
        for _ in 0..ROWS_OBSERVED {
            let Some(entry) = reader.entry()? else { break };
            finders[entry.table].observe(session, &entry)?;
        }
        for finder in &mut finders {
            finder.look_for_last(session)?;
        }
        Ok(Self { session, record: record.to_owned(), same_schema, finders })
    }

    /// The tables, as [`Self::find`] leaves the entries that it finds.
    pub fn shapes(&self) -> Vec<Shape> {
        self.finders.iter().map(|finder| finder.shape.clone()).collect()
    }

    /// Gives the entry the key, the marks and the unchanged values that its row has now.
    pub fn find(&mut self, entry: &mut Entry) -> anyhow::Result<Fate> {
        let finder = &self.finders[entry.table];
        entry.marks = surviving(&entry.marks, &finder.kept);
        let in_place = finder.read(self.session, &entry.key[..finder.shape.locator.len()])?;
        let in_place = in_place.filter(|row| self.is_same(entry, row, true));
        let is_plain =
            |row: &Row| has_witness(&finder.shape, &entry.key) || self.is_steady(finder) && row.marks == entry.marks;
        let found = if !finder.can_move || in_place.as_ref().is_some_and(is_plain) {
            in_place.ok_or(Fate::Gone)
        } else {
            self.count_groups(entry.table)?;
            self.search(entry, in_place)?
        };
        let row = match found {
            Ok(row) => row,
            Err(fate) => return Ok(fate),
        };
        entry.key = row.key;
        entry.marks = row.marks;
        for at in 0..row.values.len() {
            if entry.old[at] == entry.new[at] {
                entry.old[at] = row.values[at].clone();
                entry.new[at] = row.values[at].clone();
            }
        }
        Ok(if entry.changed().all(|at| row.values[at] == entry.new[at]) {
            Fate::HoldsNew
        } else if entry.changed().all(|at| row.values[at] == entry.old[at]) {
            Fate::HoldsOld
        } else {
            Fate::HoldsOther(row.values)
        })
    }

    /// Whether the table's rows have kept their rowids.
    fn is_steady(&self, finder: &Finder) -> bool {
        self.same_schema && finder.last_stayed
    }

    /// `in_place` says that the row was found by the entry's own locator.
    fn is_same(&self, entry: &Entry, row: &Row, in_place: bool) -> bool {
        let Finder { shape, can_move, last_stayed, scales, .. } = &self.finders[entry.table];
        let (locator, witness) = entry.key.split_at(shape.locator.len());
        // A witness that was blank may have been filled in, and then the marks decide.
        let has_only_witness = entry.marks.is_empty();
        if *witness != row.key[locator.len()..] && (has_witness(shape, &entry.key) || has_only_witness) {
            return false;
        }
        // An application makes up any other kind of key for one row. It counts integers out, and may do so again.
        let declared_key = if *can_move { has_witness(shape, &entry.key).then_some(witness) } else { Some(locator) };
        if declared_key.is_some_and(|key| !key.iter().all(is_counted_out)) {
            return true;
        }
        if shape.fresh_ids && (self.same_schema || *last_stayed) {
            return true;
        }
        let is_below_last = matches!((locator, &shape.last), ([Value::Integer(id)], Some(last)) if *id < last.id);
        let pair = Pair { then: &entry.marks, now: &row.marks, passed_over: &passed_over(shape, entry) };
        scales.is_same_row(&pair, in_place && *last_stayed && is_below_last)
    }

    /// For a row whose rowid may have changed. `in_place` is what that rowid leads to, if it could be the same row.
    fn search(&self, entry: &Entry, in_place: Option<Row>) -> anyhow::Result<Result<Row, Fate>> {
        let finder = &self.finders[entry.table];
        let groups = finder.groups.as_ref().context("the rows have not been counted")?;
        let wanted = Member::of(&finder.shape, &entry.key, &entry.marks).context("the undo record is damaged")?;
        let group = &groups[&wanted.likeness];
        let was_alone = group.then.count == 1;
        let first_exact = group.members.partition_point(|member| member.exact < wanted.exact);
        let exact: Vec<&Member> =
            group.members[first_exact..].iter().take(2).filter(|it| it.exact == wanted.exact).collect();

        let unmoved = group.now_among_old_rowids.rowids == group.then.rowids;
        // Twins that were renumbered can come to hold the same rowids between them, so more has to have stayed.
        let could_not_swap = was_alone || self.same_schema || finder.last_stayed || finder.shape.last.is_none();
        let moved_to = match (group.members.as_slice(), exact.as_slice()) {
            (_, [only]) if group.now.content == group.then.content => Some(only.rowid),
            _ if unmoved && could_not_swap && group.now.count == group.then.count => Some(wanted.rowid),
            ([only], _) if was_alone => Some(only.rowid),
            _ => None,
        };
        if let Some(rowid) = moved_to {
            let row = finder.read(self.session, &[Value::Integer(rowid)])?;
            return Ok(row.filter(|row| self.is_same(entry, row, rowid == wanted.rowid)).ok_or(Fate::Gone));
        }
        let is_no_other_entry = |row: &Row| {
            let found = Member::of(&finder.shape, &row.key, &row.marks);
            found.is_some_and(|found| found.likeness == wanted.likeness || !groups.contains_key(&found.likeness))
        };
        let keeps_its_rowid = self.is_steady(finder) || self.same_schema && (was_alone || unmoved);
        Ok(match in_place {
            Some(row) if keeps_its_rowid && is_no_other_entry(&row) => Ok(row),
            _ if group.members.is_empty() || keeps_its_rowid => Err(Fate::Gone),
            _ => Err(Fate::InDoubt),
        })
    }

    fn count_groups(&mut self, table: usize) -> anyhow::Result<()> {
        let finder = &mut self.finders[table];
        if finder.groups.is_some() {
            return Ok(());
        }
        let mut record = Reader::open(&self.record)?;
        let mut groups = HashMap::<u64, Group>::new();
        // The likeness that each group has in the record, where the table has lost a column since.
        let mut renamed = HashMap::new();
        while let Some(entry) = record.entry()? {
            if entry.table == table
                && let Some(recorded) = Member::of(&record.header.tables[table], &entry.key, &entry.marks)
                && let Some(member) = Member::of(&finder.shape, &entry.key, &surviving(&entry.marks, &finder.kept))
            {
                groups.entry(member.likeness).or_default().then.add(&member);
                renamed.extend((recorded.likeness != member.likeness).then_some((recorded.likeness, member.likeness)));
            }
        }
        // Twins that were not written are known only from the lines at the record's end.
        for line in record.twins.iter().filter(|line| line.table == table) {
            groups.entry(*renamed.get(&line.likeness).unwrap_or(&line.likeness)).or_default().then = line.twins;
        }
        census::scan(&self.session.connection, &finder.shape, |member| {
            if let Some(group) = groups.get_mut(&member.likeness) {
                group.members.push(member);
            }
        })?;
        let highest = finder.shape.last.as_ref().map_or(i64::MAX, |last| last.id);
        for group in groups.values_mut() {
            group.members.sort_unstable_by_key(|member| member.exact);
            group.now = Twins::of(&group.members);
            group.now_among_old_rowids = Twins::of(group.members.iter().filter(|member| member.rowid <= highest));
        }
        finder.groups = Some(groups);
        Ok(())
    }
}

impl Finder {
    fn new(session: &Session, recorded: &Shape, same_schema: bool) -> anyhow::Result<Self> {
        let table = still_there(session, recorded)
            .context("the store's schema has changed since the write-back, so nothing was restored")?;
        let names = names_now(recorded, &table);
        let kept: Vec<bool> = names.iter().map(Option::is_some).collect();
        let mut shape = recorded.clone();
        let renamed =
            recorded.others.iter().zip(names).filter_map(|(other, name)| Some(Other { name: name?, ..other.clone() }));
        shape.others = renamed.collect();
        if let Some(last) = &mut shape.last {
            last.marks = surviving(&last.marks, &kept);
        }
        let mut scales = Scales::new(&shape);
        scales.same_schema = same_schema;
        scales.has_lost_evidence = recorded
            .others
            .iter()
            .zip(&kept)
            .any(|(other, kept)| !kept && !matches!(other.role, Role::Counter | Role::Common));
        let select = shape.select(&[shape.key("t"), qualified("t", &shape.columns), shape.other_columns("t")].concat());
        let can_move = table.find(&shape.locator[0]).is_none();
        Ok(Self { shape, kept, select, scales, can_move, last_stayed: false, groups: None })
    }

    fn observe(&mut self, session: &Session, entry: &Entry) -> anyhow::Result<()> {
        if let Some(row) = self.read(session, &entry.key[..self.shape.locator.len()])? {
            let then = surviving(&entry.marks, &self.kept);
            self.scales.observe(&Pair { then: &then, now: &row.marks, passed_over: &passed_over(&self.shape, entry) });
        }
        Ok(())
    }

    fn look_for_last(&mut self, session: &Session) -> anyhow::Result<()> {
        if let Some(last) = &self.shape.last
            && let Some(row) = self.read(session, &[Value::Integer(last.id)])?
        {
            // Its marks were taken before the write.
            let written: Vec<&String> = self.shape.columns.iter().collect();
            self.last_stayed =
                self.scales.is_same_row(&Pair { then: &last.marks, now: &row.marks, passed_over: &written }, false);
        }
        Ok(())
    }

    fn read(&self, session: &Session, locator: &[Value]) -> anyhow::Result<Option<Row>> {
        let values_start = self.shape.key_length();
        let marks_start = values_start + self.shape.columns.len();
        let mut select = session.connection.prepare_cached(&self.select).map_err(explain)?;
        let row = select.query_row(rusqlite::params_from_iter(locator), |row| {
            Ok(Row {
                key: Value::of_row(row, 0..values_start),
                values: Value::of_row(row, values_start..marks_start),
                marks: marks::of_row(row, marks_start..marks_start + self.shape.others.len()),
            })
        });
        row.optional().map_err(explain)
    }
}

fn surviving(marks: &[Value], kept: &[bool]) -> Vec<Value> {
    marks.iter().zip(kept).filter(|(_, kept)| **kept).map(|(mark, _)| mark.clone()).collect()
}

/// The columns that the change wrote in this row, and its key.
fn passed_over<'a>(shape: &'a Shape, entry: &Entry) -> Vec<&'a String> {
    let is_written = |at: &usize| entry.old[*at] != entry.new[*at] || shape.shared.contains(&shape.columns[*at]);
    (0..shape.columns.len()).filter(is_written).map(|at| &shape.columns[at]).chain(&shape.witness).collect()
}

fn is_counted_out(value: &Value) -> bool {
    matches!(value, Value::Integer(_)) || matches!(value, Value::Text(text) if text.iter().all(u8::is_ascii_digit))
}
