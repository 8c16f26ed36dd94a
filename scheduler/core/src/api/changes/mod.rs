//! The changes that agents have reported.

mod orders;
mod undo;
mod undo_since;

use lantern_base::state::State;
use lantern_jobs::change::ChangeKind;
use lantern_proto::v1;
use serde_json::json;
use tonic::Status;

use super::Api;
use crate::ledger::{AgentChange, Ledger};

/// A change, with what the coordinator did about it.
pub struct KnownChange {
    pub reported: AgentChange,
    /// The write-back that an undo has paused.
    pub paused_job: Option<String>,
    /// Who cancelled it, if it went ahead all the same.
    pub late_cancel: Option<String>,
}

impl Api {
    pub async fn change(&self, id: &str) -> Result<KnownChange, Status> {
        let found = self.find_change(id).await?;
        found.ok_or_else(|| Status::not_found(format!("there is no change {id:?}; `lantern changes` lists them")))
    }

    pub async fn change_view(&self, id: &str) -> Result<v1::Change, Status> {
        self.change(id).await.map(view)
    }

    async fn find_change(&self, id: &str) -> Result<Option<KnownChange>, Status> {
        let id = id.to_owned();
        self.coordinator.read(move |ledger| ledger.change(&id)?.map(|found| complete(ledger, found)).transpose()).await
    }

    /// Those that are under way, or have a revert to come.
    pub async fn open_changes(&self) -> Result<Vec<AgentChange>, Status> {
        self.coordinator.read(Ledger::open_changes).await
    }

    /// Newest first, as their agents reported them.
    pub async fn latest_changes(&self, limit: u32) -> Result<Vec<AgentChange>, Status> {
        self.coordinator.read(move |ledger| ledger.changes(limit)).await
    }

    /// Newest first.
    pub async fn changes(&self, limit: u32) -> Result<Vec<v1::Change>, Status> {
        let limit = if limit == 0 { u32::MAX } else { limit };
        let list = move |ledger: &mut Ledger| {
            ledger.changes(limit)?.into_iter().map(|found| complete(ledger, found).map(view)).collect()
        };
        self.coordinator.read(list).await
    }
}

pub(super) fn unseen(ledger: &mut Ledger) -> anyhow::Result<Vec<v1::Change>> {
    ledger.unseen_changes()?.into_iter().map(|found| complete(ledger, found).map(view)).collect()
}

fn complete(ledger: &mut Ledger, reported: AgentChange) -> anyhow::Result<KnownChange> {
    let is_undo = reported.change.kind == ChangeKind::Undo;
    let paused_job = if is_undo { ledger.note(&format!("paused by {}", reported.change.id))? } else { None };
    let went_ahead = reported.change.state == State::Succeeded;
    let late_cancel = if went_ahead { ledger.note(&format!("cancel of {}", reported.change.id))? } else { None };
    Ok(KnownChange { reported, paused_job, late_cancel })
}

fn view(KnownChange { reported: AgentChange { agent, change }, paused_job, late_cancel }: KnownChange) -> v1::Change {
    let cancel = late_cancel.map(|by| format!("; the cancel by {by} came too late")).unwrap_or_default();
    let pause = paused_job.as_ref().map(|job| {
        format!("; the job {job} is paused, so that it does not write this again, until `lantern resume {job}`")
    });
    let cause = (change.state != State::Succeeded).then_some(&change.outcome);
    let reason = change.why.iter().chain(cause).cloned().reduce(|why, cause| format!("{why}; {cause}"));
    v1::Change {
        id: change.id.to_string(),
        kind: json!(change.kind).as_str().unwrap_or_default().to_owned(),
        target: change.names.iter().map(|name| format!("{agent}/{name}")).collect::<Vec<_>>().join(" "),
        state: change.state.to_string(),
        reason,
        by: change.by,
        at: change.at.to_string(),
        backup: change.backups.first().cloned(),
        backups: change.backups,
        outcome: format!("{}{}{cancel}", change.outcome.trim_end_matches('.'), pause.unwrap_or_default()),
        forced: change.forced,
        revert_at: change.revert_at.map(|at| at.to_string()),
        undoes: change.undoes.map(|id| id.to_string()),
        undone_by: change.undone_by.map(|id| id.to_string()),
        run: change.run.map(|id| id.to_string()),
        facts: Some(json!(change.facts).to_string()),
        paused_job,
    }
}
