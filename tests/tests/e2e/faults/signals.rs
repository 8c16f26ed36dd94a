//! SIGTERM and SIGKILL with work under way.

use lantern_tests::{Lab, Machine, Signal, processes, wait_for};

use super::{assert_ended, begin, job_on_agent, prepared_lab, started_lab, started_once};

/// Leaves a process in a session of its own that ignores SIGTERM and has no environment to know it by.
const ESCAPE: &str = r#"setsid env -i "HIDDEN=$PWD/" sh -c 'trap "" TERM; echo $$ > escaped; exec /bin/sleep 600' &
sleep 600"#;

fn escaped(machine: &Machine) -> u32 {
    lantern_tests::wait_for_some("a process to escape", || machine.read("escaped").trim().parse().ok())
}

#[test]
fn the_coordinator_stops_without_waiting_for_an_agents_run_and_loses_nothing() {
    let lab = started_lab();
    let done = lab.run("note");
    let held = begin(&lab, "held");
    assert!(lab.bench.stop().success());
    lab.agent.write("go", "");
    lab.start_bench();
    assert_eq!(lab.json(&["show", done["id"].as_str().unwrap()]), done);
    lab.wait_state(&held, "succeeded");
    assert_eq!(started_once(&lab.agent).len(), 2);
}

#[test]
fn a_stopping_agent_finishes_its_run_and_takes_no_other() {
    let lab = prepared_lab();
    lab.agent.configure("drain = '10m'");
    lab.start();
    let held = begin(&lab, "held");
    lab.agent.signal(Signal::TERM);
    wait_for("the agent to say how long", || lab.agent.log().contains("running work has 10m to finish"));
    let later = lab.detach("note");
    lab.agent.write("go", "");
    assert!(lab.agent.wait_for_exit().success());
    assert_eq!(started_once(&lab.agent), [held.clone()].into());

    lab.start_agent();
    lab.wait_state(&held, "succeeded");
    lab.wait_state(&later, "succeeded");
}

#[test]
fn a_run_that_outlasts_the_drain_is_ended_and_lost() {
    let lab = escaping_lab();
    lab.agent.configure("drain = '300ms'");
    lab.start();
    let id = lab.detach("there");
    let pid = escaped(&lab.agent);
    assert!(lab.agent.stop().success());
    assert!(!processes::is_alive(pid));
    lab.start_agent();
    assert_ended(&lab.wait_ended(&id), "lost", "shut down");
}

#[test]
fn killing_either_program_ends_even_a_process_that_called_setsid() {
    let lab = escaping_lab();
    lab.start();
    for (job, machine) in [("there", &lab.agent), ("here", &lab.bench)] {
        let id = lab.detach(job);
        let pid = escaped(machine);
        machine.kill();
        wait_for("the escaped process to end", || !processes::is_alive(pid));
        if job == "here" {
            lab.start_bench()
        } else {
            lab.start_agent()
        }
        assert_ended(&lab.wait_ended(&id), "lost", "its processes were ended");
    }
}

#[test]
fn what_outlives_a_killed_supervisor_is_ended_at_the_next_start() {
    let lab = prepared_lab();
    lab.agent.script("orphan", "echo $PPID > supervisor; setsid sleep 600 & echo $! > escaped; wait");
    lab.agent.configure("[commands.orphan]\nargv = ['./orphan']");
    lab.job("orphan", &job_on_agent("orphan", ""));
    lab.start();
    let (id, _) = (lab.detach("orphan"), escaped(&lab.agent));
    lab.agent.freeze();
    processes::signal(lab.agent.read("supervisor").trim().parse().unwrap(), Signal::KILL);
    lab.agent.kill();
    let strays = || processes::marked(&format!("LANTERN_RUN_ID={id}"));
    wait_for("a stray", || !strays().is_empty());
    lab.start_agent();
    wait_for("the strays to end", || strays().is_empty());
    assert_eq!(lab.wait_ended(&id)["state"], "lost");
}

fn escaping_lab() -> Lab {
    let lab = prepared_lab();
    lab.agent.script("escape", ESCAPE);
    lab.bench.script("escape", ESCAPE);
    lab.agent.configure("[commands.escape]\nargv = ['./escape']");
    lab.job("there", &job_on_agent("escape", ""));
    lab.job("here", "kind = 'command'\nargv = ['./escape']");
    lab
}
