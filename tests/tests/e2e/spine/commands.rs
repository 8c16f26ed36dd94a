//! Running programs on either side: parameters, environment, logs and files.

use std::path::Path;

use lantern_tests::{Lab, wait_for};
use serde_json::{Value, json};

use super::fixtures::*;

const ECHO: &str = "[commands.echo]\nargv = ['printf', '[%s]', '--days={days}', '{note}']
    params = { days = '[0-9]{1,2}|all', note = '(?s).*' }\n";

fn log(lab: &Lab, run: &Value) -> String {
    lab.cli(&["logs", text(&run["id"])]).ok().text()
}

/// A lab with the same shell text as the jobs `agent` and `bench`.
fn on_both_sides(script: &str) -> Lab {
    let lab = Lab::with_agent(&offered("work", script));
    lab.job("agent", &on_agent("work"));
    lab.job("bench", &on_bench(script));
    lab
}

#[test]
fn a_parameter_is_one_argument_and_never_shell_text() {
    let lab = Lab::with_agent(ECHO);
    lab.job("echo", &(on_agent("echo") + "params = { days = '2', note = 'plain' }"));
    assert_eq!(log(&lab, &lab.run("echo")), "[--days=2][plain]");
    let run = lab.json(&["run", "echo", "--param", "days=14", "--param", "note=a b=c; $(touch x) {days} '"]);
    assert_eq!(log(&lab, &run), "[--days=14][a b=c; $(touch x) {days} ']");
}

#[test]
fn a_parameter_must_be_known_present_and_match_whole() {
    let lab = Lab::with_agent(ECHO);
    lab.job("echo", &(on_agent("echo") + "params = { note = '' }"));
    assert_ended(&lab.run("echo"), "failed", "days");
    for param in ["days=123", "days=1all", "days=1\n", "days=", "weeks=1"] {
        let run = lab.cli(&["run", "echo", "--json", "--param", "days=1", "--param", param]).exits(1).json();
        assert_ended(&run, "failed", param.split_once('=').unwrap().0);
        assert_eq!(log(&lab, &run), "");
    }
    lab.cli(&["run", "echo", "--param", "days"]).exits(2);
}

#[test]
fn a_program_starts_in_its_home_with_the_runs_variables() {
    let lab = on_both_sides("pwd; printenv LANTERN_RUN_ID LANTERN_SCHEDULED_AT PATH LANTERN_OUT; test -d $LANTERN_OUT");
    for (job, machine) in [("agent", &lab.agent), ("bench", &lab.bench)] {
        let run = lab.run(job);
        assert_eq!(run["state"], "succeeded");
        let log = log(&lab, &run);
        let [cwd, id, scheduled_at, path, out] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
        assert_eq!(Path::new(cwd), machine.home().canonicalize().unwrap());
        assert_eq!([id, scheduled_at], [text(&run["id"]), text(&run["scheduled_at"])]);
        assert_eq!(path, std::env::var("PATH").unwrap());
        assert!(Path::new(out).is_absolute());
    }
}

#[test]
fn paths_are_relative_to_the_home_and_a_tilde_works() {
    let lab = Lab::new();
    lab.agent.set_env("HOME", lab.agent.path("user"));
    lab.agent.write("user/work/note", "under the tilde");
    lab.agent.configure("[commands.read]\nargv = ['cat', 'note']\ncwd = '~/work'");
    lab.bench.script("bin/greet", "echo from the bench");
    lab.start();
    lab.job("read", &on_agent("read"));
    lab.job("greet", "kind = 'command'\nargv = ['bin/greet']");
    assert_eq!(log(&lab, &lab.run("read")), "under the tilde");
    assert_eq!(log(&lab, &lab.run("greet")), "from the bench\n");
}

#[test]
fn a_failure_gives_its_exit_code_and_last_line() {
    let lab = on_both_sides("echo fine; echo no such table >&2; exit 3");
    for job in ["agent", "bench"] {
        let run = lab.run(job);
        assert_ended(&run, "failed", "no such table");
        assert_eq!(run["exit_code"], 3);
        assert_eq!(log(&lab, &run), "fine\nno such table\n");
    }
}

#[test]
fn a_program_that_is_missing_or_killed_fails_with_the_cause() {
    let lab = Lab::bench_only();
    lab.job("missing", "kind = 'command'\nargv = ['./not-there']");
    lab.job("killed", &on_bench("kill -9 $$"));
    assert_ended(&lab.run("missing"), "failed", "not-there");
    assert_ended(&lab.run("killed"), "failed", "signal");
}

#[test]
fn a_dry_run_starts_nothing() {
    let lab = on_both_sides("touch started");
    for job in ["agent", "bench"] {
        assert_ended(&lab.json(&["run", job, "--dry-run"]), "succeeded", "dry run");
    }
    assert!(!lab.agent.has("started") && !lab.bench.has("started"));
}

#[test]
fn a_log_can_be_followed_while_it_is_written() {
    let lab = on_both_sides(&format!("printf first; {HOLD}; printf \" second\""));
    for (job, machine) in [("agent", &lab.agent), ("bench", &lab.bench)] {
        let id = lab.detach(job);
        let mut follower = lab.bench.spawn(&["logs", &id, "--follow"]);
        wait_for("the first word", || follower.stdout() == b"first");
        assert_eq!(lab.cli(&["logs", &id]).ok().text(), "first");
        assert!(follower.is_running());
        machine.write("go", "");
        assert_eq!(follower.finish().ok().text(), "first second");
    }
}

#[test]
fn a_log_is_bytes() {
    let lab = on_both_sides("cat bytes");
    let bytes: Vec<u8> = (0..=255).collect();
    for (job, machine) in [("agent", &lab.agent), ("bench", &lab.bench)] {
        machine.write("bytes", &bytes);
        assert_eq!(lab.cli(&["logs", text(&lab.run(job)["id"])]).ok().stdout, bytes);
    }
}

#[test]
fn a_long_log_keeps_its_head_and_its_tail() {
    let lab = on_both_sides("echo the head; head -c 30000000 /dev/zero; echo the tail");
    for job in ["agent", "bench"] {
        let log = log(&lab, &lab.run(job));
        assert!(log.starts_with("the head\n") && log.ends_with("the tail\n") && log.contains("truncated"));
        assert!(log.len() < 11 << 20, "{} bytes", log.len());
    }
}

#[test]
fn files_in_lantern_out_are_kept_on_the_bench() {
    let lab = on_both_sides("mkdir $LANTERN_OUT/deep; cp bytes \"$LANTERN_OUT/deep/é $LANTERN_RUN_ID\"; exit 1");
    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(5 << 20).collect();
    for (job, machine) in [("agent", &lab.agent), ("bench", &lab.bench)] {
        machine.write("bytes", &bytes);
        let run = lab.run(job);
        let name = format!("deep/é {}", text(&run["id"]));
        assert!(files_under(lab.bench.home()).iter().any(|path| path.ends_with(&name)));
        lab.cli(&["file", text(&run["id"]), &name, "--out", "saved"]).ok();
        assert!(std::fs::read(lab.root().join("saved")).unwrap() == bytes);
        lab.cli(&["show", text(&run["id"])]).says(&name);
    }
}

#[test]
fn a_read_only_command_writes_only_in_its_own_folders() {
    let script = "echo a > $LANTERN_OUT/a && echo b > $TMPDIR/b && echo c > /dev/null && echo allowed; echo d > stray";
    let lab = Lab::with_agent(&(offered("look", script) + "read_only = true"));
    lab.job("look", &on_agent("look"));
    let run = lab.run("look");
    assert_eq!(run["state"], "failed");
    // A kernel without Landlock must refuse the command instead.
    assert!(log(&lab, &run).starts_with("allowed\n") || text(&run["reason"]).contains("Landlock"), "{run:#}");
    assert!(!lab.agent.has("stray"));
}

#[test]
fn runs_by_hand_have_ids_of_their_own() {
    let lab = Lab::bench_only();
    lab.job("quick", QUICK);
    let first = lab.run("quick");
    let second = lab.run("quick");
    assert_ne!(first["id"], second["id"]);
    assert_eq!(lab.job_status("quick").unwrap()["next_at"], json!(null));
}
