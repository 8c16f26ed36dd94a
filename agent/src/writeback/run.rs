//! One run of a write-back: rehearsed, live, or the first and then the second.

use std::path::Path;

use anyhow::{Context, ensure};
use lantern_base::names::ChangeId;
use lantern_base::state::State;
use lantern_base::stop::{Halt, Stop};
use lantern_jobs::change::{Change, ChangeKind};
use serde_json::json;

use super::summary::{self, Mode};
use super::{Detail, Done, Order, Writebacks, stores};
use crate::gate::{Gate, Open};
use crate::journal::Record;
use crate::policy::Policy;
use crate::writeback::engine::{Changes, Job, Report, Target, Watch};

impl Writebacks {
    /// An error that holds a [`Halt`] means that the run was stopped, and wrote nothing.
    pub fn run(&self, order: Order, policy: &Policy, gate: &Gate, out: &Path, stop: &Stop) -> anyhow::Result<Done> {
        let open = gate.read().map_err(|closed| Halt::Cancelled(closed.reason))?;
        ensure!(order.spec.input.is_none() || order.input.is_some(), "the job's `input` file did not come with it");
        let rehearses = order.dry_run || open == Open::Shadow;
        let watch = watch(gate, stop, rehearses);
        let scratch = self.scratch()?;
        let mut target = stores::target(policy, &order.spec.store)?;
        let bad_lines = stores::attach(&mut target, policy, &order.spec.attach, scratch.path(), Some(&watch))?;
        let (spec, input, scratch) = (&order.spec, order.input.as_ref(), scratch.path());
        let job = Job { spec, input, period: order.period, target: &target, scratch, out, watch: &watch };

        let (mode, report, change) = if rehearses {
            (if order.dry_run { Mode::DryRun } else { Mode::Shadow }, job.rehearse()?, None)
        } else {
            let first = if order.scheduled { self.rehearse_if_new(&order, &job)? } else { None };
            let (report, change) = self.go_live(&order, &job, stop)?;
            (Mode::Live, Report { proof: first.and_then(|rehearsal| rehearsal.proof), ..report }, change)
        };
        let mut result = serde_json::to_value(&report)?;
        result["change"] = json!(change);
        result["rehearsal"] = json!(rehearses);
        if !bad_lines.is_empty() {
            result["bad_lines"] = json!(bad_lines);
        }
        Ok(Done { summary: summary::of_run(mode, &report), result })
    }

    fn rehearse_if_new(&self, order: &Order, job: &Job<'_>) -> anyhow::Result<Option<Report>> {
        let (key, fingerprint) = (format!("writeback rehearsed {}", order.job), fingerprint(order, job.target)?);
        if self.records.note(&key)?.as_ref() == Some(&fingerprint) {
            return Ok(None);
        }
        let report =
            job.rehearse().context("a new or edited write-back rehearses first, and this one did not go live")?;
        self.records.set_note(&key, &fingerprint)?;
        Ok(Some(report))
    }

    fn go_live(&self, order: &Order, job: &Job<'_>, stop: &Stop) -> anyhow::Result<(Report, Option<ChangeId>)> {
        let _hold = self.interlock.write(&order.job, stop)?;
        let mut change =
            Change::new(ChangeId::random(), ChangeKind::Writeback, vec![order.spec.store.clone()], &order.by);
        let path = self.record_path(&change.id);
        (change.job, change.run) = (Some(order.job.clone()), Some(order.run.clone()));
        change.backups.push(path.to_string_lossy().into());
        let mut record = Record { change, detail: Detail::json(&job.target.store.path) };

        let mut saved = false;
        let applied = job.apply(&path, &mut |changes: &Changes| {
            record.change.outcome = format!("changed {}", summary::of_changes(changes));
            record
                .change
                .facts
                .extend([("changed".into(), json!(changes.changed)), ("tables".into(), json!(changes.tables))]);
            self.records.save(&mut record)?;
            saved = true;
            Ok(())
        });
        match applied {
            Ok(report) if saved => {
                record.change.state = State::Succeeded;
                self.save_committed(&mut record);
                Ok((report, Some(record.change.id)))
            }
            Ok(report) => Ok((report, None)),
            Err(error) => {
                if saved {
                    self.settle(&mut record, Some(&error))?;
                } else {
                    lantern_base::durable::remove(&path)?;
                }
                Err(error)
            }
        }
    }
}

/// A rehearsal may go on under `shadow`. A live run may not.
pub(super) fn watch(gate: &Gate, stop: &Stop, rehearses: bool) -> Watch {
    let gate = gate.clone();
    Watch::new(stop, move || match gate.read() {
        Ok(Open::Shadow) if !rehearses => Err("a switch is on shadow, so nothing was written".into()),
        Ok(_) => Ok(()),
        Err(closed) => Err(closed.reason),
    })
}

/// All that decides what the job does, apart from the data in the stores.
fn fingerprint(order: &Order, target: &Target) -> anyhow::Result<String> {
    let mut hasher = blake3::Hasher::new();
    let permitted = (target.store.path.to_string_lossy(), &target.writable, &target.allow_triggers);
    serde_json::to_writer(&mut hasher, &(&order.spec, &order.input, permitted))?;
    Ok(hasher.finalize().to_hex().to_string())
}
