//! The regular expression that a parameter's whole value must match.
//!
//! Compiled as written, `\w{1,500}` is 500 copies of an automaton for every letter in Unicode. So a pattern is only
//! parsed when it is read, and is compiled for one value at a time, without what that value cannot need.

use anyhow::{Context, anyhow};
use regex::RegexBuilder;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition};

const COMPILED_BYTES: usize = 64 << 20;

pub struct Pattern(Hir);

impl Pattern {
    pub fn parse(pattern: &str) -> anyhow::Result<Self> {
        regex_syntax::parse(pattern).map(Self).map_err(|error| {
            let cause = match &error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                regex_syntax::Error::Translate(error) => error.kind().to_string(),
                other => other.to_string(),
            };
            anyhow!("{pattern:?} is not a regular expression: {cause}")
        })
    }

    pub fn matches(&self, value: &str) -> anyhow::Result<bool> {
        let alphabet = ClassUnicode::new(value.chars().map(|letter| ClassUnicodeRange::new(letter, letter)));
        let narrowed = narrow(&self.0, &alphabet, value.chars().count());
        let whole = Hir::concat(vec![Hir::look(Look::Start), narrowed, Hir::look(Look::End)]);
        let compiled = RegexBuilder::new(&whole.to_string()).size_limit(COMPILED_BYTES).build();
        Ok(compiled.context("its pattern repeats too much to be tried; use smaller counts")?.is_match(value))
    }
}

/// A pattern that agrees with `pattern` on every text of `length` letters from `alphabet`.
fn narrow(pattern: &Hir, alphabet: &ClassUnicode, length: usize) -> Hir {
    let inner = |part: &Hir| narrow(part, alphabet, length);
    match pattern.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let mut class = class.clone();
            class.intersect(alphabet);
            Hir::class(Class::Unicode(class))
        }
        HirKind::Repetition(repetition) => {
            let max = repetition.max.filter(|max| (*max as usize) < length);
            // The group keeps `(a+)?` from being printed as the lazy `a+?`.
            let group = regex_syntax::hir::Capture { index: 1, name: None, sub: Box::new(inner(&repetition.sub)) };
            Hir::repetition(Repetition { max, ..repetition.with(Hir::capture(group)) })
        }
        HirKind::Capture(group) => inner(&group.sub),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(inner).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.iter().map(inner).collect()),
        HirKind::Empty | HirKind::Literal(_) | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => pattern.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, value: &str) -> bool {
        Pattern::parse(pattern).unwrap().matches(value).unwrap()
    }

    #[test]
    fn long_counts_of_wide_classes_are_exact() {
        for (pattern, most) in [(r"\w{1,500}", 500), (r"[\w\s.,-]{1,4000}", 4000), (r"(?i)\p{L}{1,1000}", 1000)] {
            for letter in ["a", "é", "語"] {
                assert!(matches(pattern, &letter.repeat(most)), "{pattern}");
                assert!(!matches(pattern, &letter.repeat(most + 1)), "{pattern}");
            }
            assert!(!matches(pattern, "") && !matches(pattern, "a;b"), "{pattern}");
        }
    }

    #[test]
    fn a_stray_bracket_cannot_step_outside_the_anchors() {
        let error = Pattern::parse("a)|(b").err().unwrap().to_string();
        assert!(error.contains("is not a regular expression: unopened group"), "{error}");
    }

    #[test]
    fn narrowing_never_changes_the_answer() {
        let mut random = fastrand::Rng::with_seed(14);
        let atoms =
            ["a", "é", "[a-c]", "[^a]", ".", "(a|bc|)", "(b+)", "(a{2})", r"\d", "(?i:B)", "(a?$)", "(?-u:[ab])"];
        let counts = ["", "", "?", "*", "+?", "{2}", "{0,2}", "{1,3}", "{0}"];
        let mut matched = 0;
        for _ in 0..300 {
            let mut piece = || [random.choice(atoms).unwrap(), random.choice(counts).unwrap()].concat();
            let pattern = format!("{}{}|{}", piece(), piece(), piece());
            let plain = regex::Regex::new(&format!(r"\A(?:{pattern})\z")).unwrap();
            for length in 0..5 {
                let value: String =
                    (0..length).map(|_| random.choice(['a', 'a', 'b', 'c', 'é', '\n']).unwrap()).collect();
                assert_eq!(matches(&pattern, &value), plain.is_match(&value), "{pattern} on {value:?}");
                matched += usize::from(plain.is_match(&value));
            }
        }
        assert!(matched > 200, "{matched}");
    }
}
