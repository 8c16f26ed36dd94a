//! Whether every version of SQLite gives an expression the same value.
//!
//! Versions differ in how they round, read dates, print a real number as text and read one from text. So only
//! operators and functions that do none of that are trusted, and only for the values that they need not convert.

use anyhow::{bail, ensure};
use sqlite3_parser::ast::{Expr, LikeOperator, Literal, Operator, UnaryOperator};

use super::Definitions;
use crate::writeback::engine::syntax::{column_name, operands, unquoted};
use crate::writeback::engine::table::Affinity;

const ON_TEXT_TO_TEXT: [&str; 8] = ["lower", "upper", "trim", "ltrim", "rtrim", "substr", "substring", "replace"];
const ON_TEXT_TO_INTEGER: [&str; 3] = ["length", "instr", "unicode"];
const CHOOSING: [&str; 9] = ["coalesce", "ifnull", "nullif", "iif", "min", "max", "likely", "unlikely", "likelihood"];
/// Each is one call of the machine's own C library. `log` and `log10` have been worked out in two ways.
const ON_NUMBERS: [&str; 20] = [
    "ln", "exp", "pow", "power", "sqrt", "ceil", "ceiling", "floor", "trunc", "mod", "sin", "cos", "tan", "asin",
    "acos", "atan", "atan2", "sinh", "cosh", "tanh",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Chance {
    Never,
    /// It depends on the row, and is not what the schema expects.
    Sometimes,
    Usually,
}

/// Whether a value is a real number, and whether it is text that could be read as one.
#[derive(Debug, Clone, Copy)]
pub struct Types {
    real: Chance,
    text: Chance,
}

const INTEGER: Types = Types { real: Chance::Never, text: Chance::Never };
const REAL: Types = Types { real: Chance::Usually, text: Chance::Never };
const TEXT: Types = Types { real: Chance::Never, text: Chance::Usually };
const ANY: Types = Types { real: Chance::Sometimes, text: Chance::Sometimes };

impl Types {
    fn of(affinity: Affinity) -> Self {
        match affinity {
            Affinity::Text => TEXT,
            Affinity::Real => Self { real: Chance::Usually, ..ANY },
            Affinity::Integer | Affinity::None | Affinity::Numeric => ANY,
        }
    }

    fn or(self, other: Self) -> Self {
        Self { real: self.real.max(other.real), text: self.text.max(other.text) }
    }
}

/// A kind of row for which versions may not agree.
#[derive(Debug, PartialEq)]
pub struct Doubt {
    /// SQL that is true of such a row.
    pub condition: String,
    pub cause: String,
}

/// Each method fails, with the cause, on what versions may disagree on whatever the row.
pub struct Examiner<'d, 'a> {
    pub definitions: &'d Definitions<'a>,
    pub doubts: Vec<Doubt>,
}

impl Examiner<'_, '_> {
    pub fn examine(&mut self, expression: &Expr<'_>) -> anyhow::Result<Types> {
        if let Some(name) = column_name(expression) {
            return self.column(&name);
        }
        let parts = operands(expression);
        let types = parts.iter().map(|part| self.examine(part)).collect::<anyhow::Result<Vec<_>>>()?;
        let parts: Vec<(&Expr<'_>, Types)> = parts.into_iter().zip(types).collect();
        match expression {
            Expr::Literal(literal) => of_literal(literal),
            Expr::IsNull(_) | Expr::NotNull(_) => Ok(INTEGER),
            Expr::Collate(..) | Expr::Unary(UnaryOperator::Positive, _) => Ok(parts[0].1),
            Expr::Parenthesized(_) if parts.len() == 1 => Ok(parts[0].1),
            Expr::Unary(UnaryOperator::Negative, _) => self.as_numbers(&parts),
            Expr::Unary(..) => self.as_numbers(&parts).and(Ok(INTEGER)),
            Expr::Between { .. } | Expr::InList { .. } => Ok(self.compare(&parts)),
            Expr::Binary(_, operator, _) => self.binary(expression, *operator, &parts),
            Expr::Like { op: LikeOperator::Like | LikeOperator::Glob, .. } => {
                // Debian's build matches no blob, and others do.
                self.doubt(format!("typeof({}) = 'blob'", parts[0].0), format!("{} is a blob", parts[0].0));
                self.as_text(&parts).and(Ok(INTEGER))
            }
            Expr::Cast { type_name, .. } => {
                let affinity = Affinity::of(type_name.as_ref().map_or("", |name| name.name));
                match affinity {
                    Affinity::Integer => Ok(INTEGER),
                    Affinity::Text | Affinity::None => self.as_text(&parts),
                    Affinity::Real | Affinity::Numeric => {
                        self.as_numbers(&parts).map(|types| types.or(Types::of(affinity)))
                    }
                }
            }
            Expr::Case { base, when_then_pairs, .. } => {
                let (base, branches) = parts.split_at(usize::from(base.is_some()));
                let whens: Vec<_> = branches.iter().step_by(2).take(when_then_pairs.len()).copied().collect();
                match base {
                    [] => self.as_numbers(&whens)?,
                    _ => self.compare(&[base, &whens].concat()),
                };
                let results = branches.iter().skip(1).step_by(2).chain(branches.last());
                Ok(results.fold(INTEGER, |all, (_, types)| all.or(*types)))
            }
            Expr::FunctionCall { name, .. } => self.call(expression, &unquoted(name.0).to_lowercase(), &parts),
            _ => bail!("{expression}"),
        }
    }

    /// The value of a generated column, which is converted as its type says.
    pub fn generated(&mut self, expression: &Expr<'_>, affinity: Affinity) -> anyhow::Result<Types> {
        let value = [(expression, self.examine(expression)?)];
        match affinity {
            Affinity::Text => self.as_text(&value),
            Affinity::None => Ok(value[0].1),
            Affinity::Integer | Affinity::Real | Affinity::Numeric => {
                self.doubt_fractions_in_text(&value);
                Ok(value[0].1.or(Types::of(affinity)))
            }
        }
    }

    fn column(&mut self, name: &str) -> anyhow::Result<Types> {
        // What names no column is a rowid, `true`, `false`, or a string in double quotes.
        let Some(column) = self.definitions.table.find(name) else { return Ok(INTEGER) };
        match self.definitions.generator(name) {
            Some(expression) => self.generated(expression, column.affinity()),
            None => Ok(Types::of(column.affinity())),
        }
    }

    fn binary(&mut self, whole: &Expr<'_>, operator: Operator, parts: &[(&Expr<'_>, Types)]) -> anyhow::Result<Types> {
        use Operator::*;
        match operator {
            Equals | NotEquals | Is | IsNot | Less | LessEquals | Greater | GreaterEquals => Ok(self.compare(parts)),
            Add | Subtract | Multiply | Divide | Modulus => self.as_numbers(parts),
            And | Or | BitwiseAnd | BitwiseOr | LeftShift | RightShift => self.as_numbers(parts).and(Ok(INTEGER)),
            Concat => self.as_text(parts),
            ArrowRightShift => self.json_field(whole, parts),
            ArrowRight => bail!("the operator ->"),
        }
    }

    fn call(&mut self, whole: &Expr<'_>, name: &str, parts: &[(&Expr<'_>, Types)]) -> anyhow::Result<Types> {
        match name {
            "typeof" => Ok(INTEGER),
            "abs" | "sign" => self.as_numbers(parts),
            "hex" => self.as_text(parts),
            "json_extract" => self.json_field(whole, parts),
            _ if ON_TEXT_TO_TEXT.contains(&name) => self.as_text(parts),
            _ if ON_TEXT_TO_INTEGER.contains(&name) => self.as_text(parts).and(Ok(INTEGER)),
            _ if ON_NUMBERS.contains(&name) => self.as_numbers(parts).and(Ok(REAL)),
            _ if CHOOSING.contains(&name) => Ok(parts.iter().fold(INTEGER, |all, (_, types)| all.or(*types))),
            _ => bail!("{name}()"),
        }
    }

    fn as_text(&mut self, parts: &[(&Expr<'_>, Types)]) -> anyhow::Result<Types> {
        for (part, types) in parts.iter().filter(|(_, types)| types.real != Chance::Never) {
            ensure!(types.real != Chance::Usually, "the real number {part} as text");
            self.doubt(format!("typeof({part}) = 'real'"), format!("{part} is a real number, and is used as text"));
        }
        Ok(TEXT)
    }

    fn as_numbers(&mut self, parts: &[(&Expr<'_>, Types)]) -> anyhow::Result<Types> {
        self.doubt_fractions_in_text(parts);
        // Integers that overflow become real.
        let real = parts.iter().map(|(_, types)| types.real).max().unwrap_or(Chance::Never).max(Chance::Sometimes);
        Ok(Types { real, text: Chance::Never })
    }

    fn doubt_fractions_in_text(&mut self, parts: &[(&Expr<'_>, Types)]) {
        for (part, _) in parts.iter().filter(|(_, types)| types.text != Chance::Never) {
            let condition = format!("typeof({part}) IN ('text', 'blob') AND typeof(({part}) + 0) = 'real'");
            self.doubt(condition, format!("{part} is text, and is read as a real number"));
        }
    }

    /// The first part is compared with each of the others. A column's affinity can convert either side.
    fn compare(&mut self, parts: &[(&Expr<'_>, Types)]) -> Types {
        for other in &parts[1..] {
            for [(text, text_types), (number, number_types)] in [[parts[0], *other], [*other, parts[0]]] {
                if text_types.text == Chance::Never {
                    continue;
                }
                if self.is_text_column(text) && number_types.real != Chance::Never {
                    self.doubt(
                        format!("typeof({number}) = 'real'"),
                        format!("{number} is a real number, and is compared as text"),
                    );
                }
                if self.is_number_column(number) && !self.is_number_column(text) {
                    self.doubt_fractions_in_text(&[(text, text_types)]);
                }
            }
        }
        INTEGER
    }

    fn affinity(&self, expression: &Expr<'_>) -> Affinity {
        match expression {
            Expr::Cast { type_name, .. } => Affinity::of(type_name.as_ref().map_or("", |name| name.name)),
            Expr::Collate(inner, _) => self.affinity(inner),
            Expr::Parenthesized(inner) => self.affinity(&inner[0]),
            _ => {
                let column = column_name(expression).and_then(|name| self.definitions.table.find(&name));
                column.map_or(Affinity::None, |column| column.affinity())
            }
        }
    }

    fn is_text_column(&self, expression: &Expr<'_>) -> bool {
        self.affinity(expression) == Affinity::Text
    }

    fn is_number_column(&self, expression: &Expr<'_>) -> bool {
        !matches!(self.affinity(expression), Affinity::Text | Affinity::None)
    }

    /// Newer versions also read JSON5 and binary JSON, match escaped keys, and read real numbers in another way.
    fn json_field(&mut self, whole: &Expr<'_>, parts: &[(&Expr<'_>, Types)]) -> anyhow::Result<Types> {
        let [(document, _), (Expr::Literal(Literal::String(path)), _)] = parts else { bail!("{whole}") };
        let path = unquoted(path);
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "$._[]".contains(c));
        ensure!(is_plain && !path.starts_with(|c: char| c.is_ascii_digit()), "{whole}");
        let condition = format!(
            "CASE WHEN ({document}) IS NULL THEN 0
                  WHEN typeof({document}) != 'text' OR NOT json_valid({document}) THEN 1
                  WHEN ({document}) GLOB '*\\u00[4-7]*' OR ({document}) GLOB '*\\u003[0-9]*' OR instr({document}, '\\u0000') THEN 1
                  ELSE typeof({whole}) = 'real' END"
        );
        self.doubt(condition, format!("{whole} is a real number, or {document} is not plain JSON"));
        Ok(Types { real: Chance::Never, text: Chance::Sometimes })
    }

    fn doubt(&mut self, condition: String, cause: String) {
        let doubt = Doubt { condition, cause };
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }
}

fn of_literal(literal: &Literal<'_>) -> anyhow::Result<Types> {
    match literal {
        Literal::Numeric(digits) if digits.parse::<i64>().is_ok() || digits.starts_with("0x") => Ok(INTEGER),
        Literal::Numeric(digits) => {
            ensure!(is_read_alike(digits), "the number {digits}");
            Ok(REAL)
        }
        Literal::String(text) => {
            let text = unquoted(text);
            let is_fraction = text.parse::<i64>().is_err() && text.trim().parse::<f64>().is_ok_and(f64::is_finite);
            Ok(if is_fraction && !is_read_alike(&text) { TEXT } else { INTEGER })
        }
        _ => Ok(INTEGER),
    }
}

/// Older versions read a decimal with a few bits to spare and then round again. That gives the nearest real number
/// unless the decimal is almost half-way between two.
fn is_read_alike(decimal: &str) -> bool {
    let decimal = decimal.to_lowercase();
    let (digits, exponent) = decimal.split_once('e').unwrap_or((&decimal, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (Ok(mantissa), Ok(exponent)) = (format!("{whole}{fraction}").parse::<u128>(), exponent.parse::<i64>()) else {
        return false;
    };
    let exponent = exponent - fraction.len() as i64;
    if mantissa >= 10_u128.pow(15) || exponent.abs() > 22 {
        return false;
    }
    let nudged = |by: u128| format!("{}e{}", mantissa * by, exponent - 18).parse::<f64>().ok();
    nudged(10_u128.pow(18) - 1) == nudged(10_u128.pow(18) + 1)
}
