//! The keys of a `report` job.

use indexmap::IndexMap;
use lantern_base::config::{Invalid, one_or_many};
use lantern_base::names::Target;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::judged::Panel;

const DEFAULT_SAMPLE: usize = 10;
/// Sampled rows are held in memory, and each is a call to the judge.
const LARGEST_SAMPLE: usize = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The stores to copy, as `AGENT/STORE`. The first is `main`.
    #[serde(default, deserialize_with = "one_or_many")]
    pub snapshot: Vec<Target>,
    /// SQL that gives `id`, `family`, `at` and `result`, and perhaps `severity`, `verifier` and `why`.
    pub chances: Option<String>,
    /// In place of `chances`: a program that writes those columns to `$LANTERN_OUT/rows.csv` or `rows.jsonl`.
    #[serde(default, deserialize_with = "one_or_many")]
    pub run: Vec<String>,
    /// Families that are listed even with no chances.
    #[serde(default, deserialize_with = "one_or_many")]
    pub families: Vec<String>,
    /// One or more judges in `lantern.toml`, each of whom re-judges a sample.
    #[serde(default, deserialize_with = "one_or_many")]
    pub judge: Vec<String>,
    /// Who labels the rows that they differ on: another judge, or "operator".
    pub adjudicator: Option<String>,
    /// How many rows of each family the judge sees, repeats first. 10 unless set.
    pub sample: Option<usize>,
    /// The same seed and rows give the same sample. 0 unless set.
    #[serde(default)]
    pub seed: u64,
    /// More tables: a title and its SQL.
    #[serde(default)]
    pub sections: IndexMap<String, String>,
}

impl Spec {
    pub fn validate(&self) -> Result<(), Invalid> {
        let refuse = |key: &str, cause: &str| Err(Invalid::new(key, cause));
        match (&self.chances, self.run.first()) {
            (None, None) => return refuse("chances", "a report needs its rows; add `chances` (SQL) or `run`"),
            (Some(_), Some(_)) => return refuse("run", "`chances` and `run` both give the rows; keep one"),
            (Some(sql), None) if sql.trim().is_empty() => {
                return refuse("chances", "`chances` is empty; write a query");
            }
            (None, Some(program)) if program.trim().is_empty() => return refuse("run", "`run` names no program"),
            _ => {}
        }
        if self.families.iter().any(|family| family.trim().is_empty()) {
            return refuse("families", "a family's name is blank; name it or remove it");
        }
        if self.sample.is_some_and(|rows| rows > LARGEST_SAMPLE) {
            return refuse("sample", &format!("`sample` is too large; the most is {LARGEST_SAMPLE} rows a family"));
        }
        self.panel().validate("")?;
        self.sections.iter().try_for_each(|(title, text)| crate::sql::check_is_sql(format!("sections.{title}"), text))
    }

    pub(super) fn panel(&self) -> Panel<'_> {
        Panel { raters: &self.judge, adjudicator: self.adjudicator.as_deref() }
    }

    /// How many rows of each family a judge sees.
    pub fn sample_rows(&self) -> usize {
        self.sample.unwrap_or(DEFAULT_SAMPLE)
    }
}
