//! Previews of the orders about jobs and runs.

use lantern_base::moment;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_proto::v1;
use tonic::Status;

use super::{Preview, basis_of};
use crate::api::Api;
use crate::api::jobs::check_snooze;

const SKIPPED: &str = "Each due time meanwhile is recorded as skipped. A run that is under way carries on.";

impl Api {
    pub(super) async fn preview_run(&self, name: &str, dry_run: bool) -> Result<Preview, Status> {
        let status = self.present_status(name).await?;
        let job = self.job(name.to_owned()).await?;
        let mut effects = vec!["This starts one run now, and leaves the schedule as it is.".to_owned()];
        if dry_run {
            effects.push("It only rehearses: it changes nothing, and sends nothing.".into());
        } else {
            effects.extend(job.kind.consequence().map(String::from));
            if !job.send.is_empty() {
                effects.push(format!("The result is sent to {}.", job.send.join(", ")));
            }
        }
        let basis = basis_of((&job.source, &status.off, &status.shadow));
        let mut facts = Vec::new();
        if status.running > 0 {
            facts.push(("Now", format!("{} running already", status.running)));
        }
        facts.extend(status.off.map(|why| ("Switched off", format!("{why}, so the run will be skipped"))));
        facts.extend(status.shadow.map(|why| ("Shadow", format!("{why}, so the run will only rehearse"))));
        let button = if dry_run { "Rehearse" } else { "Run" };
        let title = format!("{button} {name}");
        Ok(Preview { title, button, facts, effects, basis, ..Preview::default() })
    }

    pub(super) async fn preview_pause(&self, name: &str, lasting: Option<Span>) -> Result<Preview, Status> {
        let status = self.present_status(name).await?;
        let mut preview = self.about_pause(&status);
        if let Some(lasting) = lasting {
            check_snooze(&status).map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
            preview.title = format!("Snooze {name} for {lasting}");
            preview.button = "Snooze";
            preview.effects.push("It resumes by itself.".into());
        } else {
            preview.title = format!("Pause {name}");
            preview.button = "Pause";
            preview.effects.push("It stays paused until you resume it.".into());
        }
        if status.paused_until.is_some() {
            preview.effects.push("This replaces the present snooze.".into());
        }
        preview.effects.push(SKIPPED.into());
        Ok(preview)
    }

    pub(super) async fn preview_resume(&self, name: &str) -> Result<Preview, Status> {
        let status = self.present_status(name).await?;
        if !status.paused {
            return Err(Status::failed_precondition(format!("the job {name} is not paused")));
        }
        let effects = vec!["It runs from its next due time. The times that it skipped stay skipped.".into()];
        Ok(Preview { title: format!("Resume {name}"), button: "Resume", effects, ..self.about_pause(&status) })
    }

    pub(super) async fn preview_cancel(&self, id: &str) -> Result<Preview, Status> {
        let run = self.stored_run(id).await?;
        let effect = match run.state {
            State::Waiting => "It does not start, and stays on record as cancelled.",
            State::Running => "Its processes are ended, and it stays on record as cancelled.",
            ended => return Err(Status::failed_precondition(format!("the run {id} has already ended as {ended}"))),
        };
        let mut effects = vec![effect.to_owned()];
        if run.state == State::Running
            && let Some(agent) = run.sent_to()
            && self.coordinator.links.session(agent).is_none()
        {
            effects.push(format!("That happens only once {agent} can be reached again."));
        }
        Ok(Preview {
            title: format!("Cancel this run of {}", run.job),
            button: "Cancel the run",
            facts: vec![("Run", id.to_owned()), ("Now", format!("{}: {}", run.state, run.reason))],
            effects,
            basis: basis_of(id),
            ..Preview::default()
        })
    }

    /// Of a job that has a definition in force.
    async fn present_status(&self, name: &str) -> Result<v1::JobStatus, Status> {
        self.notice_edits().await?;
        let name = name.to_owned();
        let reading = self.coordinator.act(move |engine| {
            engine.job(&name)?;
            Ok(engine.status_of_job(&name).unwrap_or_default())
        });
        reading.await
    }

    fn about_pause(&self, job: &v1::JobStatus) -> Preview {
        let now = match job.paused_until.as_ref().and_then(|until| until.parse().ok()) {
            Some(until) => format!("snoozed until {}", moment::local(until, &self.zone())),
            None if job.paused => "paused until it is resumed".into(),
            None => "not paused".into(),
        };
        Preview { facts: vec![("Now", now)], basis: basis_of((job.paused, &job.paused_until)), ..Preview::default() }
    }
}
