//! Holding a readout back on a coordinator that lacks its sealed files, which lantern never copies.

use std::collections::HashMap;

use jiff::Timestamp;
use lantern_base::moment::plus_ms;
use lantern_base::names::{JobName, RunId};
use lantern_jobs::job::Job;

use crate::engine::batch::{Batch, Effect};
use crate::planner::{Cause, Decision};
use crate::run::{Origin, Run};

const BETWEEN_CHECKS_MS: i64 = 5000;

/// The latest check of the disk for each run that waits on one.
#[derive(Default)]
pub struct SealedFiles(HashMap<RunId, Check>);

struct Check {
    job: JobName,
    /// Tells the freeze whose files were asked about from a later one.
    frozen_at: Timestamp,
    asked_ms: i64,
    finding: Finding,
}

enum Finding {
    Awaited,
    Absent(String),
    /// This one does not go stale. Otherwise a run on a busy bench would lose its room at each new check.
    AllHere,
}

impl SealedFiles {
    /// For a run that could otherwise start on the coordinator named `here`. It is asked before a run is
    /// dispatched, since every dispatch goes on record and the wait can last days.
    pub fn decide(&mut self, batch: &mut Batch, here: &str, job: &Job, run: &Run) -> anyhow::Result<Decision> {
        if !job.kind.needs_freeze() || run.detail.origin == Origin::Manual {
            return Ok(Decision::Start);
        }
        let freeze = batch.ledger.freezes(&job.name)?.pop();
        let Some(freeze) = freeze.filter(|freeze| freeze.coordinator != here) else { return Ok(Decision::Start) };
        let now = batch.now();
        let now_ms = batch.clock.monotonic_ms();
        let wait = |ms, reason| Ok(Decision::Wait(Cause::Rest(plus_ms(now, ms)), reason));
        if let Some(check) = self.0.get(&run.id) {
            let is_current = check.frozen_at == freeze.at;
            let fresh_for_ms = check.asked_ms + BETWEEN_CHECKS_MS - now_ms;
            match &check.finding {
                Finding::Awaited => return wait(BETWEEN_CHECKS_MS, run.reason.clone()),
                Finding::AllHere if is_current => return Ok(Decision::Start),
                Finding::Absent(file) if is_current && fresh_for_ms > 0 => {
                    let reason = format!(
                        "waiting, because the frozen file {file} is not on this coordinator ({here}); \
                         lantern never copies sealed files, so copy it here"
                    );
                    return wait(fresh_for_ms, reason);
                }
                Finding::AllHere | Finding::Absent(_) => {}
            }
        }
        // The job's own file is here, or it would not be defined.
        let files = freeze.seal.files().map(|(file, _)| file).filter(|file| !file.starts_with("jobs/"));
        batch.after_commit(Effect::CheckSealedFiles(run.id.clone(), files.map(str::to_owned).collect()));
        let check = Check { job: job.name.clone(), frozen_at: freeze.at, asked_ms: now_ms, finding: Finding::Awaited };
        self.0.insert(run.id.clone(), check);
        wait(BETWEEN_CHECKS_MS, run.reason.clone())
    }

    /// Gives the job to look at again, if its run still waits.
    pub fn checked(&mut self, run: &RunId, first_absent: Option<String>) -> Option<&JobName> {
        let check = self.0.get_mut(run)?;
        check.finding = first_absent.map_or(Finding::AllHere, Finding::Absent);
        Some(&check.job)
    }

    /// The run has started or ended.
    pub fn forget(&mut self, run: &RunId) {
        self.0.remove(run);
    }
}
