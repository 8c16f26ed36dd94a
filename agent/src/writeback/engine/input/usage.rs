//! What a job's SQL does with each column of its input, which decides whether `0,25` is a number and `n/a` a fault.

use std::collections::HashSet;

use sqlite3_parser::Bump;
use sqlite3_parser::ast::{Expr, Literal, OneSelect, Operator, ResultColumn, Select, Stmt, UnaryOperator};

use crate::writeback::engine::Job;
use crate::writeback::engine::session::Session;
use crate::writeback::engine::syntax::{self, column_name, operands, unquoted};
use crate::writeback::engine::table::{Affinity, Column, Table};

/// Their value is one of their arguments, as good as unchanged.
const PASSING: [&str; 9] = ["coalesce", "ifnull", "nullif", "iif", "min", "max", "trim", "lower", "upper"];
const ON_NUMBERS: [&str; 15] = [
    "abs", "round", "sign", "sum", "total", "avg", "ln", "log", "log10", "exp", "pow", "power", "sqrt", "floor", "ceil",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Number,
    Text,
    /// As for a column that has no type.
    Either,
}

/// By the column's name, in lower case.
#[derive(Debug, Default)]
pub struct Usage(HashSet<(String, Use)>);

/// Reads one statement.
struct Reader<'a> {
    usage: &'a mut Usage,
    /// The table that it updates, and the name by which it calls that.
    target: Option<(Table, String)>,
}

impl Usage {
    pub fn of(session: &Session, job: &Job<'_>) -> Self {
        let mut usage = Self::default();
        for text in job.statements() {
            let arena = Bump::new();
            // SQLite reports what is wrong with a statement, when it is prepared.
            match syntax::parse(&arena, text) {
                Ok(Stmt::Update { tbl_name, sets, where_clause, .. }) => {
                    let Ok(table) = Table::read(&session.connection, &unquoted(tbl_name.name.0)) else { continue };
                    let called = unquoted(tbl_name.alias.as_ref().unwrap_or(&tbl_name.name).0);
                    let mut reader = Reader { usage: &mut usage, target: Some((table.clone(), called)) };
                    for set in sets {
                        let values = if set.col_names.len() > 1 { operands(&set.expr) } else { vec![&set.expr] };
                        for (name, value) in set.col_names.iter().zip(values) {
                            reader.expression(value, table.find(&unquoted(name.0)).map_or(Use::Either, use_of));
                        }
                    }
                    where_clause.iter().for_each(|condition| reader.expression(condition, Use::Either));
                }
                Ok(Stmt::Select(select)) => Reader { usage: &mut usage, target: None }.select(select, Use::Either),
                _ => {}
            }
        }
        usage
    }

    pub fn as_number(&self, column: &str) -> bool {
        self.0.contains(&(column.to_lowercase(), Use::Number))
    }

    pub fn as_text(&self, column: &str) -> bool {
        self.0.contains(&(column.to_lowercase(), Use::Text))
    }
}

fn use_of(column: &Column) -> Use {
    match column.affinity() {
        _ if column.is_for_numbers() => Use::Number,
        Affinity::Text => Use::Text,
        _ => Use::Either,
    }
}

impl Reader<'_> {
    fn expression(&mut self, expression: &Expr<'_>, wanted: Use) {
        use Operator::*;
        if let Some(name) = column_name(expression) {
            if self.targets_column(expression).is_none() {
                self.usage.0.insert((name.to_lowercase(), wanted));
            }
            return;
        }
        let parts = operands(expression);
        let of_parts = match expression {
            Expr::Subquery(select) => return self.select(select, wanted),
            Expr::Exists(select) => return self.select(select, Use::Either),
            Expr::InSelect { lhs, rhs, .. } => return self.select(rhs, self.compared_with(lhs)),
            Expr::Binary(_, Add | Subtract | Multiply | Divide | Modulus, _)
            | Expr::Unary(UnaryOperator::Negative, _) => Use::Number,
            Expr::Binary(_, Concat | ArrowRight | ArrowRightShift, _) | Expr::Like { .. } => Use::Text,
            Expr::Binary(
                left,
                Less | LessEquals | Greater | GreaterEquals | Equals | NotEquals | Is | IsNot,
                right,
            ) => {
                self.expression(left, self.compared_with(right));
                return self.expression(right, self.compared_with(left));
            }
            Expr::Between { start, .. } => self.compared_with(start),
            Expr::Cast { type_name, .. } => match Affinity::of(type_name.as_ref().map_or("", |name| name.name)) {
                Affinity::Text | Affinity::None => Use::Text,
                _ => Use::Number,
            },
            Expr::Case { base, when_then_pairs, else_expr } => {
                let conditions = base.iter().copied().chain(when_then_pairs.iter().map(|(when, _)| when));
                conditions.for_each(|condition| self.expression(condition, Use::Either));
                let results = when_then_pairs.iter().map(|(_, then)| then).chain(*else_expr);
                return results.for_each(|result| self.expression(result, wanted));
            }
            Expr::FunctionCall { name, .. } => match name.0.to_lowercase().as_str() {
                name if PASSING.contains(&name) => wanted,
                name if ON_NUMBERS.contains(&name) => Use::Number,
                _ => Use::Text,
            },
            Expr::Parenthesized(_) | Expr::Collate(..) => wanted,
            _ => Use::Either,
        };
        parts.into_iter().for_each(|part| self.expression(part, of_parts));
    }

    fn select(&mut self, select: &Select<'_>, wanted: Use) {
        let OneSelect::Select { columns, where_clause, .. } = &select.body.select else { return };
        for column in *columns {
            if let ResultColumn::Expr(value, _) = column {
                self.expression(value, wanted);
            }
        }
        where_clause.iter().for_each(|condition| self.expression(condition, Use::Either));
    }

    /// An id that is compared with an integer column is no fault if it is not a number. It just matches no row.
    fn compared_with(&self, other: &Expr<'_>) -> Use {
        match (other, self.targets_column(other).map(Column::affinity)) {
            (Expr::Literal(Literal::Numeric(_)) | Expr::Unary(UnaryOperator::Negative, _), _)
            | (_, Some(Affinity::Real)) => Use::Number,
            (_, Some(Affinity::Text)) => Use::Text,
            _ => Use::Either,
        }
    }

    fn targets_column(&self, expression: &Expr<'_>) -> Option<&Column> {
        let Expr::Qualified(row, name) = expression else { return None };
        let (table, called) = self.target.as_ref()?;
        unquoted(row.0).eq_ignore_ascii_case(called).then(|| table.find(&unquoted(name.0)))?
    }
}
