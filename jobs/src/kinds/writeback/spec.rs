//! The keys of a write-back's job file.

use lantern_base::config::{Invalid, one_or_many};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlite3_parser::ast::{Cmd, Stmt};
use sqlite3_parser::lexer::sql::Parser;
use sqlite3_parser::{Bump, FallibleIterator};

use crate::chain::RowsFile;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The store to write to, by its name in `agent.toml`.
    pub store: String,
    /// More stores to read, each reachable by its name.
    #[serde(default, deserialize_with = "one_or_many")]
    pub attach: Vec<String>,
    /// A CSV or JSON Lines file on the bench, or a run's, sent along as the table `input`.
    pub input: Option<RowsFile>,
    /// `UPDATE` statements, run in order after `[outcome]`, in the same transaction.
    #[serde(default, deserialize_with = "one_or_many")]
    pub sql: Vec<String>,
    /// Labels each row `helped`, `hurt`, `mixed` or `none`.
    pub outcome: Option<Outcome>,
    /// Refuses a run that would change more rows than this.
    pub max_changes: Option<u64>,
    /// Keeps each rehearsal's copy of the store, as the run's file `rehearsal.db`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_copy: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    /// The table whose rows get a label.
    pub table: String,
    /// The column that tells its rows apart, or a list of them.
    #[serde(deserialize_with = "one_or_many")]
    pub key: Vec<String>,
    /// The column that takes the label.
    pub column: String,
    /// A query for `key` and any of `work`, `message` and `recurrences`. A key may have several rows.
    /// The columns of a composite key go by their own names.
    pub signals: String,
    /// The phrases that are a good verdict, in place of the built-in ones. `"..."` in the list keeps those too.
    #[serde(default = "built_in", deserialize_with = "one_or_many")]
    pub good_phrases: Vec<String>,
    /// The phrases that are a bad verdict, in place of the built-in ones. `"..."` in the list keeps those too.
    #[serde(default = "built_in", deserialize_with = "one_or_many")]
    pub bad_phrases: Vec<String>,
    /// The words that the store uses for how a piece of work ended.
    #[serde(default)]
    pub work: WorkWords,
}

/// Letter case does not matter, and a space, `-` and `_` are alike.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkWords {
    /// The work finished well: a good signal.
    #[serde(deserialize_with = "one_or_many")]
    pub ok: Vec<String>,
    /// The work was rejected: a bad signal.
    #[serde(deserialize_with = "one_or_many")]
    pub rejected: Vec<String>,
    /// The work timed out: a bad signal.
    #[serde(deserialize_with = "one_or_many")]
    pub timed_out: Vec<String>,
    /// Words that are no signal, and are not to be counted as unknown.
    #[serde(deserialize_with = "one_or_many")]
    pub ignore: Vec<String>,
}

/// In a list of phrases, stands for the built-in ones.
pub(super) const BUILT_IN: &str = "...";

fn built_in() -> Vec<String> {
    vec![BUILT_IN.into()]
}

impl Default for WorkWords {
    fn default() -> Self {
        Self {
            ok: vec!["ok".into()],
            rejected: vec!["rejected".into()],
            timed_out: vec!["timed_out".into()],
            ignore: Vec::new(),
        }
    }
}

impl Spec {
    pub fn validate(&self) -> Result<(), Invalid> {
        filled("store", &self.store)?;
        for (index, name) in self.attach.iter().enumerate() {
            filled("attach", name)?;
            let mut earlier = self.attach[..index].iter().chain([&self.store]);
            if earlier.any(|other| other.eq_ignore_ascii_case(name)) {
                return Err(Invalid::new("attach", format!("the store {name:?} is named twice; name it once")));
            }
            if ["main", "temp"].iter().any(|taken| taken.eq_ignore_ascii_case(name)) {
                return Err(Invalid::new("attach", format!("SQLite keeps the name {name:?}; rename the store")));
            }
        }
        if self.sql.is_empty() && self.outcome.is_none() {
            return Err(Invalid::new("sql", "a write-back needs `sql`, an [outcome] table, or both"));
        }
        self.sql.iter().try_for_each(|text| filled("sql", text))?;
        self.outcome.as_ref().map_or(Ok(()), Outcome::validate)
    }

    /// The statements that the guard refuses on any store, whatever `agent.toml` allows.
    pub(super) fn refused_statements(&self) -> Vec<Invalid> {
        let refusal = |(index, text): (usize, &String)| {
            let arena = Bump::new();
            let mut statements = Parser::new(&arena, text.as_bytes());
            // A fault of syntax is left for SQLite, which explains it better.
            let fault = match statements.next().ok()?? {
                Cmd::Stmt(Stmt::Update { .. } | Stmt::Select(_)) => {
                    statements.next().ok()?.map(|_| "holds several statements; write one to a string")?
                }
                _ => "is refused: a write-back may only update columns; write an UPDATE",
            };
            Some(Invalid::new("sql", format!("`sql` statement {} {fault}", index + 1)))
        };
        self.sql.iter().enumerate().filter_map(refusal).collect()
    }
}

impl Outcome {
    fn validate(&self) -> Result<(), Invalid> {
        filled("outcome.table", &self.table)?;
        filled("outcome.column", &self.column)?;
        filled("outcome.signals", &self.signals)?;
        filled("outcome.key", self.key.first().map_or("", String::as_str))?;
        self.key.iter().try_for_each(|column| filled("outcome.key", column))?;
        if self.key.iter().any(|key| key.eq_ignore_ascii_case(&self.column)) {
            return Err(Invalid::new("outcome.column", "the label would overwrite the key; name another column"));
        }
        for (key, phrases) in [("good_phrases", &self.good_phrases), ("bad_phrases", &self.bad_phrases)] {
            if phrases.iter().any(|phrase| phrase.trim().is_empty()) {
                return Err(Invalid::new(format!("outcome.{key}"), "a phrase is blank; remove it"));
            }
        }
        let also_bad = |good: &&String| self.bad_phrases.iter().any(|bad| bad.to_lowercase() == good.to_lowercase());
        if let Some(phrase) = self.good_phrases.iter().filter(|phrase| *phrase != BUILT_IN).find(also_bad) {
            return Err(Invalid::new("outcome.bad_phrases", format!("{phrase:?} is a good phrase too; keep one")));
        }
        self.work.validate()
    }
}

impl WorkWords {
    /// The form in which words are compared.
    pub(super) fn fold(word: &str) -> String {
        word.trim().to_lowercase().replace([' ', '-'], "_")
    }

    fn validate(&self) -> Result<(), Invalid> {
        let lists =
            [("ok", &self.ok), ("rejected", &self.rejected), ("timed_out", &self.timed_out), ("ignore", &self.ignore)];
        let mut meanings = std::collections::HashMap::new();
        for (key, word) in lists.iter().flat_map(|(key, words)| words.iter().map(move |word| (*key, word))) {
            if let Some(other) = meanings.insert(Self::fold(word), key).filter(|other| *other != key) {
                let cause = format!("{word:?} is under both `{other}` and `{key}`; keep one");
                return Err(Invalid::new(format!("outcome.work.{key}"), cause));
            }
        }
        Ok(())
    }
}

fn filled(key: &str, text: &str) -> Result<(), Invalid> {
    if text.trim().is_empty() { Err(Invalid::new(key, format!("`{key}` is blank; fill it in"))) } else { Ok(()) }
}
