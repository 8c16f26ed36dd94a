//! The ledger on PostgreSQL, a standby, and groups of agents.

use lantern_tests::Lab;
use lantern_tests::postgres::Postgres;

#[test]
fn a_ledger_in_postgresql_outlives_a_restart_of_the_server() {
    let Some(postgres) = Postgres::start() else { return };
    let lab = Lab::init_with(&["--ledger", &postgres.url()]);
    postgres.restart();
    assert_eq!(lab.json(&["verify"])["events"], 1);
    assert!(!lab.bench.has("ledger.db"));
}
