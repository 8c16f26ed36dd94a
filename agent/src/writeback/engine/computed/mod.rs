//! Indexes and stored columns hold values that SQLite computes. If lantern's SQLite computes other ones than the
//! application's, the store is corrupt to the application. So a write is refused unless they are sure to agree.

mod expression;

use anyhow::{Context, anyhow};
use lantern_jobs::sql::quote;
use sqlite3_parser::Bump;
use sqlite3_parser::ast::{ColumnConstraint, CreateTableBody, Expr, Stmt};

use super::guard::OWN_PREFIX;
use super::session::Session;
use super::shape::qualified;
use super::syntax::{self, column_name, operands, unquoted};
use super::table::{Index, Storage, Table};
use expression::{Doubt, Examiner};

/// The rows of one table that must not be written.
#[derive(Debug)]
pub struct Doubts {
    table: Table,
    /// Each cause is the whole refusal.
    doubts: Vec<Doubt>,
}

/// A table, with the expression of each generated column.
struct Definitions<'a> {
    table: &'a Table,
    generators: Vec<(String, &'a Expr<'a>)>,
}

/// `updated` is the columns that can change. `None` says that any part of a row may be written anew.
pub fn examine(table: &Table, updated: Option<&[String]>) -> anyhow::Result<Doubts> {
    let arena = Bump::new();
    let definitions = Definitions::read(&arena, table)?;
    let mut doubts = Vec::new();
    let mut note = |subject: String, examine: &dyn Fn(&mut Examiner<'_, '_>) -> anyhow::Result<()>| {
        let mut examiner = Examiner { definitions: &definitions, doubts: Vec::new() };
        let risk = "the application's SQLite may work that out differently, and would then find the store corrupt";
        examine(&mut examiner).map_err(|part| anyhow!("refused: {subject} depends on {part}; {risk}"))?;
        for Doubt { condition, cause } in examiner.doubts {
            doubts.push(Doubt { condition, cause: format!("refused: for {subject}, a row's {cause}; {risk}") });
        }
        anyhow::Ok(())
    };
    for index in &table.indexes {
        let (expressions, columns) = definitions.inputs(&arena, index)?;
        if updated.is_none_or(|updated| columns.iter().any(|column| updated.contains(column))) {
            let subject = format!("the index {} of {}", index.name, table.name);
            note(subject, &|examiner| expressions.iter().try_for_each(|it| examiner.examine(it).map(drop)))?;
        }
    }
    // SQLite computes every stored column again, whichever column is updated.
    for column in table.columns.iter().filter(|column| column.storage == Storage::Stored) {
        let generator = definitions.generator(&column.name).context("a generated column has no expression")?;
        let subject = format!("the stored column {}.{}", table.name, column.name);
        note(subject, &|examiner| examiner.generated(generator, column.affinity()).map(drop))?;
    }
    Ok(Doubts { table: table.clone(), doubts })
}

/// For each unique index, the plain columns on which a row's entry in it depends.
pub fn unique_inputs(table: &Table) -> anyhow::Result<Vec<Vec<String>>> {
    let arena = Bump::new();
    let definitions = Definitions::read(&arena, table)?;
    table.indexes.iter().filter(|index| index.unique).map(|index| Ok(definitions.inputs(&arena, index)?.1)).collect()
}

impl Doubts {
    /// From now on a statement fails if it writes such a row, or makes one.
    pub fn enforce(&self, session: &Session, number: usize) -> anyhow::Result<()> {
        if self.doubts.is_empty() {
            return Ok(());
        }
        let table = format!("main.{}", quote(&self.table.name));
        let events =
            [("BEFORE UPDATE", "old"), ("AFTER UPDATE", "new"), ("BEFORE DELETE", "old"), ("AFTER INSERT", "new")];
        for (at, (event, row)) in events.into_iter().enumerate() {
            let locator: Vec<String> = self.table.locator.iter().map(|column| quote(column)).collect();
            let this_row = format!("({}) = ({})", locator.join(", "), qualified(row, &self.table.locator).join(", "));
            let mut steps = String::new();
            for Doubt { condition, cause } in &self.doubts {
                let cause = cause.replace('\'', "''");
                steps += &format!("SELECT RAISE(ABORT, '{cause}') FROM {table} WHERE {this_row} AND ({condition});");
            }
            session.execute(&format!(
                "CREATE TEMP TRIGGER {OWN_PREFIX}doubt_{number}_{at} {event} ON {table} BEGIN {steps} END"
            ))?;
        }
        Ok(())
    }
}

impl<'a> Definitions<'a> {
    fn read(arena: &'a Bump, table: &'a Table) -> anyhow::Result<Self> {
        let mut generators = Vec::new();
        if table.plain_columns().count() < table.columns.len() {
            let statement = syntax::parse(arena, &table.sql).with_context(|| unreadable("table", &table.name))?;
            if let Stmt::CreateTable { body: CreateTableBody::ColumnsAndConstraints { columns, .. }, .. } = statement {
                for column in &columns {
                    for named in column.constraints {
                        if let ColumnConstraint::Generated { expr, .. } = &named.constraint {
                            generators.push((unquoted(column.col_name.0), expr));
                        }
                    }
                }
            }
        }
        Ok(Self { table, generators })
    }

    fn generator(&self, column: &str) -> Option<&'a Expr<'a>> {
        self.generators.iter().find(|(name, _)| name.eq_ignore_ascii_case(column)).map(|(_, expression)| *expression)
    }

    /// The expressions that an index computes, and the plain columns on which it depends.
    fn inputs(&self, arena: &'a Bump, index: &'a Index) -> anyhow::Result<(Vec<&'a Expr<'a>>, Vec<String>)> {
        if let Some(columns) = self.table.plain_parts(index) {
            return Ok((Vec::new(), columns));
        }
        let mut expressions: Vec<&Expr<'_>> = Vec::new();
        for column in index.parts.iter().flatten() {
            expressions.push(arena.alloc(Expr::Id(sqlite3_parser::ast::Id(arena.alloc_str(&quote(column))))));
        }
        if let Some(sql) = &index.sql
            && let Stmt::CreateIndex { columns, where_clause, .. } =
                syntax::parse(arena, sql).with_context(|| unreadable("index", &index.name))?
        {
            expressions.extend(columns.iter().map(|column| &column.expr));
            expressions.extend(where_clause.map(|condition| &*arena.alloc(condition)));
        }
        let mut columns = Vec::new();
        expressions.iter().for_each(|expression| self.add_columns(expression, &mut columns));
        Ok((expressions, columns))
    }

    fn add_columns(&self, expression: &Expr<'_>, found: &mut Vec<String>) {
        let Some(column) = column_name(expression).and_then(|name| self.table.find(&name)) else {
            return operands(expression).into_iter().for_each(|part| self.add_columns(part, found));
        };
        match self.generator(&column.name) {
            Some(generator) => self.add_columns(generator, found),
            None if found.contains(&column.name) => {}
            None => found.push(column.name.clone()),
        }
    }
}

fn unreadable(what: &str, name: &str) -> String {
    format!("refused: the definition of the {what} {name} cannot be read, so what it computes is not known")
}
