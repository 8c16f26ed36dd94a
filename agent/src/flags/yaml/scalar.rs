//! Spelling a value so that YAML 1.1 and 1.2 both read it with the type that the key had.

use std::sync::LazyLock;

use anyhow::{bail, ensure};
use regex::bytes::{Regex, RegexBuilder};
use saphyr_parser::ScalarStyle;

use super::tree::Node;
use crate::flags::value::{JsonType, double_quoted, misfit, needs_escape};

/// What a scalar without quotes is.
#[derive(Clone, Copy, PartialEq)]
enum Bare {
    Null,
    Boolean,
    /// `on`, `off`, `yes` or `no`: a boolean in 1.1, and a string in 1.2.
    Word,
    Number,
    /// A date in 1.1, and a string in 1.2.
    Date,
    /// `y` or `n`: a boolean to a few readers, and a string to most.
    Letter,
    /// Such as `1e3`, `010` or `12:30`, which are numbers to some readers only, or different numbers.
    Disputed,
    String,
}

static PATTERNS: LazyLock<Vec<(Bare, Regex)>> = LazyLock::new(|| {
    let patterns = [
        (Bare::Null, "|~|null|Null|NULL"),
        (Bare::Boolean, "true|True|TRUE|false|False|FALSE"),
        (Bare::Word, "on|On|ON|off|Off|OFF|yes|Yes|YES|no|No|NO"),
        (Bare::Number, r"[-+]?(0|[1-9]\d*|\d+\.\d*([eE][-+]\d+)?|\.inf)|0x[\da-fA-F]+|\.nan"),
        (Bare::Date, r"\d{4}-\d\d?-\d\d?([Tt ].*)?"),
        (Bare::Letter, "y|Y|n|N"),
        (Bare::Disputed, r"(?i)[-+]?(0[xob][\da-f_]+|\.inf|\.nan|(\d[\d_:]*\.?|\.\d)[\d_]*(e[-+]?\d+)?)"),
    ];
    let whole = |pattern| RegexBuilder::new(&format!("^(?:{pattern})$")).unicode(false).build();
    patterns.map(|(bare, pattern)| (bare, whole(pattern).expect("a valid pattern"))).into()
});

fn bare(text: &str) -> Bare {
    let matched = PATTERNS.iter().find(|(_, pattern)| pattern.is_match(text.as_bytes()));
    matched.map_or(Bare::String, |(bare, _)| *bare)
}

/// The type that a tag gives. Any other tag is the application's own, and may not take the text for the value.
pub fn tagged_type(key: &str, node: &Node) -> anyhow::Result<Option<JsonType>> {
    let Some(tag) = &node.tag else { return Ok(None) };
    Ok(Some(match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
        (true, "str") => JsonType::String,
        (true, "bool") => JsonType::Boolean,
        (true, "int") => JsonType::Integer,
        (true, "float") => JsonType::Number,
        _ => {
            bail!("`{key}` has the tag {tag}, whose meaning only the application knows; give it a plain value by hand")
        }
    }))
}

pub fn spell(key: &str, value: &str, old: Option<&Node>, if_new: JsonType) -> anyhow::Result<String> {
    let new = bare(value);
    let Some(old) = old.filter(|old| !old.is_null()) else { return typed(key, value, if_new, None) };
    if let Some(kind) = tagged_type(key, old)? {
        return typed(key, value, kind, old.style());
    } else if old.style() != Some(ScalarStyle::Plain) {
        return typed(key, value, JsonType::String, old.style());
    }
    let old_text = old.text().unwrap_or_default();
    let kind = match (bare(old_text), new) {
        (Bare::Word, Bare::Word | Bare::Boolean) | (Bare::Letter, Bare::Letter) => return Ok(value.to_owned()),
        (Bare::Date, Bare::Date) if is_inert(value) => return Ok(value.to_owned()),
        // Whichever way the application read `1e-3` or `0644`, it reads another of the kind, or a plain number.
        (Bare::Disputed, Bare::Disputed) => return Ok(value.to_owned()),
        (Bare::Disputed, Bare::Number) => JsonType::Number,
        (Bare::Boolean, _) => JsonType::Boolean,
        (Bare::Number, _) => JsonType::Number,
        _ => JsonType::String,
    };
    typed(key, value, kind, None)
}

fn typed(key: &str, value: &str, kind: JsonType, style: Option<ScalarStyle>) -> anyhow::Result<String> {
    let fits = match kind {
        JsonType::String => return Ok(string(value, style)),
        JsonType::Boolean => bare(value) == Bare::Boolean,
        JsonType::Integer => kind.fits(value),
        JsonType::Number => bare(value) == Bare::Number,
    };
    ensure!(
        fits || !kind.fits(value),
        "YAML 1.1 reads {value} as a string; write it with a point and a signed exponent, as in 1.0e+3"
    );
    ensure!(fits, misfit(key, kind.described(), value));
    Ok(value.to_owned())
}

/// Keeps the old quotes, or their absence, unless the value needs others.
pub fn string(value: &str, style: Option<ScalarStyle>) -> String {
    match style {
        Some(ScalarStyle::SingleQuoted) if !value.contains(needs_escape) => format!("'{}'", value.replace('\'', "''")),
        None | Some(ScalarStyle::Plain) if bare(value) == Bare::String && is_inert(value) => value.to_owned(),
        _ => double_quoted(value),
    }
}

/// Whether it has none of YAML's punctuation, in a block or between braces.
fn is_inert(value: &str) -> bool {
    value.starts_with(|c: char| c.is_alphanumeric() || "_/".contains(c))
        && value.chars().all(|c| c.is_alphanumeric() || "_-./:+@%= ".contains(c))
        && !value.ends_with([':', ' '])
        && !value.contains(": ")
}
