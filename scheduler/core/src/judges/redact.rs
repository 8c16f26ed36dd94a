//! Keeping secrets from a judge.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::Context;
use lantern_jobs::sql::Row;
use regex::Regex;
use serde_json::Value;

const MARK: &str = "[redacted]";
const SECRET_NAME: &str = r"(?:passw(?:or)?d|passphrase|secret|token|(?:api|access|secret|private)[_-]?key|authorization|cookie|credentials?)";

/// Where a pattern has a group named `secret`, only that is hidden.
static COMMON: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let assignment = format!(r#"(?i-u:{SECRET_NAME})\\?["']?\s*[:=]\s*(?<secret>"[^"]*"|'[^']*'|\S+)"#);
    let patterns = [
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\z)",
        r"(?:^|[^A-Za-z]|\\[nrt])(?<secret>(?:sk-|[sr]k_(?:live|test)_)[A-Za-z0-9_-]{12,})",
        r"(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|ya29\.|pypi-)[A-Za-z0-9_-]{16,}",
        r"(?:hf|npm|gsk)_[A-Za-z0-9]{20,}",
        r"A[KS]IA[0-9A-Z]{16}",
        r"[0-9]{6,}:[A-Za-z0-9_-]{30,}",
        r"eyJ[A-Za-z0-9_-]{6,}\.[A-Za-z0-9_-]{6,}\.[A-Za-z0-9_-]*",
        r"(?i-u:bearer)\s+(?<secret>[A-Za-z0-9._~+/=-]{12,})",
        r#"(?i-u:authorization)["']?\s*[:=]\s*["']?[A-Za-z]+ +(?<secret>[^\s"']+)"#,
        r"://[^/\s:@]*:(?<secret>[^/\s]+)@",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?<secret>[A-Za-z0-9/_-]+)",
        &assignment,
    ];
    patterns.iter().map(|pattern| Regex::new(pattern).expect("the built-in patterns are valid")).collect()
});

static SECRET_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?i-u:{SECRET_NAME})$")).expect("the pattern is valid"));

pub struct Redactor {
    own: Vec<Regex>,
}

impl Redactor {
    pub fn new(patterns: &[String]) -> anyhow::Result<Self> {
        let own: Option<_> = patterns.iter().map(|pattern| Regex::new(pattern).ok()).collect();
        Ok(Self { own: own.context("a `redact` pattern is not a regular expression")? })
    }

    /// The row as JSON for the judge.
    pub fn row(&self, row: &Row) -> String {
        self.object(row.iter()).to_string()
    }

    /// Every pattern is matched against the original, so that hiding one secret cannot break up another.
    pub fn text(&self, text: &str) -> String {
        let found = COMMON.iter().chain(&self.own).flat_map(|pattern| pattern.captures_iter(text));
        let mut hidden: Vec<Range<usize>> =
            found.filter_map(|found| found.name("secret").or(found.get(0))).map(|part| part.range()).collect();
        hidden.retain(|range| !range.is_empty());
        hidden.sort_by_key(|range| range.start);
        let mut shown = String::new();
        let mut end = 0;
        for range in hidden {
            if range.start >= end {
                shown += &text[end..range.start];
                shown += MARK;
            }
            end = end.max(range.end);
        }
        shown + &text[end..]
    }

    fn object<'a>(&self, fields: impl Iterator<Item = (&'a String, &'a Value)>) -> Value {
        let field = |(name, value): (&String, &Value)| {
            let is_secret = SECRET_KEY.is_match(name) && !value.is_null();
            (self.text(name), if is_secret { MARK.into() } else { self.value(value) })
        };
        Value::Object(fields.map(field).collect())
    }

    fn value(&self, value: &Value) -> Value {
        match value {
            Value::Object(fields) => self.object(fields.iter()),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::String(text) => self.string(text).into(),
            Value::Number(number) if self.text(&number.to_string()) != number.to_string() => MARK.into(),
            other => other.clone(),
        }
    }

    /// Text that holds JSON, or a blob's hexadecimal, would carry a secret past the patterns in its escapes.
    fn string(&self, text: &str) -> String {
        if blob_text(text).is_some_and(|inside| self.text(&inside) != inside) {
            return MARK.to_owned();
        }
        let inside = serde_json::from_str::<Value>(text).ok().filter(|inside| !inside.is_number());
        match inside.map(|inside| (self.value(&inside), inside)) {
            Some((redacted, inside)) if redacted != inside => self.text(&redacted.to_string()),
            _ => self.text(text),
        }
    }
}

fn blob_text(literal: &str) -> Option<String> {
    let hex = literal.strip_prefix("x'")?.strip_suffix('\'')?;
    Some(String::from_utf8_lossy(&lantern_base::text::from_hex(hex)?).into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn common_secrets_are_hidden_without_configuration() {
        let redactor = Redactor::new(&[]).unwrap();
        let filler = "Q7".repeat(18);
        for start in [
            "sk-",
            "sk-ant-api03-",
            "\\nsk-",
            "sk_live_",
            "ghp_",
            "github_pat_",
            "xoxb-",
            "AIza",
            "hf_",
            "123456789:",
            "Bearer ",
            "Authorization: Basic ",
            "DB_PASSWORD=",
            "\"api_key\": ",
            "eyJhbGciOi.eyJzdWIi.",
            "-----BEGIN RSA PRIVATE KEY-----\n",
            "https://hooks.slack.com/services/T0/B0/",
        ] {
            let shown = redactor.text(&format!("before {start}{filler}"));
            assert!(shown.starts_with("before ") && !shown.contains("Q7"), "{shown}");
        }
        assert_eq!(redactor.text(&format!("AKIA{} x", &filler[..16])), "[redacted] x");
        assert_eq!(redactor.text("postgres://piper:p@ss@db/x"), "postgres://piper:[redacted]@db/x");
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        let text = "The task-scheduler-timeout-watchdog used 512 tokens: basic understanding at 12:30, http://db:80/x";
        assert_eq!(Redactor::new(&["z*".into()]).unwrap().text(text), text);
    }

    #[test]
    fn overlapping_patterns_hide_all_that_either_matches() {
        assert_eq!(Redactor::new(&["abc".into(), "bcdé+".into()]).unwrap().text("xabcdééy"), "x[redacted]y");
    }

    #[test]
    fn redaction_reaches_every_depth() {
        let row = json!({
            "id": 7, "phone": 5550100, "blob": "x'68757368'",
            "deep": [{"hush": ["a hush"], "password": 1}], "json": "{\"note\": \"\\u0068ush\"}",
        });
        let shown = Redactor::new(&["hush".into(), "555[0-9]+".into()]).unwrap().row(row.as_object().unwrap());
        let expected = json!({
            "id": 7, "phone": MARK, "blob": MARK,
            "deep": [{MARK: ["a [redacted]"], "password": MARK}], "json": "{\"note\":\"[redacted]\"}",
        });
        assert_eq!(shown, expected.to_string());
    }
}
