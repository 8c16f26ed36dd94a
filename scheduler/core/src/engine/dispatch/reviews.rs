//! Runs that wait for the operator's labels. Such a run holds no room and holds up no other. Once it has them all, it
//! is dispatched again to be finished, which is no new attempt and needs no agent and no window.

use std::sync::Arc;

use lantern_base::names::RunId;
use lantern_base::state::State;
use lantern_base::text::counted;
use lantern_jobs::job::Job;
use lantern_jobs::review::{Given, Labels};
use serde_json::json;

use super::{Context, Dispatcher};
use crate::engine::batch::Effect;
use crate::engine::refusal::Refusal;
use crate::planner::Obstruction;
use crate::review::Review;
use crate::run::Run;

impl Dispatcher {
    pub(super) fn hold_for_review(
        &mut self,
        context: &mut Context<'_>,
        job: &Job,
        mut run: Run,
        rows: usize,
    ) -> anyhow::Result<()> {
        run.state = State::Waiting;
        run.reason = awaited(rows);
        run.detail.setback = None;
        run.detail.review = Some(Review { dispatch: run.detail.dispatch, rows: rows as u32, labels: Labels::new() });
        context.alerts.review_wanted(context.batch, context.schedules.settings(), job, &run)?;
        self.store(context, run)
    }

    /// The same label again changes nothing. Another one needs `replace`.
    pub fn label(
        &mut self,
        context: &mut Context<'_>,
        id: &RunId,
        row: u32,
        given: Given,
        replace: bool,
    ) -> anyhow::Result<()> {
        let waiting = self.runs.in_review().find(|run| run.id == *id).cloned();
        let Some((mut review, mut run)) = waiting.and_then(|run| Some((run.detail.review.clone()?, run))) else {
            return Err(Refusal::NotNow(format!("the run {id} no longer waits for a review")).into());
        };
        match review.labels.get(&row) {
            Some(earlier) if earlier.label == given.label => return Ok(()),
            Some(Given { label, by }) if !replace => {
                let cause = format!("{by} has already labelled row {row} {label:?}; `--replace` changes that");
                return Err(Refusal::NotNow(cause).into());
            }
            _ => {}
        }
        // Without the label, which a judge may have taken from the row.
        context.batch.ledger.record(context.batch.now(), "run.reviewed", id, &json!({ "by": given.by, "row": row }))?;
        review.labels.insert(row, given);
        self.runs.take_waiting(&run);
        run.reason = awaited(review.rows_left());
        run.detail.review = Some(review);
        self.store(context, run)
    }

    /// Only the coordinator that has a run's files can finish it.
    pub(super) fn finish_reviewed(&mut self, context: &mut Context<'_>, job: &Arc<Job>) -> anyhow::Result<()> {
        let is_here = |run: &Run| {
            self.coordinator.is_none() || run.detail.coordinator.is_none() || run.detail.coordinator == self.coordinator
        };
        let is_ready =
            |run: &&Run| is_here(run) && run.detail.review.as_ref().is_some_and(|review| review.rows_left() == 0);
        let ready: Vec<Run> = self.runs.in_review_of(&job.name).filter(is_ready).cloned().collect();
        for mut run in ready {
            if !context.hosts(&self.runs).has_room(None) {
                self.queues.join(&run, &Obstruction::Full(None));
                break;
            }
            self.runs.take_waiting(&run);
            run.state = State::Running;
            run.reason = "finishing after its review".into();
            run.detail.dispatch += 1;
            run.detail.rest = None;
            run.detail.pass_to(&self.coordinator);
            context.batch.after_commit(Effect::StartOnBench(job.clone(), Box::new(run.clone())));
            self.store(context, run)?;
        }
        Ok(())
    }
}

fn awaited(rows: usize) -> String {
    match rows {
        0 => "reviewed, and waiting for room on the bench".to_owned(),
        _ => format!("waiting for the operator's review of {}; run `lantern review`", counted(rows, "disputed row")),
    }
}
