//! The lease in PostgreSQL, and the fence on each write.

use lantern_core::ledger::{Claim, Ledger, Location};
use lantern_tests::postgres::Postgres;
use lantern_tests::wait_for_some;

fn two_connections(postgres: &Postgres) -> (Ledger, Ledger) {
    let location = Location::Postgres { url: postgres.url(), password: None };
    (Ledger::create(&location).unwrap(), Ledger::open(&location).unwrap())
}

fn win(ledger: &mut Ledger, holder: &str) -> i64 {
    wait_for_some("the lease", || if let Claim::Won(lease) = ledger.lead(holder).unwrap() { Some(lease) } else { None })
}

fn write(ledger: &mut Ledger, value: &str) -> Result<(), String> {
    let written = ledger.set_note("by", &value).and_then(|()| ledger.commit());
    written.inspect_err(|_| ledger.rollback()).map_err(|cause| format!("{cause:#}"))
}

#[test]
fn a_leader_that_was_replaced_or_has_resigned_can_write_nothing() {
    let Some(postgres) = Postgres::start() else { return };
    let (mut old, mut new) = two_connections(&postgres);
    let first = win(&mut old, "old");
    assert_eq!(new.lead("new").unwrap(), Claim::HeldBy("old".into()));
    write(&mut old, "old").unwrap();

    assert!(win(&mut new, "new") > first);
    assert!(write(&mut old, "too late").unwrap_err().contains("taken over"));
    write(&mut new, "new").unwrap();
    assert_eq!(old.lead("old").unwrap(), Claim::HeldBy("new".into()));
    assert!(write(&mut old, "too late").unwrap_err().contains("taken over"));

    new.resign().unwrap();
    assert!(write(&mut new, "too late").unwrap_err().contains("taken over"));
    assert!(matches!(old.lead("old").unwrap(), Claim::Won(_)));
    assert_eq!(old.note::<String>("by").unwrap().unwrap(), "new");
}

#[test]
fn a_leader_that_stalls_inside_a_transaction_loses_both_it_and_the_lease() {
    let Some(postgres) = Postgres::start() else { return };
    let (mut old, mut new) = two_connections(&postgres);
    win(&mut old, "old");
    old.set_note("stalled", &true).unwrap();
    assert_eq!(old.note("stalled").unwrap(), Some(true));
    win(&mut new, "new");
    assert!(old.commit().is_err());
    assert_eq!(new.note::<bool>("stalled").unwrap(), None);
}

#[test]
fn a_check_that_loses_the_database_does_not_call_the_record_broken() {
    let Some(postgres) = Postgres::start() else { return };
    let (mut ledger, _) = two_connections(&postgres);
    postgres.stop();
    assert!(ledger.verify().unwrap_err().is::<lantern_core::ledger::Unreachable>());
}
