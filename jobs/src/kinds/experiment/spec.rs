//! The keys of an experiment's job file.

use lantern_base::config::{Invalid, Scalar};
use lantern_base::names::Target;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::headline::Statistic;
use crate::kinds::readout;

const MOST_REPEATS: u32 = 100;

/// A comparison of two values of a flag, item by item, whose rules are frozen before its result exists.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Spec {
    /// The flag that tells the arms apart, as AGENT/FLAG.
    pub flag: Target,
    /// The flag's value in each arm.
    pub arms: Arms,
    /// How many times the program runs in each arm. 1 unless set.
    pub repeats: Option<u32>,
    #[schemars(flatten)]
    pub readout: readout::Spec,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arms {
    pub control: Scalar,
    pub treated: Scalar,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arm {
    Control,
    Treated,
}

impl Arm {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Treated => "treated",
        }
    }
}

impl Spec {
    pub fn repeats(&self) -> u32 {
        self.repeats.unwrap_or(1)
    }

    pub fn value(&self, arm: Arm) -> &str {
        match arm {
            Arm::Control => &self.arms.control.0,
            Arm::Treated => &self.arms.treated.0,
        }
    }

    pub fn values(&self) -> [&str; 2] {
        [self.value(Arm::Control), self.value(Arm::Treated)]
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let readout = &self.readout;
        let repeats = format!("`repeats` must be from 1 to {MOST_REPEATS}");
        let has_no_criteria = readout.keep_if.is_empty() && readout.revert_if.is_empty();
        let faults = [
            (self.arms.control == self.arms.treated, "arms", "both arms have the same value; give each its own"),
            (!(1..=MOST_REPEATS).contains(&self.repeats()), "repeats", repeats.as_str()),
            (readout.statistic != Statistic::Paired, "statistic", "an experiment is always `paired`; remove this"),
            (readout.sql.is_some(), "sql", "an experiment takes its rows from `run`, once for each arm; remove `sql`"),
            (readout.baseline.is_some(), "baseline", "the control arm is an experiment's baseline; remove this"),
            (readout.act && has_no_criteria, "act", "`act` needs a decision; add `keep_if` or `revert_if`"),
            (readout.run.is_empty(), "run", "an experiment needs a program for its arms; add run = [\"PROGRAM\"]"),
        ];
        match faults.into_iter().find(|(is_wrong, ..)| *is_wrong) {
            Some((_, key, cause)) => Err(Invalid::new(key, cause)),
            None => readout.validate(),
        }
    }
}
