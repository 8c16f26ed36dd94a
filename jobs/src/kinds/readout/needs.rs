//! What a readout needs.

use std::path::Path;

use lantern_base::config::Invalid;
use lantern_base::names::Target;
use lantern_base::span::Span;

use super::rehearse::rehearse;
use super::{Spec, work};
use crate::freeze::Rules;
use crate::kind::{self, Bench, Criteria, Defaults, Ending, Kind, RunContext, Series};
use crate::review::Reviewed;

impl Kind for Spec {
    fn check(&self, has_agent: bool) -> Result<(), Invalid> {
        kind::refuse_agent(has_agent)?;
        if self.act && self.revert_if.is_empty() {
            return Err(Invalid::new("act", "a readout acts only on the decision `revert`; add `revert_if`"));
        }
        self.validate()
    }

    fn work(&self, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
        work::perform(&self.with_baseline_found(run), run, bench)
    }

    fn finish(&self, reviewed: Reviewed, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
        work::after_review(self, reviewed, run, bench)
    }

    fn defaults(&self) -> Defaults {
        Defaults { timeout: Span::hours(12), ..Defaults::default() }
    }

    fn snapshots(&self) -> &[Target] {
        &self.snapshot
    }

    fn statements(&self) -> Vec<(String, String)> {
        self.sql.iter().map(|text| ("sql".to_owned(), text.clone())).collect()
    }

    fn starts_program(&self) -> bool {
        !self.run.is_empty() || !self.rehearse.is_empty()
    }

    fn judges(&self) -> Vec<&str> {
        self.panel().judges().collect()
    }

    fn correct_labels(&self) -> &[String] {
        &self.correct
    }

    fn rules(&self) -> Option<Rules<'_>> {
        Some(Rules { frozen: &self.frozen, baseline: self.baseline.as_ref(), run: &self.run })
    }

    fn may_undo(&self) -> bool {
        self.act
    }

    fn extension(&self) -> Option<Span> {
        self.extend
    }

    fn consequence(&self) -> Option<&'static str> {
        Some(if self.act {
            "A valid result becomes its series' headline. On `revert`, it undoes the change that it follows."
        } else {
            "A valid result becomes its series' headline."
        })
    }

    fn series(&self) -> Option<Series<'_>> {
        Some(Series { name: self.series.as_deref(), suite: self.suite.as_deref() })
    }

    fn criteria(&self) -> Option<Criteria> {
        let criteria = Criteria { keep_if: self.keep_if.clone(), revert_if: self.revert_if.clone() };
        (criteria != Criteria::default()).then_some(criteria)
    }

    fn check_files(&self, home: &Path) -> anyhow::Result<()> {
        rehearse(self, home)
    }
}
