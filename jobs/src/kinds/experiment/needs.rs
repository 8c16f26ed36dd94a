//! What an experiment needs: all that its readout does, and the flag.

use std::path::Path;

use lantern_base::config::Invalid;
use lantern_base::names::Target;
use lantern_base::span::Span;

use super::{Spec, work};
use crate::freeze::Rules;
use crate::kind::{self, Bench, Criteria, Defaults, Ending, Kind, RunContext, Series};
use crate::review::Reviewed;

impl Kind for Spec {
    fn check(&self, has_agent: bool) -> Result<(), Invalid> {
        kind::refuse_agent(has_agent)?;
        self.validate()
    }

    fn work(&self, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
        work::perform(self, run, bench)
    }

    fn finish(&self, reviewed: Reviewed, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
        work::after_review(self, reviewed, run, bench)
    }

    fn defaults(&self) -> Defaults {
        self.readout.defaults()
    }

    fn snapshots(&self) -> &[Target] {
        self.readout.snapshots()
    }

    fn judges(&self) -> Vec<&str> {
        self.readout.judges()
    }

    fn correct_labels(&self) -> &[String] {
        self.readout.correct_labels()
    }

    fn rules(&self) -> Option<Rules<'_>> {
        self.readout.rules()
    }

    fn held_flag(&self) -> Option<(&Target, Vec<&str>)> {
        Some((&self.flag, self.values().into()))
    }

    fn extension(&self) -> Option<Span> {
        self.readout.extension()
    }

    fn consequence(&self) -> Option<&'static str> {
        Some(if self.readout.act {
            "It sets a live flag for each arm, and leaves the winner in place. A valid result becomes its series' headline."
        } else {
            "It sets a live flag for each arm, and then puts it back. A valid result becomes its series' headline."
        })
    }

    fn series(&self) -> Option<Series<'_>> {
        self.readout.series()
    }

    fn criteria(&self) -> Option<Criteria> {
        Some(self.readout.criteria().unwrap_or_default())
    }

    fn check_files(&self, home: &Path) -> anyhow::Result<()> {
        self.readout.check_files(home)
    }
}
