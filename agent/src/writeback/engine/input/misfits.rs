//! Refusing cells of the input that are text where a number belongs.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use lantern_jobs::kinds::writeback::Input;
use lantern_jobs::kinds::writeback::value::Value;
use sqlite3_parser::Bump;
use sqlite3_parser::ast::{Expr, OneSelect, Operator, ResultColumn, Stmt};

use super::numbers::{Cell, Reading, cells};
use crate::writeback::engine::Job;
use crate::writeback::engine::guard::Reach;
use crate::writeback::engine::record::Entry;
use crate::writeback::engine::session::Session;
use crate::writeback::engine::shape::Shape;
use crate::writeback::engine::syntax::{self, column_name, operands, unquoted};
use crate::writeback::engine::table::{Affinity, Table};

fn refusal(job: &Job<'_>, input: &Input, row: usize, column: usize, fault: &str) -> anyhow::Error {
    let file = job.spec.input.as_deref().unwrap_or("the input".as_ref()).display();
    let cell = input.rows[row][column].shown();
    anyhow!("refused: {file}, line {}: `{}` is {cell}, {fault}", input.line_of(row), input.columns[column])
}

/// Fails for a column of numbers that the SQL reads, if SQLite would silently take some of its cells for other numbers.
pub fn check_columns(job: &Job<'_>, input: &Input, reach: &Reach, copied_to_text: &[String]) -> anyhow::Result<()> {
    for (column, name) in input.columns.iter().enumerate() {
        let stays_text = copied_to_text.iter().any(|copied| copied.eq_ignore_ascii_case(name));
        if stays_text || !reach.input_columns.contains(name) || cells(input, column).any(|cell| cell == Cell::Text) {
            continue;
        }
        let is_text = Reading::of(input, column) == Reading::Text;
        for (row, cell) in cells(input, column).enumerate() {
            let fault = match cell {
                Cell::SpreadsheetError => {
                    "which is a spreadsheet's error and not a number; correct it, or leave it blank"
                }
                Cell::Comma { .. } if is_text => {
                    "and it is not clear what its comma means; write the column's numbers like 1234.5"
                }
                _ => continue,
            };
            // SQL that names the value is dealing with it.
            let literal = format!("'{}'", input.rows[row][column].shown().as_str().unwrap_or_default());
            ensure!(job.statements().any(|text| text.contains(&literal)), refusal(job, input, row, column, fault));
        }
    }
    Ok(())
}

/// Watches the values that a run wrote.
pub struct Misfits<'a> {
    job: &'a Job<'a>,
    /// The first row and column that has each text. Made when first needed.
    places: Option<HashMap<&'a [u8], (usize, usize)>>,
}

impl<'a> Misfits<'a> {
    pub fn of(job: &'a Job<'a>) -> Self {
        Self { job, places: None }
    }

    /// Fails if text from the input has landed in a column that is declared for numbers, and did not hold text.
    pub fn refuse(&mut self, table: &Table, shape: &Shape, entry: &Entry) -> anyhow::Result<()> {
        let Some(input) = self.job.input else { return Ok(()) };
        for at in entry.changed() {
            if let Value::Text(text) = &entry.new[at]
                && !matches!(entry.old[at], Value::Text(_))
                && let Some(target) = table.find(&shape.columns[at])
                && target.is_for_numbers()
                && let Some(&(row, column)) = self.places.get_or_insert_with(|| places(input)).get(text.as_slice())
            {
                let fault = format!(
                    "which is not a number, and {}.{} is {}; correct it, or leave it blank",
                    table.name, target.name, target.declared
                );
                return Err(refusal(self.job, input, row, column, &fault));
            }
        }
        Ok(())
    }
}

fn places(input: &Input) -> HashMap<&[u8], (usize, usize)> {
    let mut places = HashMap::new();
    for (row, cells) in input.rows.iter().enumerate() {
        for (column, cell) in cells.iter().enumerate() {
            if let Value::Text(text) = cell {
                places.entry(text.as_slice()).or_insert((row, column));
            }
        }
    }
    places
}

/// The names of the columns whose values the job puts into `TEXT` columns. There, `3,4` is to stay as it is written.
pub fn copied_to_text(session: &Session, job: &Job<'_>) -> Vec<String> {
    let mut names = Vec::new();
    for text in &job.spec.sql {
        let arena = Bump::new();
        // SQLite reports what is wrong with a statement, when it is prepared.
        let Ok(Stmt::Update { tbl_name, sets, .. }) = syntax::parse(&arena, text) else { continue };
        let Ok(table) = Table::read(&session.connection, &unquoted(tbl_name.name.0)) else { continue };
        for set in sets {
            let mut targets = set.col_names.iter().filter_map(|name| table.find(&unquoted(name.0)));
            if targets.all(|column| column.affinity() == Affinity::Text) {
                add_sources(&set.expr, &mut names);
            }
        }
    }
    names
}

/// The columns whose values can become all or part of the expression's value.
fn add_sources(expression: &Expr<'_>, names: &mut Vec<String>) {
    let parts = match expression {
        Expr::Case { when_then_pairs, else_expr, .. } => {
            when_then_pairs.iter().map(|(_, then)| then).chain(*else_expr).collect()
        }
        Expr::Subquery(select) => match &select.body.select {
            OneSelect::Select { columns, .. } => columns
                .iter()
                .filter_map(|column| if let ResultColumn::Expr(it, _) = column { Some(it) } else { None })
                .collect(),
            OneSelect::Values(_) => Vec::new(),
        },
        Expr::FunctionCall { name, .. }
            if ["coalesce", "ifnull", "nullif", "iif", "trim"].contains(&name.0.to_lowercase().as_str()) =>
        {
            operands(expression)
        }
        Expr::Binary(_, Operator::Concat, _) | Expr::Parenthesized(_) => operands(expression),
        _ => return names.extend(column_name(expression)),
    };
    parts.into_iter().for_each(|part| add_sources(part, names));
}
