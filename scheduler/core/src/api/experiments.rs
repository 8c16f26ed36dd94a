//! The experiment record: every run of an experiment, or of a readout that has criteria, with what it decided.

use std::collections::BTreeMap;

use lantern_base::state::State;
use lantern_jobs::kind::Criteria;
use lantern_jobs::result::RunResult;
use lantern_proto::v1;
use tonic::Status;

use super::{Api, Feed, emit};
use crate::ledger::Ledger;
use crate::run::{Run, Withdrawal};

/// Each is read with its result.
const PAGE_RUNS: u32 = 100;

/// A stretch of the record, newest first.
pub struct Experiments {
    pub entries: Vec<v1::Experiment>,
    /// Where to go on from, unless this is the end.
    pub older: Option<i64>,
}

impl Api {
    /// The whole record, newest first.
    pub fn list_experiments(&self) -> Feed<v1::Experiment> {
        self.feed(|api, outlet| async move {
            let mut before = None;
            loop {
                let Experiments { entries, older } = api.experiments(before, PAGE_RUNS as usize).await?;
                for entry in entries {
                    emit(&outlet, entry).await?;
                }
                if older.is_none() {
                    return Ok(());
                }
                before = older;
            }
        })
    }

    /// From the newest, or from where an earlier stretch ended.
    pub async fn experiments(&self, before: Option<i64>, most: usize) -> Result<Experiments, Status> {
        let listing = self.coordinator.act(|engine| {
            Ok(engine.jobs().filter_map(|job| Some((job.name.to_string(), job.kind.criteria()?))).collect())
        });
        let planned: BTreeMap<String, Criteria> = listing.await?;
        self.coordinator.read(move |ledger| stretch(ledger, &planned, before.unwrap_or(i64::MAX), most)).await
    }
}

fn stretch(
    ledger: &mut Ledger,
    planned: &BTreeMap<String, Criteria>,
    mut before: i64,
    most: usize,
) -> anyhow::Result<Experiments> {
    let jobs: Vec<&str> = planned.keys().map(String::as_str).collect();
    let mut entries = Vec::new();
    loop {
        let runs = ledger.started_runs_of_frozen_jobs(&jobs, before, PAGE_RUNS)?;
        if runs.is_empty() {
            return Ok(Experiments { entries, older: None });
        }
        for run in runs {
            let seq = run.seq;
            let planned = planned.get(&*run.job);
            if let Some(entry) = entry(run, planned) {
                if entries.len() == most {
                    return Ok(Experiments { entries, older: Some(before) });
                }
                entries.push(entry);
            }
            before = seq;
        }
    }
}

/// `planned` is what the job's file says now. It stands in for a run that has no criteria on record.
fn entry(run: Run, planned: Option<&Criteria>) -> Option<v1::Experiment> {
    if run.detail.dry_run || run.state == State::Skipped {
        return None;
    }
    let result = run.result.as_deref().and_then(RunResult::read);
    let scoring = result.as_ref().and_then(RunResult::readout).and_then(|readout| readout.scoring.as_ref());
    let criterion = |rule: &str, criterion: &str, holds| v1::Criterion {
        rule: rule.to_owned(),
        criterion: criterion.to_owned(),
        holds,
    };
    let criteria: Vec<v1::Criterion> = match scoring.and_then(|scoring| scoring.criteria.as_ref()) {
        Some(tested) if tested.is_empty() && run.detail.criteria.is_none() => return None,
        Some(tested) => tested.iter().map(|tested| criterion(&tested.rule, &tested.criterion, tested.holds)).collect(),
        None => {
            run.detail.criteria.as_ref().or(planned)?.all().map(|(rule, text)| criterion(rule, text, None)).collect()
        }
    };
    let decision = scoring.and_then(|scoring| scoring.decision).filter(|_| run.state == State::Succeeded);
    Some(v1::Experiment {
        job: run.job.to_string(),
        run: run.id.to_string(),
        at: run.started_at.unwrap_or(run.scheduled_at).to_string(),
        state: run.state.to_string(),
        decision: decision.map(|decision| decision.as_str().to_owned()),
        reason: run.reason,
        criteria,
        changes: result.iter().filter_map(RunResult::change).map(ToString::to_string).collect(),
        withdrawn: run.detail.withdrawal.as_ref().map(Withdrawal::view),
    })
}
