//! Work that runs on the bench: `argv` commands, and the audits, readouts and reports that need the
//! sealed files. Each dispatch has a thread of its own.

mod audit;
mod readout;
mod report;
mod run_context;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use lantern_base::config;
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_host::dispatch::Dispatch;
use lantern_host::outcome;
use lantern_host::run_folder::RunFolder;
use lantern_jobs::job::Job;
use lantern_jobs::kinds::command::Spec as CommandSpec;
use lantern_jobs::params;
use parking_lot::Mutex;

use crate::coordinator::{Coordinator, Unfetched};
use crate::engine::Ending;
use crate::run::Run;
use run_context::RunContext;

/// The dispatches that this process is working on.
#[derive(Default)]
pub struct Bench(Mutex<BTreeMap<Dispatch, Stop>>);

impl Bench {
    pub fn dispatches(&self) -> std::collections::BTreeSet<Dispatch> {
        self.0.lock().keys().cloned().collect()
    }

    pub fn stop(&self, dispatch: &Dispatch, reason: &str) {
        self.0.lock().get(dispatch).inspect(|stop| stop.cancel(reason));
    }

    /// Another coordinator leads now, and has counted these as lost.
    pub fn abandon_all(&self) {
        std::mem::take(&mut *self.0.lock()).values().for_each(|stop| stop.cancel("another coordinator took over"));
    }
}

pub fn start(coordinator: Arc<Coordinator>, job: Arc<Job>, run: Run) {
    let dispatch = run.dispatch();
    let stop = Stop::after(job.timeout);
    coordinator.bench.0.lock().insert(dispatch.clone(), stop.clone());
    coordinator.runtime.clone().spawn_blocking(move || {
        let ending = std::panic::catch_unwind(AssertUnwindSafe(|| perform(&coordinator, &job, &run, stop)))
            .unwrap_or_else(|_| {
                outcome::new(State::Failed, "the coordinator hit a bug; its log has the details").into()
            });
        // The result waits here for as long as the ledger cannot take it.
        while coordinator.bench.0.lock().contains_key(&dispatch) {
            let ended = dispatch.clone();
            let ending = ending.clone();
            match coordinator.act_blocking(move |engine| engine.ended_on_bench(&ended, ending)) {
                Ok(()) => drop(coordinator.bench.0.lock().remove(&dispatch)),
                Err(_) => std::thread::sleep(Duration::from_millis(500)),
            }
        }
    });
}

fn perform(coordinator: &Coordinator, job: &Job, run: &Run, stop: Stop) -> Ending {
    let mut shop = RunContext::new(coordinator, job, run, RunFolder::of(&coordinator.home, &run.dispatch()), stop);
    let kind: &dyn std::any::Any = &*job.kind;
    let done = shop.folder.prepare().and_then(|()| {
        if let Some(spec) = kind.downcast_ref() {
            command(&shop, spec)
        } else if let Some(spec) = kind.downcast_ref() {
            audit::run(&mut shop, spec)
        } else if let Some(spec) = kind.downcast_ref() {
            readout::run(&mut shop, spec)
        } else if let Some(spec) = kind.downcast_ref() {
            report::run(&mut shop, spec)
        } else {
            anyhow::bail!("a write-back runs on an agent")
        }
    });
    let mut ending = done.unwrap_or_else(|error| match error.downcast::<Unfetched>() {
        // Snapshots come before anything else, so nothing has been spent.
        Ok(Unfetched(outcome)) => Ending { harmless: true, ..outcome.into() },
        Err(error) => shop.unfinished(outcome::of_error(&error, &shop.stop)),
    });
    if let Err(cause) = shop.folder.seal() {
        outcome::spoil(&mut ending.outcome, &format!("{cause:#}"));
        ending.headline = None;
        ending.notice = None;
    }
    ending
}

fn command(shop: &RunContext<'_>, spec: &CommandSpec) -> anyhow::Result<Ending> {
    let home = &shop.coordinator.home;
    let cwd = spec.cwd.as_ref().map_or_else(|| home.clone(), |cwd| config::resolve(home, cwd));
    let mut program = shop.program(spec.argv.as_deref().unwrap_or_default(), &cwd);
    program.argv = params::fill(&program.argv, &shop.job.params(&shop.run.detail.params));
    Ok(lantern_host::command::run(
        &shop.coordinator.supervisors,
        &program,
        shop.run.detail.dry_run,
        &shop.folder,
        &shop.stop,
    )?
    .into())
}
