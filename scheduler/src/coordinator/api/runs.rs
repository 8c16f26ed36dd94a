//! Starting, watching, listing, cancelling and purging runs.

use std::collections::HashMap;

use lantern_agent::work::place::Place;
use lantern_jobs::names::RunId;
use lantern_jobs::state::State;
use lantern_proto::v1;
use tokio::sync::broadcast::error::RecvError;
use tonic::Status;

use super::{Api, Feed, emit, parse};
use crate::coordinator::{Coordinator, driver::status_of};
use crate::engine::{Refusal, RunOrder, Topic};
use crate::home::MOVED_FROM_NOTE;
use crate::ledger::Ledger;
use crate::run::Run;

/// Few at a time, since each can carry megabytes of result.
const PAGE_RUNS: u32 = 25;
const LISTED_FILES: usize = 1000;

impl Api {
    pub async fn run_job(&self, request: v1::RunRequest) -> Result<Feed<v1::Run>, Status> {
        self.notice_edits().await?;
        let v1::RunRequest { job, dry_run, detach, params } = request;
        let order = RunOrder { job, by: self.by.clone(), dry_run, attended: !detach, params };
        let ids = self.coordinator.act(move |engine| engine.run_now(order)).await?;
        Ok(self.watch_runs(ids.iter().map(RunId::to_string).collect(), !detach))
    }

    /// Each run as it is now, and then, if asked, each time that it changes until it ends.
    pub fn watch_runs(&self, ids: Vec<String>, until_ended: bool) -> Feed<v1::Run> {
        let mut topics = self.coordinator.subscribe();
        self.feed(move |api, outlet| async move {
            let (mut stale, mut unfinished) = (ids, HashMap::new());
            loop {
                for id in stale.drain(..) {
                    let run = api.run(&id).await?;
                    let is_news = unfinished.remove(&id).is_none_or(|known| known != run);
                    if run.finished_at.is_none() {
                        unfinished.insert(id, run.clone());
                    }
                    if is_news {
                        emit(&outlet, run).await?;
                    }
                }
                if unfinished.is_empty() || !until_ended {
                    return Ok(());
                }
                match topics.recv().await {
                    Ok(Topic::Run(id)) if unfinished.contains_key(&*id) => stale.push(id.to_string()),
                    Ok(_) => {}
                    Err(RecvError::Lagged(_) | RecvError::Closed) => stale.extend(unfinished.keys().cloned()),
                }
            }
        })
    }

    /// With its files.
    pub async fn run(&self, id: &str) -> Result<v1::Run, Status> {
        let (coordinator, asked) = (self.coordinator.clone(), id.to_owned());
        let found = self
            .coordinator
            .read(move |ledger| ledger.run(&asked)?.map(|run| with_files(&coordinator, ledger, run)).transpose())
            .await?;
        found.ok_or_else(|| status_of(Refusal::no_such_run(id).into()))
    }

    pub(super) async fn stored_run(&self, id: &str) -> Result<Run, Status> {
        let asked = id.to_owned();
        self.coordinator
            .read(move |ledger| ledger.run(&asked))
            .await?
            .ok_or_else(|| status_of(Refusal::no_such_run(id).into()))
    }

    pub async fn list_runs(&self, request: v1::ListRequest) -> Result<Feed<v1::Run>, Status> {
        self.notice_edits().await?;
        Ok(self.feed(move |api, outlet| async move {
            let (mut left, mut before) = (if request.limit == 0 { u32::MAX } else { request.limit }, None);
            while left > 0 {
                let job = request.job.clone();
                let page = api
                    .coordinator
                    .read(move |ledger| ledger.runs(job.as_deref(), before, left.min(PAGE_RUNS), true))
                    .await?;
                let catalog = api.coordinator.catalog();
                match (page.last(), request.job.as_deref()) {
                    (Some(last), _) => (left, before) = (left - page.len() as u32, Some(last.seq)),
                    (None, Some(job)) if before.is_none() && !catalog.jobs.contains_key(job) => {
                        return Err(Status::not_found(catalog.no_such_job(job)));
                    }
                    (None, _) => break,
                }
                for run in page {
                    emit(&outlet, run.view()).await?;
                }
            }
            Ok(())
        }))
    }

    pub async fn cancel(&self, id: &str) -> Result<v1::Run, Status> {
        let (run, by) = (parse(id)?, self.by.clone());
        self.coordinator.act(move |engine| engine.cancel(&run, &by)).await?;
        self.run(id).await
    }

    pub async fn purge(&self, id: &str) -> Result<v1::Purged, Status> {
        let (id, by) = (parse(id)?, self.by.clone());
        let (run, digests) = self.coordinator.act(move |engine| engine.purge(&id, &by)).await?;
        let purging = self.coordinator.blocking(move |coordinator| {
            run.turns().try_for_each(|turn| Place::of(&coordinator.home, &turn).discard())?;
            coordinator.free_unlisted_snapshots()?;
            // The old result is still in the write-ahead log until then.
            coordinator.read_blocking(Ledger::checkpoint)?;
            Ok(v1::Purged {
                run: run.id.to_string(),
                still_shared: digests.into_iter().filter(|digest| coordinator.vault.holds(digest)).collect(),
            })
        });
        purging.await
    }
}

fn with_files(coordinator: &Coordinator, ledger: &mut Ledger, run: Run) -> anyhow::Result<v1::Run> {
    let place = run.turns().rev().map(|turn| Place::of(&coordinator.home, &turn)).find(Place::exists);
    let files_note = if place.is_none() || run.detail.handed_over { absence(coordinator, ledger, &run)? } else { None };
    let listed = place.iter().filter(|_| run.state.has_ended()).flat_map(|place| {
        place.files().unwrap_or_default().into_iter().map(|(name, bytes)| v1::RunFile {
            path: place.out().join(&name).display().to_string(),
            name: name.display().to_string(),
            bytes,
        })
    });
    Ok(v1::Run { files: listed.take(LISTED_FILES).collect(), files_note, ..run.view() })
}

/// Why a run that may have had a log or files does not have them all here.
pub(super) fn absence(coordinator: &Coordinator, ledger: &mut Ledger, run: &Run) -> anyhow::Result<Option<String>> {
    let kept_for = coordinator.settings().retention.files;
    let age_ms = run.finished_at.map_or(0, |at| lantern_jobs::moment::ms_between(at, lantern_jobs::moment::now()));
    let holder = match &run.detail.coordinator {
        None if run.attempt > 0 && coordinator.name.is_some() => ledger.note(MOVED_FROM_NOTE)?,
        named => named.clone(),
    };
    // A running turn sends its whole log to whichever coordinator leads.
    let other = holder.filter(|holder| Some(holder) != coordinator.name.as_ref() && run.state != State::Running);
    Ok(match other {
        _ if run.detail.purged => Some("its snapshots, rows, log and files were purged".into()),
        Some(other) if run.detail.handed_over => Some(format!(
            "it ended after a takeover, so the rest of its log and any files are on the other coordinator, {other}"
        )),
        Some(other) => Some(format!("any log and files are on the other coordinator, {other}")),
        None if run.attempt > 0 && !run.detail.pinned && age_ms > kept_for.ms() => {
            Some(format!("any log and files were pruned after {kept_for}"))
        }
        None => None,
    })
}
