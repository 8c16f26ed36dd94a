//! Readouts on real files, in a scratch home.

mod freezing;
mod paired;
mod rates;
mod scoring;
mod starting;
mod validity;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::rehearse::rehearse;
use super::score::{Scored, score};
use super::*;
use crate::headline::Headline;
use crate::period::Period;

const PRE: &str = include_str!("../../../../tests/cases/did-pre.csv");
const DELAYED: &str = include_str!("../../../../tests/cases/did-delayed.csv");
const IMMEDIATE: &str = include_str!("../../../../tests/cases/did-immediate.csv");
const DID: &str = "statistic = 'did'\nbaseline = 'pre.csv'\n";

struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write("pre.csv", PRE);
        fs::create_dir(home.path().join("out")).unwrap();
        home
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    fn program(&self, name: &str, text: &str) {
        fs::set_permissions(self.write(name, text), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// The text with this home's path taken out.
    fn local(&self, text: impl std::fmt::Display) -> String {
        format!("{text:#}").replace(&format!("{}/", self.path().display()), "")
    }

    fn score(&self, keys: &str) -> Result<Scored, String> {
        let scored = score(&spec(keys), self.path(), &self.path().join("out"), None, period());
        scored.map_err(|error| self.local(error))
    }

    fn score_csv(&self, keys: &str, rows: &str) -> Result<Scored, String> {
        self.write("out/rows.csv", rows);
        self.score(keys)
    }
}

fn spec(keys: &str) -> Spec {
    toml::from_str(keys).unwrap()
}

fn period() -> Period {
    Period { since: jiff::Timestamp::from_second(10).unwrap(), until: jiff::Timestamp::from_second(20).unwrap() }
}

fn valid(scored: Result<Scored, String>) -> (String, Value, Option<Headline>) {
    match scored {
        Ok(Scored::Valid { summary, result, headline }) => {
            let stored = serde_json::json!(result);
            assert_eq!(serde_json::from_value::<Scoring>(stored.clone()).unwrap(), result);
            (summary, stored, headline)
        }
        other => panic!("not valid: {other:?}"),
    }
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= tolerance, "{found} is not {expected}");
}

#[test]
fn a_faulty_job_file_is_refused_at_the_key_at_fault() {
    for (keys, key, cause) in [
        ("", "run", "needs rows"),
        ("run = 'x'\nsql = 'SELECT 1'", "sql", "remove one"),
        ("sql = 'SELECT 1'\nstatistic = 'external'", "statistic", "needs a scorer"),
        ("run = ['']", "run", "name is empty"),
        ("run = 'x'\nrehearse = 'x'", "rehearse", "would spend"),
        ("run = 'x'\ninterval = 't'", "interval", "does not fit"),
        ("run = 'x'\nstatistic = 'did'\nmetrics = 'a'", "metrics", "only `rate` and `paired`"),
        ("run = 'x'\nmetrics = ['a', 'A']", "metrics", "there twice"),
        ("run = 'x'\nmetrics = 'weight'", "metrics", "cannot be scored"),
        ("run = 'x'\nmetrics = 'a b'", "metrics", "write _ for a space"),
        ("run = 'x'\nmetrics = 'wrong'\nkeep_if = 'wrnog.low > 0'", "keep_if", "the nearest is `wrong.low`"),
        ("run = 'x'\nkeep_if = 'correct.p < 0.05'", "keep_if", "no figure `correct.p`"),
        ("run = 'x'\nkeep_if = 'difference > 0'", "keep_if", "no figure `difference`"),
        ("run = 'x'\nkeep_if = 'correct.rows > 5%'", "keep_if", "leave out the %"),
        ("run = 'x'\nseries = ' '", "series", "is empty"),
        ("run = 'x'\nexpect_rows = 0", "expect_rows", "at least 1"),
        ("run = 'x'\nextend = '0s'", "extend", "longer"),
        ("run = 'x'\nkeep_if = 'lwo > 0'", "keep_if", "the nearest is `low`"),
        ("run = 'x'\nkeep_if = 'treated_pre > 0'", "keep_if", "no figure `treated_pre`"),
        ("run = 'x'\nkeep_if = 'score > 50%'", "keep_if", "leave out the %"),
        ("run = 'x'\nrevert_if = 'low'", "revert_if", "compares nothing"),
        ("run = 'x'\nrevert_if = '1 > 0'", "revert_if", "names no figure"),
        ("run = 'x'\nrevert_if = 'low > 0 and high < 1'", "revert_if", "one comparison"),
    ] {
        let invalid = spec(keys).validate().unwrap_err();
        assert!(invalid.key == key && invalid.cause.contains(cause), "{keys}: {invalid:?}");
    }
}

#[test]
fn a_spec_survives_being_stored() {
    let spec = spec("run = 'x'\nsnapshot = 'a/b'\nextend = '7d'\nstatistic = 'external'\nkeep_if = 'a.rate >= b.rate'");
    assert_eq!(spec.validate(), Ok(()));
    assert_eq!(serde_json::from_value::<Spec>(serde_json::to_value(&spec).unwrap()).unwrap(), spec);
}
