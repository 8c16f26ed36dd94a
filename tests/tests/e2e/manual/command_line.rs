//! Both command lines: finding a home, bad usage, setting up, and what a command shows and leaves behind.

use lantern_tests::{Background, Lab, Machine, Outcome, wait_for};

/// Runs a command that is given no `--home` but what `arguments` say.
fn bare(machine: &Machine, arguments: &[&str], variable: Option<(&str, &str)>) -> Outcome {
    let mut command = machine.bare_command();
    command.args(arguments).envs(variable);
    Background::spawn(command).finish()
}

#[test]
fn the_home_is_the_option_else_the_variable_else_the_xdg_default() {
    let lab = Lab::empty();
    for (machine, name, default) in
        [(&lab.bench, "LANTERN_HOME", "xdg/lantern"), (&lab.agent, "LANTERN_AGENT_HOME", "xdg/lantern-agent")]
    {
        let variable = Some((name, "variable"));
        for (arguments, variable, home) in [
            (&["--home", "before", "check"][..], variable, "before"),
            (&["check", "--home", "after"], variable, "after"),
            (&["check"], variable, "variable"),
            (&["check"], None, default),
        ] {
            bare(machine, arguments, variable).exits(2).says(&format!("{} ", lab.root().join(home).display()));
        }
    }
}

#[test]
fn bad_usage_exits_2_with_nothing_on_stdout_but_a_document_if_one_was_asked_for() {
    let lab = Lab::new();
    for (machine, arguments) in [
        (&lab.bench, &[][..]),
        (&lab.bench, &["stauts"]),
        (&lab.bench, &["run"]),
        (&lab.bench, &["runs", "--limit", "many"]),
        (&lab.bench, &["invite", "firefly", "--valid-for", "0s"]),
        (&lab.agent, &["of"]),
        (&lab.agent, &["join"]),
        (&lab.agent, &["serve"]),
    ] {
        let plain = machine.cli(arguments).exits(2);
        assert!(plain.stdout.is_empty() && !plain.stderr.is_empty(), "{plain}");
        assert!(machine.cli(&[arguments, &["--json"]].concat()).exits(2).json()["error"].is_string(), "{arguments:?}");
    }
}

#[test]
fn a_stderr_that_nobody_reads_leaves_the_exit_status_as_it_is() {
    let lab = Lab::empty();
    for machine in [&lab.bench, &lab.agent] {
        let (_, unread) = std::io::pipe().unwrap();
        assert_eq!(machine.command(&["check"]).stderr(unread).status().unwrap().code(), Some(2));
    }
}

#[test]
fn init_writes_commented_settings_to_which_tables_can_be_appended() {
    let lab = Lab::new();
    let written = lab.bench.read("lantern.toml");
    for start in ["#", &format!("listen = {:?}", lab.listen()), &format!("web = {:?}", lab.web()), "timezone = "] {
        assert!(written.lines().any(|line| line.starts_with(start)), "no {start} in:\n{written}");
    }
    lab.bench.write("lantern.toml", written + "[judges.second]\nargv = ['true']\n[retention]\nfiles = '1d'\n");
    lab.cli(&["check"]).ok();
    lab.cli(&["verify"]).ok();
}

#[test]
fn a_refused_init_leaves_nothing_in_the_way_of_the_next() {
    let lab = Lab::empty();
    lab.cli(&["init", "--listen", "7420"]).exits(2).says("HOST:PORT");
    lab.cli(&["status"]).exits(2).says("is not set up");
    lab.cli(&["init"]).ok();
}

#[test]
fn the_master_switch_works_with_no_server_and_a_broken_policy() {
    let lab = Lab::empty();
    lab.agent.write("agent.toml", "not TOML");
    for (word, off) in [("off", true), ("off", true), ("on", false), ("on", false)] {
        lab.agent.cli(&[word]).ok();
        assert_eq!(lantern_agent::gate::master_is_off(lab.agent.home()), off);
    }
}

#[test]
fn off_in_the_wrong_home_does_not_seem_to_work() {
    let lab = Lab::empty();
    lab.agent.cli(&["off"]).exits(2).says("is no agent's home");
    assert!(!lab.agent.home().exists());
}

#[test]
fn a_run_shows_the_end_of_its_log_and_says_when_that_is_not_all() {
    let lab = Lab::bench_only();
    let last_twenty: String = (81..=100).map(|number| format!("  {number}\n")).collect();
    for (job, script, expected) in [
        ("short", "seq 2", "\nlog\n  1\n  2\n".to_owned()),
        ("many", "seq 100", format!("has it all)\n{last_twenty}")),
        ("wide", "printf %020000d 0; echo; echo last", "has it all)\n  last\n".to_owned()),
    ] {
        lab.job(job, &format!("kind = 'command'\nargv = ['sh', '-c', '{script}']"));
        lab.cli(&["run", job]).ok().says(&expected);
    }
}

#[test]
fn export_says_when_a_digest_is_too_short() {
    Lab::bench_only().cli(&["export", "abc", "--out", "copy.db"]).exits(2).says("at least 6 characters");
}

#[test]
fn an_undo_that_fails_after_its_command_was_killed_leaves_the_job_unpaused() {
    const WRITE: &str = "kind = 'writeback'\nagent = 'firefly'\nstore = 'cards'\nsql = 'UPDATE cards SET n = 1'";
    let lab = Lab::with_agent("[stores.cards]\npath = 'cards.db'\nwritable = 'cards.n'\noff_switch = 'writes'");
    let piper = rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap();
    piper.execute_batch("CREATE TABLE cards (id INTEGER PRIMARY KEY, n); INSERT INTO cards VALUES (1, 0)").unwrap();
    lab.job("write", &format!("cron = '0 0 29 2 *'\n{WRITE}"));
    let change = lab.run("write")["result"]["change"].clone();
    let is_paused = || lab.job_status("write").unwrap()["paused"] == true;

    piper.execute_batch("BEGIN IMMEDIATE").unwrap();
    let undo = lab.bench.spawn(&["undo", change.as_str().unwrap()]);
    wait_for("the undo to pause the job", is_paused);
    drop(undo);
    lab.agent.write("writes", "off");
    wait_for("the undo to fail", || lab.json(&["changes"])[0]["state"] == "failed");
    wait_for("the pause to be lifted", || !is_paused());
}
