//! One `[judges.NAME]` table of `lantern.toml`.

use std::path::{Path, PathBuf};

use lantern_base::config::{Invalid, one_or_many};
use lantern_base::span::Span;
use lantern_jobs::freeze;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::channels::secret::{Secret, check_file, check_variable, web_url};

const ENDPOINT_CONCURRENCY: usize = 4;
/// Each call that is under way has a thread.
const MOST_CONCURRENCY: usize = 256;
/// Fields of the request that `params` cannot set, and why.
const OWN_FIELDS: [(&str, &str); 6] = [
    ("model", "set the judge's own `model`"),
    ("messages", "they are made of `prompt` and the row"),
    ("max_tokens", "set the judge's own `max_tokens`, which the budget allows for"),
    ("max_completion_tokens", "set the judge's own `max_tokens`, which the budget allows for"),
    ("n", "only one reply is read"),
    ("stream", "a reply is read whole"),
];

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    /// A command that reads one row as JSON on stdin and prints `{"label": …}`.
    #[serde(default, deserialize_with = "one_or_many")]
    pub argv: Vec<String>,
    /// In place of `argv`: a chat-completions endpoint, or its base URL such as `http://127.0.0.1:8080/v1`.
    pub url: Option<String>,
    /// The model to ask for. For a command, the name that its labels are shown under.
    pub model: Option<String>,
    /// The environment variable that holds the API key. A command is given it, and no other program is.
    pub key_env: Option<String>,
    /// A file that holds the endpoint's API key, in place of `key_env`.
    pub key_file: Option<PathBuf>,
    /// What the endpoint is to decide about each row.
    pub prompt: Option<String>,
    /// The labels that a row may get. Any, unless set. A report has its own.
    #[serde(default, deserialize_with = "one_or_many")]
    pub labels: Vec<String>,
    /// The most tokens in one reply of the endpoint, with its reasoning. 8192 unless set.
    pub max_tokens: Option<u32>,
    /// More fields for the endpoint's request, such as `reasoning_effort`.
    #[serde(default)]
    pub params: serde_json::Map<String, serde_json::Value>,
    /// The most calls at once. 4 for an endpoint and 1 for a command, unless set.
    pub concurrency: Option<usize>,
    /// Whether its answers are kept, and used again for the same row. True unless set.
    pub reuse: Option<bool>,
    /// The longest that one call may take. 2m unless set.
    pub timeout: Option<Span>,
    /// The most calls in one run, failed ones included.
    pub max_calls: Option<u64>,
    /// The most US dollars that one run may spend. It needs `usd_per_call`, or both prices of tokens.
    pub max_usd: Option<f64>,
    /// The most time that one run may spend judging.
    pub max_time: Option<Span>,
    /// The price of one call.
    pub usd_per_call: Option<f64>,
    /// The endpoint's price for a million tokens of input.
    pub usd_per_million_input: Option<f64>,
    /// The endpoint's price for a million tokens of output.
    pub usd_per_million_output: Option<f64>,
    /// Regular expressions for text that the judge must not see, beside the built-in ones for common secrets.
    #[serde(default, deserialize_with = "one_or_many")]
    pub redact: Vec<String>,
}

impl Judge {
    pub fn validate(&self) -> Result<(), Invalid> {
        match (self.argv.first(), &self.url) {
            (None, None) => Err(Invalid::new("argv", "a judge needs `argv` (a command) or `url` (an endpoint)")),
            (Some(_), Some(_)) => Err(Invalid::new("url", "`argv` and `url` are both set; keep one")),
            (Some(program), None) => self.validate_command(program),
            (None, Some(url)) => self.validate_endpoint(url),
        }?;
        check_variable("key_env", self.key_env.as_deref())?;
        check_file("key_file", self.key_file.as_deref())?;
        self.validate_budget()?;
        if !(1..=MOST_CONCURRENCY).contains(&self.concurrency()) {
            return Err(Invalid::new("concurrency", format!("`concurrency` must be from 1 to {MOST_CONCURRENCY}")));
        }
        if self.labels.iter().any(|label| label.trim().is_empty()) {
            return Err(Invalid::new("labels", "a label is blank; name it or remove it"));
        }
        // The pattern is not quoted, since it may spell out the very text that is to be hidden.
        for (index, pattern) in self.redact.iter().enumerate() {
            regex::Regex::new(pattern).map_err(|error| {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Invalid::new("redact", format!("`redact` pattern {} is not a regular expression: {cause}", index + 1))
            })?;
        }
        Ok(())
    }

    /// The environment variable that holds this judge's key, which no job's program should inherit.
    pub fn secret_env(&self) -> Option<&str> {
        self.key_env.as_deref()
    }

    /// Empty if it has none.
    pub(crate) fn key(&self, home: &Path) -> anyhow::Result<Secret> {
        Ok(Secret::read("the judge's key", self.key_env.as_deref(), self.key_file.as_deref(), home)?
            .unwrap_or_default())
    }

    /// Whether it could give this label, in any case.
    pub fn may_give(&self, label: &str) -> bool {
        self.labels.is_empty() || self.labels.iter().any(|own| own.trim().to_lowercase() == label.trim().to_lowercase())
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency.unwrap_or(if self.url.is_some() { ENDPOINT_CONCURRENCY } else { 1 })
    }

    pub fn reuses(&self) -> bool {
        self.reuse.unwrap_or(true)
    }

    /// A hash of all that decides its answers, with a command's own files. Keys, budgets and pace are left out.
    pub fn digest(&self, home: &Path) -> String {
        let mut definition = serde_json::json!({
            "argv": self.argv,
            "files": freeze::program_hashes(&self.argv, home),
            "url": self.url,
            "model": self.model,
            "prompt": self.prompt,
            "labels": self.labels,
            "max_tokens": self.max_tokens,
            "params": self.params,
            "redact": self.redact,
        });
        definition.sort_all_objects();
        blake3::hash(definition.to_string().as_bytes()).to_string()
    }

    fn validate_command(&self, program: &str) -> Result<(), Invalid> {
        if program.trim().is_empty() {
            return Err(Invalid::new("argv", "`argv` names no program"));
        }
        let for_endpoints = [
            ("key_file", self.key_file.is_some()),
            ("prompt", self.prompt.is_some()),
            ("max_tokens", self.max_tokens.is_some()),
            ("params", !self.params.is_empty()),
            ("usd_per_million_input", self.usd_per_million_input.is_some()),
            ("usd_per_million_output", self.usd_per_million_output.is_some()),
        ];
        match for_endpoints.into_iter().find(|(_, set)| *set) {
            Some((key, _)) => Err(Invalid::new(key, format!("`{key}` is for a judge with `url`; remove it"))),
            None => Ok(()),
        }
    }

    fn validate_endpoint(&self, url: &str) -> Result<(), Invalid> {
        web_url(url).map_err(|cause| Invalid::new("url", format!("`url`: {cause}")))?;
        for (key, value) in [("model", &self.model), ("prompt", &self.prompt)] {
            if value.as_deref().is_none_or(|text| text.trim().is_empty()) {
                return Err(Invalid::new(key, format!("a judge with `url` needs `{key}`; add it")));
            }
        }
        if self.key_env.is_some() && self.key_file.is_some() {
            return Err(Invalid::new("key_file", "`key_env` and `key_file` are both set; keep one"));
        }
        if self.max_tokens == Some(0) {
            return Err(Invalid::new("max_tokens", "a reply needs at least 1 token"));
        }
        if let Some((field, why)) = OWN_FIELDS.iter().find(|(field, _)| self.params.contains_key(*field)) {
            return Err(Invalid::new("params", format!("`params` cannot set `{field}`: {why}")));
        }
        Ok(())
    }

    fn validate_budget(&self) -> Result<(), Invalid> {
        let input = self.usd_per_million_input;
        let output = self.usd_per_million_output;
        let amounts = [
            ("max_usd", self.max_usd),
            ("usd_per_call", self.usd_per_call),
            ("usd_per_million_input", input),
            ("usd_per_million_output", output),
        ];
        if let Some((key, _)) = amounts.iter().find(|(_, usd)| usd.is_some_and(|usd| !usd.is_finite() || usd < 0.0)) {
            return Err(Invalid::new(*key, format!("`{key}` must be an amount of 0 or more")));
        }
        if input.is_some() != output.is_some() {
            let key = if input.is_some() { "usd_per_million_input" } else { "usd_per_million_output" };
            return Err(Invalid::new(key, "set both `usd_per_million_input` and `usd_per_million_output`"));
        }
        if self.max_usd.is_some() && self.usd_per_call.is_none() && input.is_none() {
            let tokens = self.url.as_ref().map_or("", |_| ", or `usd_per_million_input` and `usd_per_million_output`");
            return Err(Invalid::new("max_usd", format!("`max_usd` needs prices; add `usd_per_call`{tokens}")));
        }
        if self.timeout.is_some_and(|timeout| timeout.ms() == 0) {
            return Err(Invalid::new("timeout", "`timeout` must be longer than 0s"));
        }
        Ok(())
    }
}
