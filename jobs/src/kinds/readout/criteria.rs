//! `keep_if` and `revert_if`: comparisons of a result's figures, and the decision that they give.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use lantern_base::text::{excerpt, nearest};

use super::Spec;
use super::result::{ARM_ENDS, Comparison, Decision, Tested};
use crate::headline::Statistic;

/// A result's numbers by name. `None` is a figure that this result has no value for.
pub type Figures = IndexMap<String, Option<f64>>;

const COMMON: [&str; 6] = ["estimate", "low", "high", "score", "rows", "unscorable"];
pub const CELLS: [&str; 4] = ["treated_pre", "treated_post", "control_pre", "control_post"];
/// Each metric has these, and those of its statistic, as `NAME.estimate`.
const OF_METRIC: [&str; 4] = ["estimate", "low", "high", "rows"];
const PAIRED: [&str; 4] = ["control", "treated", "p", "items"];
const NOT_FRACTIONS: [&str; 4] = ["score", "rows", "unscorable", "items"];

/// Longer signs come before those that they start with.
const SIGNS: [(&str, &[Ordering]); 10] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("==", &[Equal]),
    ("!=", &[Less, Greater]),
    ("≥", &[Greater, Equal]),
    ("≤", &[Less, Equal]),
    ("≠", &[Less, Greater]),
    (">", &[Greater]),
    ("<", &[Less]),
    ("=", &[Equal]),
];

enum Operand {
    Figure(String),
    Number(f64),
    Percent(f64),
}

pub struct Criterion {
    sides: [Operand; 2],
    accepted: &'static [Ordering],
}

impl Criterion {
    pub fn parse(text: &str, spec: &Spec) -> anyhow::Result<Self> {
        let parse = || {
            let split = SIGNS.iter().find_map(|(sign, accepted)| Some((text.split_once(sign)?, *accepted)));
            let ((left, right), accepted) = split.context("it compares nothing; write one such as \"low > 0\"")?;
            let criterion = Self { sides: [Operand::parse(left)?, Operand::parse(right)?], accepted };
            criterion.check_names(spec).map(|()| criterion)
        };
        parse().with_context(|| format!("cannot use the criterion {:?}", excerpt(text, 80)))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.sides.iter().filter_map(|side| if let Operand::Figure(name) = side { Some(name.as_str()) } else { None })
    }

    fn check_names(&self, spec: &Spec) -> anyhow::Result<()> {
        ensure!(self.names().next().is_some(), "it names no figure; write one such as \"low > 0\"");
        let has_percent = self.sides.iter().any(|side| matches!(side, Operand::Percent(_)));
        let known = match spec.statistic {
            Statistic::Rate if spec.baseline.is_some() => with_metrics(spec, &Comparison::NAMES, &[]),
            Statistic::Rate => with_metrics(spec, &[], &[]),
            Statistic::Paired => with_metrics(spec, &PAIRED, &ARM_ENDS),
            Statistic::Did => COMMON.iter().chain(&CELLS).map(ToString::to_string).collect(),
            Statistic::External if has_percent => bail!("only the scorer knows its scale; write the number without %"),
            Statistic::External => return Ok(()),
        };
        for name in self.names().map(str::to_lowercase) {
            let is_known = |name: &str| known.iter().any(|known| known.to_lowercase() == name);
            if !is_known(&name) && !name.strip_prefix("metrics.").is_some_and(is_known) {
                let guess = nearest(&name, known.iter().map(String::as_str)).unwrap_or_default();
                bail!("there is no figure `{name}`; the nearest is `{guess}`, of {}", known.join(", "));
            }
            let figure = name.rsplit('.').next().unwrap_or_default();
            ensure!(!(has_percent && NOT_FRACTIONS.contains(&figure)), "`{name}` is not a fraction; leave out the %");
        }
        Ok(())
    }

    /// `None` if a figure has no value.
    fn holds(&self, figures: &Figures) -> anyhow::Result<Option<bool>> {
        let left = self.sides[0].value(figures)?;
        let right = self.sides[1].value(figures)?;
        Ok(left.zip(right).map(|(left, right)| self.accepted.contains(&compare(left, right))))
    }
}

/// The headline's figures, and each metric's. Under this statistic both also have `own`, and a metric `more`.
fn with_metrics(spec: &Spec, own: &[&str], more: &[&str]) -> Vec<String> {
    let mut known: Vec<String> = COMMON.iter().chain(own).map(ToString::to_string).collect();
    for metric in spec.metric_names() {
        known.extend(OF_METRIC.iter().chain(own).chain(more).map(|figure| format!("{metric}.{figure}")));
    }
    known
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_.-@".contains(c))
}

impl Operand {
    fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        let number = |text: &str| text.trim().replace('−', "-").parse().ok().filter(|number: &f64| number.is_finite());
        match (number(text), text.strip_suffix('%').and_then(number)) {
            (Some(number), _) => Ok(Self::Number(number)),
            (_, Some(percent)) => Ok(Self::Percent(percent)),
            _ if is_name(text) => Ok(Self::Figure(text.to_owned())),
            _ => bail!(
                "{text:?} is neither a figure nor a number; give each criterion one comparison, as in \"low > 0.05\""
            ),
        }
    }

    fn value(&self, figures: &Figures) -> anyhow::Result<Option<f64>> {
        match self {
            Self::Number(number) => Ok(Some(*number)),
            Self::Percent(percent) => Ok(Some(percent / 100.0)),
            Self::Figure(name) => {
                let found = look_up(figures, name).or_else(|| look_up(figures, name.strip_prefix("metrics.")?));
                found.with_context(|| {
                    let known = figures.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                    format!("metrics.json has no number named `{name}`; the figures are {}", excerpt(&known, 300))
                })
            }
        }
    }
}

/// The figure spelt exactly so, else in any letter case.
pub fn look_up(figures: &Figures, name: &str) -> Option<Option<f64>> {
    let in_any_case =
        || figures.iter().find(|(known, _)| known.to_lowercase() == name.to_lowercase()).map(|(_, value)| value);
    figures.get(name).or_else(in_any_case).copied()
}

/// Numbers that differ only by rounding are equal, so that 0.8 - 0.7 is not above 0.1.
fn compare(left: f64, right: f64) -> Ordering {
    let tolerance = if left == 0.0 || right == 0.0 { 1e-12 } else { 1e-10 * left.abs().max(right.abs()) };
    if (left - right).abs() <= tolerance { Equal } else { left.total_cmp(&right) }
}

/// The decision, and how each criterion came out. With no criteria there is no decision.
pub fn decide(spec: &Spec, figures: &Figures) -> anyhow::Result<(Option<Decision>, Vec<Tested>)> {
    let mut outcomes = Vec::new();
    let mut count_held = |rule: &str, criteria: &[String]| -> anyhow::Result<usize> {
        let mut held = 0;
        for text in criteria {
            let holds = Criterion::parse(text, spec)?.holds(figures);
            let holds = holds.with_context(|| format!("cannot test {rule} {text:?}"))?;
            outcomes.push(Tested { rule: rule.to_owned(), criterion: text.clone(), holds });
            held += usize::from(holds == Some(true));
        }
        Ok(held)
    };
    let decision = match (count_held("keep_if", &spec.keep_if)?, count_held("revert_if", &spec.revert_if)?) {
        // With no `keep_if`, nothing was shown that would justify keeping.
        (kept @ 1.., _) if kept == spec.keep_if.len() => Decision::Keep,
        (_, 1..) => Decision::Revert,
        _ => Decision::Inconclusive,
    };
    Ok(((!outcomes.is_empty()).then_some(decision), outcomes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decision(keep_if: &[&str], revert_if: &[&str]) -> &'static str {
        let list = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
        let spec = Spec { keep_if: list(keep_if), revert_if: list(revert_if), ..Spec::default() };
        let figures =
            [("estimate", Some(0.8 - 0.7)), ("low", Some(0.1 + 0.2 - 0.3)), ("high", Some(2e-20)), ("score", None)];
        let figures = figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        decide(&spec, &figures).unwrap().0.map_or("none", Decision::as_str)
    }

    #[test]
    fn keep_needs_every_criterion_and_revert_needs_one() {
        let yes = "estimate > low";
        let no = "0 > Estimate";
        assert_eq!(decision(&[yes, yes], &[yes]), "keep");
        assert_eq!(decision(&[yes, no], &[no, yes]), "revert");
        assert_eq!(decision(&[yes, no], &[no]), "inconclusive");
        assert_eq!(decision(&[], &[yes]), "revert");
        assert_eq!(decision(&[], &[]), "none");
    }

    #[test]
    fn rounding_never_decides() {
        assert_eq!(decision(&["estimate <= 0.1", "estimate == 10%", "low ≤ 0", "high < 1e-15"], &[]), "keep");
        assert_eq!(decision(&[], &["estimate > 0.1", "low > 0", "estimate != .1"]), "inconclusive");
    }

    #[test]
    fn a_figure_with_no_value_meets_no_criterion() {
        assert_eq!(decision(&["score >= 0"], &["score < 0", "score != 1"]), "inconclusive");
    }
}
