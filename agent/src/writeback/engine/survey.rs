//! Preparing all of a job's SQL under the guard, to learn what it can touch before any of it runs.

use anyhow::{Context, bail, ensure};
use lantern_jobs::sql;
use lantern_jobs::writeback::Input;

use super::Job;
use super::guard::Reach;
use super::session::Session;
use super::shape::{Shape, Table};
use super::signals::Signals;

/// A table that is written.
#[derive(Debug)]
pub struct Written {
    pub shape: Shape,
    /// With the columns that only allowed triggers update.
    pub updated: Vec<String>,
    pub may_conflict: bool,
}

#[derive(Debug)]
pub struct Survey {
    /// The outcome's table comes first.
    pub tables: Vec<Written>,
    pub signals: Option<Signals>,
    /// Nothing but the labels is written to the outcome's table, so its changes are known without watching it.
    pub labels_alone: bool,
    pub reach: Reach,
}

impl Survey {
    /// Loads the input too.
    pub fn take(session: &Session, job: &Job<'_>) -> anyhow::Result<Self> {
        let Some(input) = job.input else { return Self::of_loaded(session, job) };
        super::input::load(input, &session.connection).map_err(sql::explain).context("cannot load the input")?;
        if input.columns.is_empty() {
            return Self::of_empty_input(session, job);
        }
        let columns = input.columns.join(", ");
        let survey = Self::of_loaded(session, job).map_err(|error| match missing_column(&error) {
            Some(_) => anyhow::anyhow!("{error:#} (the input has: {columns})"),
            None => error,
        })?;
        // Without an `id` in the input, `id IN (SELECT id FROM input)` is valid SQL, and true of every row.
        // The authorizer is not told of the columns in a join by name.
        let texts = job.spec.sql.iter().chain(job.spec.outcome.iter().map(|outcome| &outcome.signals));
        let joins_by_name =
            texts.map(|text| text.to_lowercase()).any(|it| it.contains("using") || it.contains("natural"));
        ensure!(
            !survey.reach.reads_input || survey.reach.reads_input_column || joins_by_name,
            "the SQL reads the table input but none of its columns ({columns}); check the file's header"
        );
        Ok(survey)
    }

    /// An empty file names no columns, so it is given those that the SQL misses.
    fn of_empty_input(session: &Session, job: &Job<'_>) -> anyhow::Result<Self> {
        let mut columns = Vec::new();
        loop {
            let survey = Self::of_loaded(session, job);
            match survey.as_ref().err().and_then(missing_column) {
                Some(column) if !columns.contains(&column) => columns.push(column),
                _ => return survey,
            }
            super::input::load(&Input::with_columns(columns.clone()), &session.connection)?;
        }
    }

    fn of_loaded(session: &Session, job: &Job<'_>) -> anyhow::Result<Self> {
        let mut reach = Reach::default();
        let signals =
            job.spec.outcome.as_ref().map(|outcome| Signals::prepare(session, outcome, job.period, &mut reach));
        let signals = signals.transpose()?;
        let mut labels_alone =
            !reach.by_trigger && reach.updates.values().map(|columns| columns.len()).sum::<usize>() == 1;
        for (index, text) in job.spec.sql.iter().enumerate() {
            let more = reach_of(session, text, job).with_context(|| statement_name(index, text))?;
            labels_alone &= !reach.updates.keys().take(1).any(|table| more.updates.contains_key(table));
            reach.add(more);
        }
        let known_key = signals.as_ref().map(|signals| signals.key.as_slice());
        Ok(Self { tables: written(session, &reach, known_key)?, signals, labels_alone, reach })
    }
}

pub fn statement_name(index: usize, text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    format!("`sql` statement {} ({})", index + 1, lantern_base::text::excerpt(&words.join(" "), 60))
}

fn reach_of(session: &Session, text: &str, job: &Job<'_>) -> anyhow::Result<Reach> {
    let prepare = || sql::prepare(&session.connection, text, job.period);
    let (statement, reach) = session.guard.enforce(prepare)?;
    // The authorizer hears nothing of a VACUUM.
    let harmless = reach.selects && statement.readonly();
    ensure!(harmless || !reach.updates.is_empty(), "refused: a write-back may only update columns; write an UPDATE");
    Ok(reach)
}

/// The tables whose writable columns are within `reach`. `first_key` is a key of the first of them.
pub fn written(session: &Session, reach: &Reach, first_key: Option<&[String]>) -> anyhow::Result<Vec<Written>> {
    let mut tables = Vec::new();
    for (name, updates) in reach.updates.iter().filter(|(_, updates)| updates.values().any(|writable| *writable)) {
        let table = Table::read(&session.connection, name)?;
        let updated: Vec<String> = updates.keys().cloned().collect();
        if let Some(key) = updated.iter().find(|column| table.locator.contains(column) || *column == "ROWID") {
            bail!("refused: it would update {name}.{key}, by which an undo finds the row; a key cannot be written");
        }
        let columns = updates.iter().filter(|(_, writable)| **writable).map(|(column, _)| column.clone()).collect();
        let unwritten = table.columns.iter().filter(|column| !updated.contains(column)).cloned().collect();
        let shape = table.shape(columns, unwritten, first_key.filter(|_| tables.is_empty()));
        tables.push(Written { shape, may_conflict: updated.iter().any(|column| table.may_conflict(column)), updated });
    }
    Ok(tables)
}

fn missing_column(error: &anyhow::Error) -> Option<String> {
    let cause = error.root_cause().to_string();
    let name = match cause.strip_prefix("no such column: ") {
        Some(name) => name.rsplit('.').next()?,
        None => cause.strip_prefix("cannot join using column ")?.split(" - ").next()?,
    };
    Some(name.to_owned())
}
