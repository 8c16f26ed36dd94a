//! What the coordinator does for the work on its bench.

use std::path::Path;
use std::sync::Arc;

use lantern_base::names::{JobName, Target};
use lantern_base::stop::Stop;
use lantern_host::dispatch::Dispatch;
use lantern_host::process::Supervisors;
use lantern_jobs::freeze::Freeze;
use lantern_jobs::job::Job;
use lantern_jobs::kind::Ending;

use super::Coordinator;
use super::fetch::Purpose;
use crate::bench::{Fetched, Services};
use crate::chain::Gathered;
use crate::run::Run;
use crate::settings::Settings;

impl Services for Coordinator {
    fn home(&self) -> &Path {
        &self.home
    }

    fn settings(&self) -> Arc<Settings> {
        Coordinator::settings(self)
    }

    fn supervisors(&self) -> &Supervisors {
        &self.supervisors
    }

    fn runtime(&self) -> &tokio::runtime::Handle {
        &self.runtime
    }

    fn fetch_for(&self, run: &Run, store: &Target, pinned: bool, stop: &Stop) -> anyhow::Result<Fetched> {
        let purpose = Purpose::Run { job: &run.job, run: &run.id, pinned };
        self.fetch(store, purpose, stop, &mut |_, _| {})
    }

    fn gather_for(&self, job: &Job, run: &Run) -> anyhow::Result<Gathered> {
        let gathered = self.archive(|archive| archive.gather(job, run))?;
        let dispatch = run.dispatch();
        let provenance = gathered.provenance.clone();
        self.act_blocking(move |engine| engine.taken_on_bench(&dispatch, provenance))?;
        Ok(gathered)
    }

    fn reread(&self, job: &JobName) -> Option<Arc<Job>> {
        self.refresh_catalog().jobs.get(job)?.clone().ok()
    }

    fn freezes_of(&self, job: &JobName) -> anyhow::Result<Vec<Freeze>> {
        self.read_blocking(|ledger| ledger.freezes(job))
    }

    fn results_before(&self, run: &Run, most: u32) -> anyhow::Result<Vec<serde_json::Value>> {
        self.read_blocking(|ledger| ledger.earlier_results(&run.job, run.scheduled_at, most))
    }

    fn tell_progress(&self, dispatch: Dispatch, words: String) {
        let _ = self.act_blocking(move |engine| engine.progressed_on_bench(&dispatch, &words));
    }

    fn record(&self, dispatch: Dispatch, ending: Ending) -> anyhow::Result<()> {
        Ok(self.act_blocking(move |engine| engine.ended_on_bench(&dispatch, ending))?)
    }
}
