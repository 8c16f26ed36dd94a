//! The steps that touch the machine: back up, write, restart, check health, and if need be roll back.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::{anyhow, ensure};
use lantern_base::stop::Stop;
use lantern_base::{durable, moment};

use super::deadline::Deadline;
use super::detail::{Edit, Entry, Phase, digest};
use super::plan::{Draft, Plan};
use super::reverse::{self, LostBackup};
use super::work::Work;
use super::{backups, live};

/// Each thing that a change does to the world. Most come once for each file or service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// The journal has the unfinished change as it now stands.
    Recorded,
    CandidatesLaidOut,
    BackedUp,
    /// Bytes wait beside the live file.
    Staged,
    Written,
    Restarted,
    Healthy,
    PutBack,
}

#[derive(Debug, thiserror::Error)]
#[error("something else keeps writing {}; try again", .0.display())]
pub struct Overtaken(PathBuf);

impl Work<'_> {
    pub fn apply(&mut self, plan: Plan, stop: &Stop) -> anyhow::Result<()> {
        let matters = plan.matters;
        let drafts = self.adopt(plan);
        if !matters {
            self.may_go_on(stop)?;
            self.entry.change.forced = false;
            if !self.entry.detail.services.is_empty() {
                self.entry.detail.summary += "; nothing was restarted";
            }
            return self.succeed();
        }
        let changing = || drafts.iter().enumerate().filter(|(_, draft)| draft.edit.changes_bytes());
        if let Err(cause) = self.make_ready(changing(), stop) {
            self.discard();
            return Err(cause);
        }
        self.entry.change.backups = backups::listed(&self.entry.detail.edits);
        let written = changing().try_for_each(|(index, draft)| {
            live::swap(draft.new.as_ref().map(|_| self.staging_path(index)).as_deref(), &draft.edit.path)?;
            self.passed(Step::Written);
            Ok(())
        });
        let finished = written.and_then(|()| self.restart()).and_then(|()| self.confirm());
        finished.map_err(|cause| self.roll_back(format!("{cause:#}")))
    }

    fn adopt(&mut self, plan: Plan) -> Vec<Draft> {
        let Entry { change, detail } = &mut self.entry;
        detail.edits.clear();
        for Draft { edit, old, .. } in &plan.drafts {
            let backup = (old.is_some() && edit.changes_bytes())
                .then(|| backups::path_for(&self.changes.home, change, edit, &detail.edits));
            detail.edits.push(Edit { backup, ..edit.clone() });
            if edit.target.key.is_some() {
                change.facts.insert("was".into(), edit.before.value.clone().into());
                change.facts.insert("value".into(), edit.after.value.clone().into());
            }
        }
        change.undoes = plan.reverses.first().cloned();
        detail.written_at = Some(moment::now());
        detail.ordinal = self.changes.next_ordinal.fetch_add(1, Ordering::Relaxed);
        detail.deadline = plan.lasting.map(|lasting| Deadline::now().plus_ms(lasting.ms()));
        (detail.summary, detail.lasting, detail.restarted) = (plan.summary, plan.lasting, 0);
        (detail.extends, detail.reverses) = (plan.extends, plan.reverses);
        plan.drafts
    }

    /// All that can run out of room happens here, for every file, before the first is replaced.
    fn make_ready<'d>(
        &mut self,
        drafts: impl Iterator<Item = (usize, &'d Draft)> + Clone,
        stop: &Stop,
    ) -> anyhow::Result<()> {
        if drafts.clone().next().is_some() {
            self.enter(Phase::Writing, "backing up and writing".into())?;
        }
        for (index, Draft { edit, old, new, access }) in drafts.clone() {
            if let (Some(backup), Some(old), Some(access)) = (&self.entry.detail.edits[index].backup, old, access) {
                backups::make(backup, old, access.mode)?;
                self.passed(Step::BackedUp);
            }
            if let Some(new) = new {
                live::stage(&self.staging_path(index), &edit.path, new, *access)?;
                self.passed(Step::Staged);
            }
        }
        for (_, Draft { edit, old, .. }) in drafts {
            ensure!(live::bytes(&edit.path)? == *old, Overtaken(edit.path.clone()));
        }
        self.may_go_on(stop)
    }

    /// Forgets a change that touched no live file.
    pub fn discard(&mut self) {
        self.remove_staged();
        for backup in self.entry.detail.edits.drain(..).filter_map(|edit| edit.backup) {
            let _ = durable::remove(&backup);
        }
        self.entry.change.backups.clear();
        self.entry.change.facts.clear();
        self.entry.detail.phase = Phase::Preparing;
    }

    pub fn remove_staged(&self) {
        for index in 0..self.entry.detail.edits.len() {
            if let Err(cause) = live::unstage(&self.staging_path(index)) {
                tracing::warn!("{cause:#}");
            }
        }
    }

    pub fn restart(&mut self) -> anyhow::Result<()> {
        let services = self.entry.detail.services.clone();
        for (index, service) in services.iter().enumerate() {
            let before = self.entry.detail.restarted;
            self.entry.detail.restarted = before.max(index + 1);
            let entered = self.enter(Phase::Restarting, format!("restarting {}", service.name));
            entered.inspect_err(|_| self.entry.detail.restarted = before)?;
            service.restart(self.changes)?;
            self.passed(Step::Restarted);
        }
        Ok(())
    }

    /// Checks health, and records the success.
    pub fn confirm(&mut self) -> anyhow::Result<()> {
        for service in &self.entry.detail.services.clone() {
            self.enter(Phase::CheckingHealth, format!("waiting for {} to be healthy", service.name))?;
            service.await_health(self.changes)?;
            self.passed(Step::Healthy);
        }
        self.succeed()
    }

    /// Puts the old bytes back and restarts on them. The error tells both outcomes.
    pub fn roll_back(&mut self, cause: String) -> anyhow::Error {
        let mut told = self.put_files_back(cause);
        let services = self.entry.detail.services[..self.entry.detail.restarted].to_vec();
        if services.is_empty() || self.entry.detail.edits.is_empty() {
            return anyhow!(told);
        }
        // Only a change taken up after a kill has no hold: its wait for idle is long past.
        if self.hold.is_none()
            && let Err(cause) = self.await_idle(&services, &Stop::never(), || Ok(Ok(())))
        {
            return anyhow!("{told}. The restart on the old files is still to do: {cause:#}");
        }
        let restarts =
            services.iter().map(|service| service.restart(self.changes).map(|()| self.passed(Step::Restarted)));
        for (service, restarted) in services.iter().zip(restarts.collect::<Vec<_>>()) {
            told += &match restarted.and_then(|()| service.await_health(self.changes)) {
                Ok(()) => format!("; then {}", service.told_restarted()),
                Err(cause) => format!("; even then {cause:#}, so it needs attention"),
            };
        }
        anyhow!(told)
    }

    /// Safe to repeat. Returns the cause, followed by what became of each file.
    pub fn put_files_back(&mut self, cause: String) -> String {
        // A journal that cannot be written must not stand in the way of the old bytes.
        let _ = self.enter(Phase::RollingBack { cause: cause.clone() }, format!("rolling back: {cause}"));
        let edits = self.entry.detail.edits.iter().enumerate().filter(|(_, edit)| edit.changes_bytes());
        let (mut told, mut whole) = (Vec::new(), true);
        for (index, edit) in edits {
            told.push(self.put_back(index, edit).unwrap_or_else(|fault| {
                whole = false;
                format!("{} could NOT be put back: {fault:#}", edit.target.declared.display())
            }));
        }
        self.remove_staged();
        let verdict = if whole { "Rolled back" } else { "The rollback is incomplete" };
        if told.is_empty() { cause } else { format!("{cause}. {verdict}: {}", told.join("; ")) }
    }

    fn put_back(&self, index: usize, edit: &Edit) -> anyhow::Result<String> {
        let (found, access) = live::read(&edit.path)?.map(|found| (found.bytes, found.access)).unzip();
        let earlier = reverse::reverse(edit, found.clone(), LostBackup::UseRecordedValue)?;
        if earlier != found {
            let staged = self.staging_path(index);
            if let Some(bytes) = &earlier {
                live::stage(&staged, &edit.path, bytes, access.or(edit.access))?;
                self.passed(Step::Staged);
            }
            live::swap(earlier.as_ref().map(|_| staged.as_path()), &edit.path)?;
            self.passed(Step::PutBack);
        }
        Ok(reverse::told(edit, &digest(found.as_deref()), &digest(earlier.as_deref())))
    }

    fn staging_path(&self, index: usize) -> PathBuf {
        live::staging_path(&self.entry.detail.edits[index].path, &self.entry.change.id, index)
    }
}
