//! What a report needs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lantern_base::config::Invalid;
use lantern_base::names::Target;
use lantern_base::span::Span;

use super::{Spec, work};
use crate::chain;
use crate::kind::{self, Bench, Defaults, Ending, Kind, RunContext};
use crate::review::Reviewed;

impl Kind for Spec {
    fn check(&self, has_agent: bool) -> Result<(), Invalid> {
        kind::refuse_agent(has_agent)?;
        self.validate()
    }

    fn work(&self, run: &RunContext, bench: &mut dyn Bench) -> anyhow::Result<Ending> {
        work::perform(self, run, bench)
    }

    fn finish(&self, reviewed: Reviewed, run: &RunContext, _: &mut dyn Bench) -> anyhow::Result<Ending> {
        work::finish(reviewed, run)
    }

    fn defaults(&self) -> Defaults {
        Defaults { deadline: Some(Span::hours(12)), period: Some(Span::days(7)), ..Defaults::default() }
    }

    fn snapshots(&self) -> &[Target] {
        &self.snapshot
    }

    fn statements(&self) -> Vec<(String, String)> {
        let chances = self.chances.iter().map(|text| ("chances".to_owned(), text.clone()));
        let sections = self.sections.iter().map(|(title, text)| (format!("sections.{title}"), text.clone()));
        chances.chain(sections).collect()
    }

    fn judges(&self) -> Vec<&str> {
        self.panel().judges().collect()
    }

    fn starts_program(&self) -> bool {
        !self.run.is_empty()
    }

    fn paths_of_program(&self, _: &BTreeMap<String, String>) -> Vec<PathBuf> {
        chain::possible_paths(&self.run).collect()
    }

    fn may_restart(&self) -> bool {
        self.run.is_empty()
    }

    fn issues_reports(&self) -> bool {
        true
    }
}
