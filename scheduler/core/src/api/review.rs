//! The rows that wait for the operator's label, and giving one.

use lantern_base::state::State;
use lantern_jobs::judged::UNSCORABLE;
use lantern_jobs::review::{Dispute, Given};
use lantern_proto::v1;
use tonic::Status;

use super::{Api, Feed, emit};
use crate::run::Run;

impl Api {
    /// The oldest run's first. A run whose rows are not on this coordinator is left out, and `warnings` tells of it.
    pub async fn disputes(&self, run: Option<&str>) -> Result<Vec<v1::Dispute>, Status> {
        if let Some(id) = run {
            let run = self.stored_run(id).await?;
            return if is_in_review(&run) { Ok(unlabelled(self.disputes_of(run).await?)) } else { Ok(Vec::new()) };
        }
        let mut waiting = Vec::new();
        for run in self.coordinator.act(|engine| Ok(engine.runs_in_review())).await? {
            waiting.extend(unlabelled(self.disputes_of(run).await.unwrap_or_default()));
        }
        Ok(waiting)
    }

    pub async fn list_disputes(&self, run: &str) -> Result<Feed<v1::Dispute>, Status> {
        let disputes = self.disputes(Some(run).filter(|run| !run.is_empty())).await?;
        Ok(self.feed(move |_, outlet| async move {
            for dispute in disputes {
                emit(&outlet, dispute).await?;
            }
            Ok(())
        }))
    }

    /// A row of a run that is still in review, with any label that it has been given.
    pub async fn dispute(&self, run: &str, row: u32) -> Result<v1::Dispute, Status> {
        let run = self.stored_run(run).await?;
        if !is_in_review(&run) {
            let cause = format!("the run {} does not wait for a review: its state is {}", run.id, run.state);
            return Err(Status::failed_precondition(cause));
        }
        let missing = format!("the run {} has no disputed row {row}; `lantern review` shows what waits", run.id);
        let found = self.disputes_of(run).await?.into_iter().find(|dispute| dispute.row == row);
        found.ok_or_else(|| Status::not_found(missing))
    }

    /// Gives the run as it then stands.
    pub async fn label(&self, request: v1::LabelRequest) -> Result<v1::Run, Status> {
        let v1::LabelRequest { run, row, label, replace } = request;
        let mut choices = self.dispute(&run, row).await?.choices;
        if !choices.iter().any(|choice| choice == UNSCORABLE) {
            choices.push(UNSCORABLE.to_owned());
        }
        let exact = choices.iter().find(|choice| **choice == label);
        let chosen =
            exact.or_else(|| choices.iter().find(|choice| choice.to_lowercase() == label.trim().to_lowercase()));
        let Some(chosen) = chosen else {
            return Err(Status::invalid_argument(format!(
                "{label:?} is not one of its labels: {}",
                choices.join(", ")
            )));
        };
        let given = Given { label: chosen.clone(), by: self.by.clone() };
        let id = super::parse(&run)?;
        self.coordinator.act(move |engine| engine.label(&id, row, given, replace)).await?;
        self.run(&run).await
    }

    /// One for each run in review whose rows cannot be read here.
    pub(super) async fn review_warnings(&self) -> Result<Vec<String>, Status> {
        let runs = self.coordinator.act(|engine| Ok(engine.runs_in_review())).await?;
        let finding = self.coordinator.blocking(move |coordinator| {
            let warning = |run: &Run| {
                let is_lost = !run.detail.review.as_ref()?.is_in(&coordinator.home, &run.id);
                let holder =
                    run.detail.coordinator.as_ref().filter(|holder| Some(*holder) != coordinator.name.as_ref());
                let place = holder.map_or("gone".to_owned(), |holder| format!("on the other coordinator, {holder}"));
                is_lost.then(|| format!("the run {} waits for a review, but its rows are {place}", run.id))
            };
            Ok(runs.iter().filter_map(warning).collect())
        });
        finding.await
    }

    async fn disputes_of(&self, run: Run) -> Result<Vec<v1::Dispute>, Status> {
        let reading = self.coordinator.blocking(move |coordinator| {
            let Some(review) = &run.detail.review else { return Ok(Vec::new()) };
            let view = |Dispute { row, sample, question, values, choices }| v1::Dispute {
                run: run.id.to_string(),
                row,
                values: Some(serde_json::Value::Object(values).to_string()),
                choices,
                job: run.job.to_string(),
                sample,
                question,
                label: review.labels.get(&row).map(|given| given.label.clone()),
            };
            Ok(review.disputes(&coordinator.home, &run.id)?.into_iter().map(view).collect())
        });
        reading.await
    }
}

fn is_in_review(run: &Run) -> bool {
    run.state == State::Waiting && run.detail.review.is_some()
}

fn unlabelled(mut disputes: Vec<v1::Dispute>) -> Vec<v1::Dispute> {
    disputes.retain(|dispute| dispute.label.is_none());
    disputes
}
