//! The keys of an audit's job file.

use indexmap::IndexMap;
use lantern_base::config::{Invalid, one_or_many};
use lantern_base::names::Target;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::judged::Panel;
use crate::sql;

const LARGEST_SAMPLE: usize = 100_000;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The stores, as `AGENT/STORE`. The first is `main`.
    #[serde(default, deserialize_with = "one_or_many")]
    pub snapshot: Vec<Target>,
    /// A program of the operator's, which gets a private copy of the first store.
    pub run: Option<Vec<String>>,
    /// SQL whose rows go into the result.
    #[serde(default)]
    pub queries: IndexMap<String, String>,
    /// SQL of which each row is a violation, and fails the run.
    #[serde(default)]
    pub checks: IndexMap<String, String>,
    #[serde(default)]
    pub samples: IndexMap<String, SampleSpec>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SampleSpec {
    /// The population.
    pub sql: String,
    pub size: usize,
    /// The same seed and data give the same rows.
    #[serde(default)]
    pub seed: i64,
    /// One or more judges in `lantern.toml`, each of whom labels every row.
    #[serde(default, deserialize_with = "one_or_many")]
    pub judge: Vec<String>,
    /// Who labels the rows that they differ on: another judge, or "operator".
    pub adjudicator: Option<String>,
}

impl SampleSpec {
    pub(super) fn panel(&self) -> Panel<'_> {
        Panel { raters: &self.judge, adjudicator: self.adjudicator.as_deref() }
    }
}

impl Spec {
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.snapshot.is_empty() && self.sql().next().is_none() {
            return Err(Invalid::new("snapshot", "an audit needs a store, as `snapshot = [\"AGENT/STORE\"]`"));
        }
        if self.run.as_ref().is_some_and(Vec::is_empty) {
            return Err(Invalid::new("run", "`run` is empty; start it with the program to run"));
        }
        if let Some((name, _)) = self.samples.iter().find(|(_, sample)| !(1..=LARGEST_SAMPLE).contains(&sample.size)) {
            return Err(Invalid::new(
                format!("samples.{name}.size"),
                format!("`size` must be from 1 to {LARGEST_SAMPLE}"),
            ));
        }
        self.samples.iter().try_for_each(|(name, sample)| sample.panel().validate(&format!("samples.{name}.")))?;
        self.sql().try_for_each(|(key, text)| sql::check_is_sql(key, text))
    }

    /// Each SQL text, with its key.
    pub(super) fn sql(&self) -> impl Iterator<Item = (String, &str)> {
        (self.queries.iter().map(|(name, text)| (format!("queries.{name}"), text.as_str())))
            .chain(self.checks.iter().map(|(name, text)| (format!("checks.{name}"), text.as_str())))
            .chain(self.samples.iter().map(|(name, sample)| (format!("samples.{name}"), sample.sql.as_str())))
    }
}
