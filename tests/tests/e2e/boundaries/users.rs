//! Under a root agent, her programs run as her.

use std::path::Path;
use std::process::Command;

use lantern_tests::{Lab, Signal, processes, wait_for};

use super::her_machine::{HerMachine, assert_ended, give};
use crate::faults::{job_on_agent, leave_out};

/// With `job.sh` as the command `job`, and more of that command's keys.
fn with_script(script: &str, more: &str) -> Option<HerMachine> {
    let her = HerMachine::new()?;
    her.write("job.sh", script);
    her.policy(&format!("[commands.job]\nargv = ['sh', 'HERS/job.sh']\n{more}"));
    her.lab.job("job", &job_on_agent("job", ""));
    Some(her)
}

#[test]
fn her_script_has_her_ids_and_her_folders_and_nothing_of_roots() {
    let script = r#"
        echo $(id -u) $(id -G) $USER $LOGNAME $HOME $SET "[$API_KEY]" $(grep CapEff /proc/self/status) > /dev/stderr
        { cat <&9; } 2>/dev/null
        ls "$AGENT" "$LANTERN_OUT/.." 2>/dev/null
        mv "$LANTERN_OUT" "$LANTERN_OUT.moved" 2>/dev/null && echo moved
        mkdir "$LANTERN_OUT/deep" "$TMPDIR/shut" && echo kept > "$LANTERN_OUT/deep/file" && touch "$TMPDIR/shut/x"
        mkdir -p "$TMPDIR/$(printf 'd/%.0s' $(seq 1500))"
        chmod 0 "$TMPDIR/shut" "$TMPDIR"
        ln -s "$AGENT/secret" "$LANTERN_OUT/file-link"; ln -s "$AGENT" "$LANTERN_OUT/folder-link"
        mkfifo "$LANTERN_OUT/pipe"
        echo "$LANTERN_OUT" > "$(dirname "$0")/where""#;
    let Some(her) = with_script(script, "") else { return };
    let lab = &her.lab;
    lab.agent.configure(&format!("[commands.job.env]\nSET = 'set'\nAGENT = '{}'", lab.agent.home().display()));
    let secret = lab.agent.write("secret", "hunter2");
    lab.start_bench();
    lab.enrol(&lab.agent, "firefly", &[]);
    let serve = lab.agent.command(&["serve"]);
    let mut leaky = Command::new("sh");
    leaky.args(["-c", r#"exec "$@" 9<"$0""#]).arg(secret).arg(serve.get_program()).args(serve.get_args());
    leaky.env("API_KEY", "hunter2");
    lab.agent.start_as(leaky);
    lab.wait_online("firefly", true);

    lab.agent.cli(&["check"]).ok().says("command job runs as user 61001, who can change");
    lab.cli(&["run", "job", "--dry-run"]).ok().says("as user 61001");
    let run = lab.run("job");
    assert_ended(&run, "succeeded", "");
    assert_eq!(her.log(&run), "61001 61001 61001 61001 /nonexistent set [] CapEff: 0000000000000000\n");
    let id = run["id"].as_str().unwrap();
    assert_eq!(her.output(id, "deep/file").unwrap(), "kept\n");
    assert!(!lab.cli(&["show", id]).ok().text().contains("-link"));
    assert!(!Path::new(her.read("where").trim()).parent().unwrap().exists());
    assert_eq!(lab.agent.read("secret"), "hunter2");
}

#[test]
fn she_can_read_the_files_of_the_run_before_and_they_go_with_her_folders() {
    let script = r#"cat "$LANTERN_IN/deep/a"; rm -f "$LANTERN_IN/deep/a" 2>/dev/null; echo "$LANTERN_IN"; ls "$LANTERN_IN/deep""#;
    let Some(her) = with_script(script, "") else { return };
    let lab = &her.lab;
    lab.job("lead", "kind = 'command'\nargv = ['sh', '-c', 'cd $LANTERN_OUT; mkdir deep; echo found > deep/a']");
    lab.job("job", &job_on_agent("job", "after = { job = 'lead' }"));
    lab.start();
    lab.run("lead");
    let runs = lab.wait_runs("job", "its end", |runs| runs.iter().any(lantern_tests::json::has_ended));
    let log = her.log(&runs[0]);
    let ["found", inbox, "a"] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
    assert!(!Path::new(inbox).parent().unwrap().exists());
}

#[test]
fn a_file_of_roots_that_she_moves_into_her_output_is_not_collected() {
    let Some(her) = with_script("mv roots \"$LANTERN_OUT\"; echo x > \"$LANTERN_OUT/hers\"", "cwd = 'HERS'") else {
        return;
    };
    // On the file system of her output, or `mv` would have to read it.
    her.lab.agent.set_env("TMPDIR", "/tmp");
    std::fs::write(her.path("roots"), "hunter2").unwrap();
    her.lab.start();
    let run = her.lab.run("job");
    assert_ended(&run, "failed", "$LANTERN_OUT/roots does not belong to user 61001");
    let id = run["id"].as_str().unwrap();
    assert_eq!([her.output(id, "hers"), her.output(id, "roots")], [Some("x\n".into()), None]);
}

#[test]
fn user_says_otherwise_and_a_parameter_counts_once_it_is_filled_in() {
    let Some(her) = with_script("id -u", "") else { return };
    her.write("his.sh", "id -u");
    give(&her.path("his.sh"), 61002);
    let own = her.lab.agent.write("own.sh", "id -u");
    her.lab.job("any", &job_on_agent("any", "params = { script = 'none' }"));
    her.lab.start();
    for (entry, expected) in [
        ("argv = ['sh', 'HERS/job.sh']\nuser = 'root'", Ok("0\n")),
        ("argv = ['id', '-u']\nuser = 61002", Ok("61002\n")),
        ("argv = ['id', '-un']\nuser = 'nobody'", Ok("nobody\n")),
        ("argv = ['sh', 'own.sh', 'HERS']", Ok("0\n")),
        ("argv = ['sh', 'own.sh']\nuser = 61001", Err("that user cannot reach")),
        ("argv = ['id']\nuser = 'no-such-user'", Err("has no user \"no-such-user\"")),
        ("argv = ['sh', 'HERS/his.sh']", Err("user 61002 can change")),
    ] {
        her.policy(&format!("[commands.job]\n{entry}"));
        let run = her.lab.run("job");
        match expected {
            Ok(log) => assert_eq!(her.log(&run), log, "{entry}: {run:#}"),
            Err(words) => {
                assert_ended(&run, "failed", words);
                her.lab.agent.cli(&["check"]).exits(2).says(words);
            }
        }
    }
    her.policy("[commands.any]\nargv = ['sh', '{script}']\nparams = { script = '.+' }");
    for (script, log) in [(own, "0\n"), (her.path("job.sh"), "61001\n")] {
        let run = her.lab.json(&["run", "any", "--param", &format!("script={}", script.display())]);
        assert_eq!(her.log(&run), log);
    }
}

#[test]
fn her_read_only_command_writes_only_its_own_folders() {
    let script = "id -u; touch new 2>/dev/null || echo refused; touch $LANTERN_OUT/a $TMPDIR/b && echo $USER";
    let Some(her) = with_script(script, "cwd = 'HERS'\nread_only = true") else { return };
    her.lab.start();
    let run = her.lab.run("job");
    if run["reason"].to_string().contains("needs Landlock") {
        return leave_out("this kernel has no Landlock, so the command was refused");
    }
    assert_eq!(her.log(&run), "61001\nrefused\n61001\n");
}

#[test]
fn her_processes_and_folders_go_after_a_cancel_and_after_a_crash() {
    let script =
        "trap '' TERM; echo x > $LANTERN_OUT/part; setsid sleep 600 & echo $! $PPID $LANTERN_OUT > began; wait";
    let Some(her) = with_script(script, "cwd = 'HERS'") else { return };
    let lab = &her.lab;
    lab.job("job", &job_on_agent("job", "grace = '0s'"));
    lab.start();
    for crash in [false, true] {
        her.write("began", "");
        let id = lab.detach("job");
        wait_for("her script to begin", || her.read("began").ends_with('\n'));
        let began = her.read("began");
        let [child, supervisor, out] = began.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{began}") };
        if crash {
            lab.agent.freeze();
            processes::signal(supervisor.parse().unwrap(), Signal::KILL);
            lab.agent.kill();
            lab.start_agent();
        } else {
            lab.cli(&["cancel", &id]).ok();
        }
        lab.wait_state(&id, if crash { "lost" } else { "cancelled" });
        wait_for("her process to end", || !processes::is_alive(child.parse().unwrap()));
        assert!(!Path::new(out).parent().unwrap().exists());
        assert_eq!(her.output(&id, "part").unwrap(), "x\n");
    }
}

#[test]
fn a_services_commands_and_a_files_check_each_run_as_their_owner() {
    let Some(her) = HerMachine::new() else { return };
    her.write("note.sh", r#"echo $1 $(id -u) $(cat $2 < /dev/null) >> "$(dirname "$0")/notes"; test $1 != busy"#);
    her.write("reason.py", "old");
    let policy =
        "[files.reason]\npath = 'HERS/reason.py'\ncheck = ['sh', 'HERS/note.sh', 'check', '{}']\nrestart = 'reason'
        [services.reason]\nquiet = '0s'\nhealth_hold = '0s'
        busy = ['sh', 'HERS/note.sh', 'busy']\nhealth = ['sh', 'HERS/note.sh', 'health']
        restart = ['sh', '-c', 'echo restart $(id -u) >> HERS/notes']\n";
    let lab = &her.lab;
    let new = her.lab.bench.write("new.py", "new");
    let install = || lab.cli(&["install", "firefly/reason", new.to_str().unwrap()]);
    her.policy(&format!("{policy}user = 'no-such-user'"));
    lab.start();
    assert_ne!(install().says("has no user").status, Some(0));
    assert_eq!(her.read("reason.py"), "old");

    her.policy(policy);
    install().ok();
    assert_eq!(her.read("notes"), "check 61001 new\nbusy 61001\nrestart 0\nhealth 61001\n");
    her.write("notes", "");
    her.policy(&format!("{policy}user = 61001"));
    lab.cli(&["restart", "firefly/reason"]).ok();
    assert_eq!(her.read("notes"), "busy 61001\nrestart 61001\nhealth 61001\n");
}

#[test]
fn an_agent_that_is_not_root_refuses_another_user() {
    use std::os::unix::process::CommandExt;
    let lab = Lab::empty();
    let home = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::write(home.path().join("agent.toml"), "[commands.job]\nargv = ['id']\nuser = 61002").unwrap();
    // Through a descriptor, since another user may have no way to the build folder.
    let program = std::fs::File::open(lab.agent.bare_command().get_program()).unwrap();
    let mut check = Command::new(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&program)));
    if rustix::process::geteuid().is_root() {
        give(home.path(), 61001);
        check.uid(61001).gid(61001);
    }
    check.current_dir("/").arg("--home").arg(home.path()).arg("check");
    lantern_tests::Background::spawn(check).finish().exits(2).says("only root can change user");
}
