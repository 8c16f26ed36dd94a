//! What the engine does when a group loses an agent, which the seeded histories do not bring about.

use std::sync::Arc;

use jiff::tz::TimeZone;
use lantern_base::moment::from_ms;
use lantern_base::state::State;
use lantern_core::catalog::Catalog;
use lantern_core::engine::{Clock, Engine, RunOrder, Setup};
use lantern_core::ledger::Ledger;
use lantern_jobs::job::Job;
use lantern_proto::token::Role;

fn catalog(agents: &str) -> Arc<Catalog> {
    let job = Job::parse(
        "job".parse().unwrap(),
        &format!("kind = 'command'\ncommand = 'work'\nagent = '{agents}'"),
        &TimeZone::UTC,
    )
    .unwrap();
    Arc::new(Catalog::checked(Arc::default(), [(job.name.clone(), Ok(Arc::new(job)))].into(), Vec::new()))
}

#[test]
fn a_waiting_run_ends_when_its_agent_is_revoked_or_no_longer_matches() {
    let mut ledger = Ledger::in_memory().unwrap();
    let now = from_ms(0);
    for name in ["fly-a1", "fly-a2", "fly-b1"] {
        ledger.add_peer(name, &name.parse().unwrap(), Role::Agent, now).unwrap();
    }
    let mut engine =
        Engine::open(ledger, Setup::default(), catalog("fly-*"), Clock { wall: now, monotonic_ms: 0 }).unwrap();
    let ids = engine.run_now(RunOrder { job: "job".into(), ..RunOrder::default() }).unwrap();
    let states = |engine: &mut Engine| {
        engine.commit().unwrap();
        ids.iter().map(|id| engine.records().run(id).unwrap().unwrap().state).collect::<Vec<_>>()
    };
    assert_eq!(states(&mut engine), [State::Waiting; 3]);
    engine.revoke(&"fly-a1".parse().unwrap(), "operator").unwrap();
    assert_eq!(states(&mut engine), [State::Cancelled, State::Waiting, State::Waiting]);
    engine.set_catalog(catalog("fly-a*")).unwrap();
    assert_eq!(states(&mut engine), [State::Cancelled, State::Waiting, State::Cancelled]);
}
