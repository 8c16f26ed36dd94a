//! All that comes before a live file is touched: the plan, the check, the wait and the claims.

use std::time::Duration;

use lantern_base::state::State;
use lantern_base::stop::Stop;

use super::apply::Overtaken;
use super::check;
use super::claims::{Claim, Resource};
use super::order::{Goal, Intent};
use super::plan::Plan;
use super::work::Work;
use crate::gate::{MASTER_IS_OFF, master_is_off};

const SWITCH_POLL: Duration = Duration::from_millis(20);
/// How often a change starts afresh from a file that something else wrote meanwhile.
const MOST_REDRAFTS: usize = 5;

impl Work<'_> {
    /// Records a success itself, and leaves a failure to the caller.
    pub fn carry_out(&mut self, intent: &Intent, stop: &Stop) -> anyhow::Result<()> {
        self.may_go_on(stop)?;
        // Orders for the same things take effect in the order given. A revert yields to any of them.
        let queued = !intent.force && !matches!(intent.goal, Goal::Revert { .. });
        let line = [Resource::Queue(intent.files_and_services()?)];
        let place = queued.then(|| self.changes.claims.share(&self.entry.change.id, &line));
        let mut _claim = self.claim(&intent.files()?, stop)?;
        let mut plan = Plan::of(&intent.goal, self.changes)?;
        self.entry.detail.services.clone_from(&intent.services);
        let behind = place.as_ref().is_some_and(|place| place.ahead().is_some());
        if (plan.matters || behind) && (intent.to_check().is_some() || !intent.services.is_empty()) {
            // The files stay free for others during the wait, so the plan is made again after it.
            drop(_claim);
            _claim = self.watched(stop, |work, stop| work.check_and_wait(intent, place.as_ref(), stop))?;
            plan = Plan::of(&intent.goal, self.changes)?;
        }
        for _ in 0..MOST_REDRAFTS {
            match self.apply(plan, stop) {
                Err(cause) if cause.is::<Overtaken>() => plan = Plan::of(&intent.goal, self.changes)?,
                other => return other,
            }
        }
        self.apply(plan, stop)
    }

    fn check_and_wait(&mut self, intent: &Intent, place: Option<&Claim>, stop: &Stop) -> anyhow::Result<Claim> {
        let (changes, id) = (self.changes, self.entry.change.id.clone());
        if let Some(files) = intent.to_check() {
            self.show(State::Running, "checking the candidate".into())?;
            check::run(changes, &id, files, stop)?;
        }
        if intent.services.is_empty() {
            return self.claim(&intent.files()?, stop);
        }
        self.entry.change.forced = intent.force;
        if self.entry.change.state != State::Waiting && !intent.force {
            let names: Vec<&str> = intent.services.iter().map(|service| service.name.as_str()).collect();
            self.show(State::Waiting, format!("waiting for {} to be idle", names.join(" and ")))?;
        }
        self.await_idle(&intent.services, stop, || {
            let taken = match place.and_then(Claim::ahead) {
                Some(ahead) => Err(ahead),
                None => changes.claims.try_take(&id, &intent.files_and_services()?),
            };
            Ok(taken.map_err(|holder| format!("change {holder} to end")))
        })
    }

    fn claim(&mut self, resources: &[Resource], stop: &Stop) -> anyhow::Result<Claim> {
        let (changes, id) = (self.changes, self.entry.change.id.clone());
        changes.claims.wait(&id, resources, |holder| {
            self.may_go_on(stop)?;
            self.show(State::Waiting, format!("waiting for change {holder} to end"))
        })
    }

    /// Runs `slow` with a signal that the master switch raises too, so that it also ends a hanging command.
    pub fn watched<T>(&mut self, stop: &Stop, slow: impl FnOnce(&mut Self, &Stop) -> T) -> T {
        /// Lets the watcher go even if `slow` unwinds.
        struct Ends(Stop);
        impl Drop for Ends {
            fn drop(&mut self) {
                self.0.cancel("ended");
            }
        }
        let (home, obeys_master, either) = (&self.changes.home, self.obeys_master(), Stop::never());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while either.sleep(SWITCH_POLL).is_ok() {
                    if let Err(halt) = stop.check() {
                        either.cancel(halt.to_string());
                    } else if obeys_master && master_is_off(home) {
                        either.cancel(MASTER_IS_OFF);
                    }
                }
            });
            slow(self, &Ends(either.clone()).0)
        })
    }
}
