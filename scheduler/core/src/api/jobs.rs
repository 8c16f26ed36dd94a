//! Looking up, pausing, backfilling and freezing jobs.

use std::sync::Arc;

use indexmap::IndexMap;
use lantern_base::span::Span;
use lantern_jobs::job::Job;
use lantern_proto::v1;
use tonic::Status;

use super::{Api, parse};
use crate::engine::Refusal;

/// A job whose file is gone has neither part, and one whose file was never valid has no definition.
pub struct KnownJob {
    pub status: Option<v1::JobStatus>,
    /// The last good one.
    pub definition: Option<Arc<Job>>,
}

impl Api {
    /// The definition in force, or why there is none.
    pub async fn job(&self, name: String) -> Result<Arc<Job>, Status> {
        self.coordinator.act(move |engine| Ok(engine.job(&name)?)).await
    }

    pub async fn find_job(&self, name: String) -> Result<KnownJob, Status> {
        self.coordinator
            .act(move |engine| Ok(KnownJob { status: engine.status_of_job(&name), definition: engine.job(&name).ok() }))
            .await
    }

    /// What its file says now, if that is valid. The engine is not asked.
    pub fn job_as_written(&self, name: &str) -> Option<Arc<Job>> {
        self.coordinator.catalog().jobs.get(name)?.as_ref().ok().cloned()
    }

    /// The error for a name that no job has, which suggests the nearest.
    pub fn no_such_job(&self, name: &str) -> Status {
        Status::not_found(self.coordinator.catalog().no_such_job(name))
    }

    pub async fn pause(&self, request: v1::PauseRequest) -> Result<v1::JobStatus, Status> {
        self.notice_edits().await?;
        let lasting = request.lasting.as_deref().map(parse).transpose()?;
        let by = self.requester(request.reason.as_deref())?;
        if lasting.is_some_and(|lasting: Span| lasting.ms() == 0) {
            return Err(Status::invalid_argument("a pause must be longer than 0s"));
        }
        let pausing = self.coordinator.act(move |engine| {
            if lasting.is_some()
                && let Some(job) = engine.status_of_job(&request.job)
            {
                check_snooze(&job)?;
            }
            engine.pause(&request.job, lasting, &by)
        });
        pausing.await
    }

    pub async fn resume(&self, order: v1::NamedOrder) -> Result<v1::JobStatus, Status> {
        self.notice_edits().await?;
        let by = self.requester(order.reason.as_deref())?;
        self.coordinator.act(move |engine| engine.resume(&order.name, &by)).await
    }

    pub async fn backfill(&self, request: v1::BackfillRequest) -> Result<v1::Backfilled, Status> {
        self.notice_edits().await?;
        let by = self.requester(request.reason.as_deref())?;
        self.coordinator.act(move |engine| engine.backfill(&request.job, &request.from, &request.to, &by)).await
    }

    pub async fn freeze(&self, order: v1::NamedOrder) -> Result<v1::Frozen, Status> {
        let v1::NamedOrder { name, reason } = order;
        self.notice_edits().await?;
        // What is frozen must be what the file says now, not its last good definition.
        if let Some(Err(broken)) = self.coordinator.catalog().jobs.get(name.as_str()) {
            return Err(Status::invalid_argument(broken));
        }
        let job = self.job(name).await?;
        let name = job.name.clone();
        let by = self.requester(reason.as_deref())?;
        let sealing = self.coordinator.blocking(move |coordinator| {
            let judges = coordinator.settings().judge_digests(&coordinator.home, &job);
            let seal = job.seal(&coordinator.home, judges).and_then(|mut seal| {
                seal.run_files = coordinator.archive(|archive| archive.pins(&job))?;
                Ok(seal)
            });
            seal.map_err(|cause| Refusal::Invalid(format!("{cause:#}")).into())
        });
        let seal = sealing.await?;
        let job = name.to_string();
        let (freeze, times) = self.coordinator.act(move |engine| engine.freeze(&name, seal, &by)).await?;
        let files = freeze.seal.files().map(|(name, hash)| (name.to_owned(), hash));
        let run_files = freeze.seal.run_files.values().map(|it| (format!("{} of {}", it.file, it.run), &*it.digest));
        let seal = serde_json::json!(files.chain(run_files).collect::<IndexMap<_, _>>()).to_string();
        Ok(v1::Frozen {
            job,
            digest: freeze.seal.digest(),
            at: freeze.at.to_string(),
            seal: Some(seal),
            times: times as u32,
        })
    }
}

/// A pause with no end may be all that keeps a job from undoing an undo, so only `resume` ends it.
pub(super) fn check_snooze(job: &v1::JobStatus) -> Result<(), Refusal> {
    if job.paused && job.paused_until.is_none() {
        let name = &job.name;
        let why = format!("the job {name} is paused until it is resumed, and a snooze would end that; resume it first");
        return Err(Refusal::NotNow(why));
    }
    Ok(())
}
