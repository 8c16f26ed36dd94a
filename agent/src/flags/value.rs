//! The types of values, and the spellings that several formats share.

/// JSON's types, which TOML and YAML have too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonType {
    String,
    Integer,
    Number,
    Boolean,
}

impl JsonType {
    /// The narrowest type in which every one of a flag's values can be written.
    pub fn fitting(values: &[&str]) -> Self {
        let fits = |kind: &Self| values.iter().all(|value| kind.fits(value));
        [Self::Boolean, Self::Integer, Self::Number].into_iter().find(fits).unwrap_or(Self::String)
    }

    pub(super) fn fits(self, value: &str) -> bool {
        match self {
            Self::String => true,
            Self::Integer => Self::Number.fits(value) && value.parse::<i64>().is_ok(),
            Self::Number => value.trim() == value && value.parse::<serde_json::Number>().is_ok(),
            Self::Boolean => matches!(value, "true" | "false"),
        }
    }

    pub(super) fn described(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Integer => "a whole number",
            Self::Number => "a number",
            Self::Boolean => "true or false",
        }
    }
}

pub fn misfit(key: &str, holds: &str, value: &str) -> String {
    format!("`{key}` holds {holds}, which {value:?} is not; make the flag's `values` fit the file")
}

/// A float that is set to `1` reads as `1.0`.
pub fn reads_as(found: Option<&str>, set: Option<&str>) -> bool {
    let whole = found.and_then(|found| found.strip_suffix(".0"));
    found == set || (whole == set && set.is_some_and(|set| JsonType::Integer.fits(set)))
}

/// As TOML and YAML both read it.
pub fn double_quoted(value: &str) -> String {
    let mut quoted = String::from('"');
    for character in value.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            _ if needs_escape(character) => quoted.push_str(&format!("\\u{:04X}", u32::from(character))),
            _ => quoted.push(character),
        }
    }
    quoted.push('"');
    quoted
}

/// Some reader takes it for a line end, or does not allow it.
pub fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
