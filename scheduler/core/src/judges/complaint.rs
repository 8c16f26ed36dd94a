//! What an endpoint's error is about. Services share no codes for these, and one status can mean several things,
//! so their own words have to be read.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// This row alone: it was flagged by moderation, or is too large ever to pass the rate limit.
    Row,
    /// The account's money, which no wait brings back.
    Balance,
    /// The limit on the reply's tokens is more than the model has room for.
    ReplyLimit,
    Unknown,
}

static PATTERNS: LazyLock<[(Subject, Regex); 3]> = LazyLock::new(|| {
    let row = "moderat|flagged|content.(management.)?(policy|filter)|usage.polic|safety|guardrail|request too large";
    let balance = "insufficient.(quota|credit|balance|fund)|credit.balance|(out of|more|no|enough|available) credits\
                   |(spend|spending|usage|hard|billing|credit|key).(limit|cap)|budget.(has been )?exceeded|exceeded .{0,20}budget\
                   |balance is (too low|exhausted)|payment.required|exceeded your current quota";
    let reply_limit = "max_(completion_|new_)?tokens|in the completion";
    let compiled = |pattern: &str| Regex::new(pattern).expect("the patterns are valid");
    [(Subject::Row, compiled(row)), (Subject::Balance, compiled(balance)), (Subject::ReplyLimit, compiled(reply_limit))]
});

static SOON: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"per.minute|(try again|retry) (in|after) [\d.]+ ?(ms|s|sec|secs|seconds?)\b")
        .expect("the pattern is valid")
});

pub fn subject(body: &str) -> Subject {
    let body = body.to_lowercase();
    // Some services word a minute's rate limit as they do a spent balance. Gemini's is a quota with this status.
    let is_quota = body.contains("resource_exhausted") && body.contains("quota");
    let passes_soon = is_quota || SOON.is_match(&body);
    let mut found = PATTERNS.iter().filter(|(_, pattern)| pattern.is_match(&body)).map(|(subject, _)| *subject);
    found.find(|subject| !(passes_soon && *subject == Subject::Balance)).unwrap_or(Subject::Unknown)
}

/// A gateway that has already sent its 200 puts a later error in the body.
pub fn inside(answer: &Value) -> Option<&Value> {
    let is_blank = |error: &Value| error.is_null() || *error == false || *error == "";
    let error =
        ["/error", "/choices/0/error"].iter().filter_map(|at| answer.pointer(at)).find(|error| !is_blank(error));
    error.or_else(|| answer.pointer("/choices/0/finish_reason").filter(|reason| *reason == "error"))
}

/// The status that such an error would have had.
pub fn status(error: &Value) -> Option<u16> {
    let code = &error["code"];
    code.as_u64().and_then(|code| code.try_into().ok()).or_else(|| code.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_balance_is_told_from_a_rate_limit_and_from_one_flagged_row() {
        for (body, expected) in [
            (
                r#"{"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}}"#,
                Subject::Balance,
            ),
            ("Your credit balance is too low to access the API", Subject::Balance),
            ("You have reached your specified API usage limits", Subject::Balance),
            ("This request requires more credits, or fewer max_tokens", Subject::Balance),
            ("Key limit exceeded", Subject::Balance),
            ("Key limit exceeded: 20 requests per minute", Subject::Unknown),
            (r#"{"message": "You exceeded your current quota", "status": "RESOURCE_EXHAUSTED"}"#, Subject::Unknown),
            ("Rate limit reached. Need more tokens? Upgrade at https://example.com/settings/billing", Subject::Unknown),
            (r#"{"message": "Your input was flagged", "flagged_input": "my credit balance"}"#, Subject::Row),
            ("Request too large for this model on tokens per min", Subject::Row),
            ("you requested 8300 tokens (108 in the messages, 8192 in the completion)", Subject::ReplyLimit),
        ] {
            assert_eq!(subject(body), expected, "{body}");
        }
    }
}
