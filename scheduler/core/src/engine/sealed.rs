//! Holding a readout back on a coordinator that lacks its sealed files, which lantern never copies.

use lantern_base::config;
use lantern_base::moment::plus_ms;
use lantern_jobs::job::Job;

use super::Engine;
use crate::planner::{Cause, Decision};
use crate::run::{Origin, Run};

const BETWEEN_LOOKS_MS: i64 = 5000;

impl Engine {
    /// For a run that could otherwise start. It is asked before a run is dispatched, since every dispatch goes on record
    /// and the wait can last days.
    pub(super) fn await_sealed_files(&mut self, job: &Job, run: &Run) -> anyhow::Result<Decision> {
        let may_wait = job.kind.needs_freeze() && run.detail.origin != Origin::Manual;
        let Some(here) = self.setup.coordinator.as_ref().filter(|_| may_wait) else { return Ok(Decision::Start) };
        let freeze = self.ledger.freezes(&job.name)?.pop().filter(|freeze| freeze.coordinator != *here);
        let is_absent = |file: &&str| {
            !file.starts_with("jobs/") && config::resolve(&self.setup.home, file).symlink_metadata().is_err()
        };
        let absent = freeze.iter().flat_map(|freeze| freeze.seal.files()).map(|(file, _)| file).find(is_absent);
        Ok(absent.map_or(Decision::Start, |file| {
            let reason = format!(
                "waiting, because the frozen file {file} is not on this coordinator ({here}); \
                 lantern never copies sealed files, so copy it here"
            );
            Decision::Wait(Cause::Rest(plus_ms(self.now(), BETWEEN_LOOKS_MS)), reason)
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::tz::TimeZone;
    use lantern_base::moment::from_ms;

    use super::*;
    use crate::catalog::Catalog;
    use crate::engine::{Clock, Effect, Setup};
    use crate::ledger::{Freeze, Ledger};

    /// Moves the simulated clock on to each of the next few wakes. Gives the run's reason for each new event, and whether the run started.
    fn wake(engine: &mut Engine, times: usize) -> (Vec<String>, bool) {
        let last = engine.ledger().events_after(0).unwrap().last().map_or(0, |event| event.seq);
        let mut started = false;
        for _ in 0..times {
            let wall = engine.next_wake().unwrap();
            engine.set_clock(Clock { wall, monotonic_ms: wall.as_millisecond() }).unwrap();
            started |= engine.commit().unwrap().iter().any(|effect| matches!(effect, Effect::StartOnBench(..)));
        }
        let reason = engine.ledger().active_runs().unwrap().remove(0).reason;
        (vec![reason; engine.ledger().events_after(last).unwrap().len()], started)
    }

    #[test]
    fn a_wait_for_sealed_files_goes_on_record_only_when_its_reason_changes() {
        let leader = tempfile::tempdir().unwrap();
        let standby = tempfile::tempdir().unwrap();
        let text = "kind = 'readout'\nat = '1970-01-01T00:01:00Z'\nfrozen = ['items', 'plan']\nrun = ['true']";
        let job = Arc::new(Job::parse("late".parse().unwrap(), text, &TimeZone::UTC).unwrap());
        ["items", "plan"].iter().for_each(|file| std::fs::write(leader.path().join(file), "").unwrap());
        let at = from_ms(0);
        let seal = job.seal(leader.path()).unwrap();
        let freeze = Freeze { at, by: "operator".into(), coordinator: "leader".into(), after_a_result: false, seal };
        let mut ledger = Ledger::in_memory().unwrap();
        ledger.add_freeze(&job.name, &freeze).unwrap();
        let setup = Setup { home: standby.path().into(), coordinator: Some("standby".into()), ..Setup::default() };
        let catalog = Catalog::checked(Arc::default(), [(job.name.clone(), Ok(job.clone()))].into(), Vec::new());
        let mut engine = Engine::open(ledger, setup, Arc::new(catalog), Clock { wall: at, monotonic_ms: 0 }).unwrap();
        engine.commit().unwrap();

        let (events, _) = wake(&mut engine, 1);
        assert!(events.last().unwrap().contains("the frozen file items"), "{events:?}");
        assert_eq!(wake(&mut engine, 1000), (Vec::new(), false));
        std::fs::write(standby.path().join("items"), "").unwrap();
        let (events, started) = wake(&mut engine, 1000);
        assert!(matches!(&events[..], [only] if only.contains("the frozen file plan")) && !started, "{events:?}");
        std::fs::write(standby.path().join("plan"), "").unwrap();
        assert!(wake(&mut engine, 1).1);
    }
}
