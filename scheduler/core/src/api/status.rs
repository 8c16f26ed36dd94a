//! `status`, with the parts that the engine does not hold.

use std::sync::Arc;

use jiff::Timestamp;
use lantern_base::disk;
use lantern_base::moment::{self, ms_between};
use lantern_jobs::job::Job;
use lantern_proto::v1;
use tonic::Status;

use super::{Api, changes, channels};
use crate::coordinator::Coordinator;
use crate::engine::Warning;
use crate::ledger::{AgentChange, Location};

/// A timed revert shows as overdue this long after its time.
const REVERT_GRACE_MS: i64 = 2000;

impl Api {
    pub async fn status(&self) -> Result<v1::Status, Status> {
        self.status_with(|_| true).await
    }

    /// Only what the engine holds: no channels, and none of the warnings that take reading files to find.
    pub async fn quick_status(&self) -> Result<v1::Status, Status> {
        let (mut status, warnings) = self.coordinator.act(|engine| Ok((engine.status(), engine.warnings()))).await?;
        status.warnings.extend(warnings.iter().map(ToString::to_string));
        Ok(status)
    }

    pub async fn agents(&self) -> Result<Vec<v1::AgentStatus>, Status> {
        self.coordinator.act(|engine| Ok(engine.agent_statuses())).await
    }

    /// With those of the engine's warnings that are `wanted`, and all the others.
    pub(super) async fn status_with(&self, wanted: impl Fn(&Warning) -> bool) -> Result<v1::Status, Status> {
        self.notice_edits().await?;
        let (mut status, warnings, readouts) =
            self.coordinator.act(|engine| Ok((engine.status(), engine.warnings(), engine.readouts_to_come()))).await?;
        status.warnings.extend(warnings.into_iter().filter(wanted).map(|warning| warning.to_string()));
        let completing = self.coordinator.blocking(move |coordinator| {
            status.warnings.extend(readout_warnings(coordinator, &readouts)?);
            status.warnings.extend(coordinator.differing_files()?);
            coordinator.read_blocking(|ledger| {
                status.failed_changes = changes::unseen(ledger)?;
                status.channels = channels::statuses(coordinator, ledger)?;
                status
                    .warnings
                    .extend(ledger.open_changes()?.iter().filter_map(|open| overdue_revert(coordinator, open)));
                Ok(status)
            })
        });
        let mut status = completing.await?;
        status.warnings.extend(home_warnings(&self.coordinator));
        status.warnings.extend(self.review_warnings().await?);
        Ok(status)
    }
}

fn readout_warnings(
    coordinator: &Coordinator,
    readouts: &[(Arc<Job>, Option<Timestamp>)],
) -> anyhow::Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (job, due) in readouts {
        let freezes = coordinator.read_blocking(|ledger| ledger.freezes(&job.name))?;
        let due = due.map(|due| format!(", due at {},", moment::local(due, &job.zone))).unwrap_or_default();
        let judges = coordinator.settings().judge_digests(&coordinator.home, job);
        let void = job.unfrozen(&coordinator.home, &freezes, &judges).or_else(|| {
            let freeze = freezes.last().filter(|freeze| !freeze.seal.run_files.is_empty())?;
            match coordinator.archive(|archive| archive.pins(job)) {
                Ok(now) => freeze.unpinned(&now, &job.zone),
                Err(cause) => Some(format!("{cause:#}")),
            }
        });
        warnings.extend(void.map(|why| format!("the {} {}{due} would be void: {why}", job.kind.name(), job.name)));
    }
    Ok(warnings)
}

fn overdue_revert(coordinator: &Coordinator, AgentChange { agent, change }: &AgentChange) -> Option<String> {
    let due = change.revert_at.filter(|due| ms_between(*due, moment::now()) > REVERT_GRACE_MS)?;
    let flags: Vec<String> = change.timed_flags().iter().map(|name| format!("{agent}/{name}")).collect();
    let flag = flags.join(" and ");
    let due = moment::local(due, &coordinator.settings().zone());
    Some(match coordinator.links.session(agent) {
        Some(_) => format!(
            "the revert of {flag}, due at {due}, is overdue; the agent keeps trying, and `lantern changes` says why"
        ),
        None => {
            format!("the revert of {flag} was due at {due}; whether it happened is unknown while {agent} is offline")
        }
    })
}

/// What is wrong with the home itself, as it is now.
fn home_warnings(coordinator: &Coordinator) -> Vec<String> {
    let home = &coordinator.home;
    let mut warnings = Vec::new();
    if disk::is_full(home) || !disk::has_room(home, 0) {
        warnings.push(format!("the disk of {} is full, so runs fail; free some space", home.display()));
    }
    if matches!(&coordinator.location, Location::Sqlite(path) if !path.exists()) {
        warnings.push(format!("the ledger is missing from {}; stop, and restore it from a backup", home.display()));
    }
    warnings
}
