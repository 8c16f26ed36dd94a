//! `move-ledger`, and backing up a home whose ledger is in PostgreSQL.

use lantern_tests::postgres::Postgres;
use lantern_tests::{AGENT, Lab, Program, wait_for};

const POLICY: &str = "[commands.hello]\nargv = ['echo', 'hello']";
const JOB: &str = "kind = 'command'\nagent = 'firefly'\ncommand = 'hello'";

#[test]
fn a_moved_ledger_is_whole_and_its_agent_refuses_the_one_left_behind() {
    let Some(postgres) = Postgres::start() else { return };
    let lab = Lab::with_agent(POLICY);
    let url = postgres.url();
    lab.job("hello", JOB);
    lab.run("hello");
    let runs = lab.runs("hello");
    let settings = lab.bench.read("lantern.toml");
    lab.cli(&["move-ledger", &url]).exits(2).says("already running");
    lab.bench.stop();
    let before = lab.json(&["verify"]);
    assert_eq!(lab.json(&["move-ledger", &url]), before);
    assert_eq!(lab.json(&["verify"]), before);
    assert!(!lab.bench.has("ledger.db") && !lab.bench.has("ledger.db-wal"));
    lab.cli(&["move-ledger", &url]).exits(2).says("already in PostgreSQL");
    lab.start_bench();
    lab.wait_online(AGENT, true);
    assert_eq!(lab.runs("hello"), runs);
    assert_eq!(lab.run("hello")["state"], "succeeded");

    lab.bench.stop();
    lab.bench.write("lantern.toml", settings);
    std::fs::rename(lab.bench.path("ledger.moved.db"), lab.bench.path("ledger.db")).unwrap();
    lab.start_bench();
    wait_for("the older lease to be refused", || lab.agent.log().contains("has seen a newer leader"));
    assert_eq!(lab.agent_status(AGENT).unwrap()["online"], false);
}

#[test]
fn a_standby_says_where_the_files_of_runs_from_before_the_move_are() {
    let Some(postgres) = Postgres::start() else { return };
    let lab = Lab::bench_only();
    lab.job("hello", "kind = 'command'\nargv = ['echo', 'hello']");
    let run = lab.run("hello");
    let id = run["id"].as_str().unwrap();
    lab.bench.stop();
    lab.cli(&["move-ledger", &postgres.url()]).ok();
    let standby = lab.machine(Program::Lantern, "standby");
    standby.copy_home_of(&lab.bench);
    standby.configure(&format!("listen = '{0}:17422'\nweb = '{0}:17423'", lab.host()));
    [&lab.bench, &standby].iter().for_each(|machine| std::fs::remove_dir_all(machine.path("runs")).unwrap());

    lab.start_bench();
    assert!(lab.json(&["show", id])["files_note"].is_null());
    lab.bench.stop();
    standby.start();
    wait_for("the standby to serve", || standby.cli(&["status"]).status == Some(0));
    standby.cli(&["logs", id]).ok().says(&format!("on the other coordinator, {}", lab.listen()));
}

#[test]
fn a_clean_stop_leaves_the_built_in_ledger_whole_in_its_one_file() {
    let lab = Lab::bench_only();
    lab.job("hello", "kind = 'command'\nargv = ['true']");
    lab.run("hello");
    lab.bench.stop();
    assert!(lab.bench.read("ledger.db-wal").is_empty());
}

#[test]
fn a_move_that_fails_half_way_changes_nothing_and_can_be_made_again() {
    let Some(postgres) = Postgres::start() else { return };
    let lab = Lab::bench_only();
    let url = postgres.url();
    lab.job("hello", "kind = 'command'\nargv = ['true']");
    lab.run("hello");
    lab.bench.stop();
    let before = lab.json(&["verify"]);
    let settings = lab.bench.read("lantern.toml");
    lantern_core::ledger::Ledger::create(&lantern_core::ledger::Location::Postgres {
        url: url.clone(),
        password: None,
    })
    .unwrap();
    // The events go across before the runs do.
    postgres.sql(&url, "ALTER TABLE runs ADD CONSTRAINT no_room CHECK (false)").ok();
    lab.cli(&["move-ledger", &url]).exits(1).says("no_room").says("stays in use");
    assert_eq!(postgres.sql(&url, "SELECT count(*) FROM events").text().trim(), "0");
    postgres.stop();
    lab.cli(&["move-ledger", &url]).exits(3);
    assert_eq!((&lab.json(&["verify"]), &lab.bench.read("lantern.toml")), (&before, &settings));

    postgres.restart();
    postgres.sql(&url, "ALTER TABLE runs DROP CONSTRAINT no_room").ok();
    assert_eq!(lab.json(&["move-ledger", &url]), before);
    // As after a crash between the copy's commit and the edit of the settings.
    lab.bench.write("lantern.toml", settings);
    std::fs::rename(lab.bench.path("ledger.moved.db"), lab.bench.path("ledger.db")).unwrap();
    assert_eq!(lab.json(&["move-ledger", &url]), before);

    let stranger = lab.machine(Program::Lantern, "stranger");
    stranger.cli(&["init"]).ok();
    stranger.cli(&["move-ledger", &url]).exits(2).says("already holds a ledger");
}

#[test]
fn a_backup_serves_without_the_database_and_moves_back_into_a_new_one() {
    let Some(postgres) = Postgres::start() else { return };
    let lab = Lab::init_with(&["--ledger", &postgres.url()]);
    lab.agent.write("agent.toml", POLICY);
    lab.start();
    lab.job("hello", JOB);
    let first = lab.run("hello");
    let restored = lab.machine(Program::Lantern, "restored");
    let backed_up = lab.json(&["backup", "restored"]);
    lab.bench.kill();
    postgres.stop();
    assert_eq!(restored.json(&["verify"]), backed_up);

    let serves = || {
        restored.start();
        wait_for("a run on the agent", || restored.cli(&["run", "hello"]).status == Some(0));
        restored.cli(&["logs", first["id"].as_str().unwrap()]).ok().says("hello");
        restored.stop();
    };
    serves();
    postgres.restart();
    restored.cli(&["move-ledger", &postgres.url()]).ok();
    serves();
}
