//! The figures for a monitor, which need no login.

use std::collections::BTreeMap;

use lantern_base::names::JobName;
use lantern_base::state::State;
use lantern_proto::v1;
use tonic::Status;

use super::Gate;
use crate::engine::Histogram;
use crate::ledger::Ledger;

pub struct Metrics {
    pub agents: Vec<v1::AgentStatus>,
    pub jobs: Vec<v1::JobStatus>,
    /// How many runs of each job have ended in each state.
    pub ended: Vec<(JobName, BTreeMap<State, u64>)>,
    pub lateness: Histogram,
    /// How many messages wait for each channel, unless the ledger could not be read.
    pub unsent: Option<Vec<(String, u32)>>,
}

impl Gate {
    /// Fails unless this coordinator leads.
    pub async fn metrics(&self) -> Result<Metrics, Status> {
        let counting = self.coordinator.act(|engine| {
            let v1::Status { agents, jobs, .. } = engine.status();
            Ok(Metrics { agents, jobs, ended: engine.ended_counts(), lateness: engine.lateness(), unsent: None })
        });
        let mut metrics = counting.await?;
        if let Ok(unsent) = self.coordinator.read(Ledger::unsent).await {
            let count = |channel: &String| (channel.clone(), unsent.get(channel).copied().unwrap_or(0));
            metrics.unsent = Some(self.coordinator.settings().channels.keys().map(count).collect());
        }
        Ok(metrics)
    }
}
