//! A write-back's input on a disk that does not answer.

use super::{assert_ended, prepared_lab};

#[test]
fn an_input_that_hangs_holds_up_only_its_own_run_which_can_be_cancelled() {
    let lab = prepared_lab();
    lab.bench.set_env("LD_PRELOAD", lab.compile("hung_disk.so", include_str!("hung_disk.c"), &["-shared", "-fPIC"]));
    lab.start();
    lab.bench.write("hung.csv", "id\n1\n");
    lab.job(
        "hang",
        "kind = 'writeback'\nagent = 'firefly'\nstore = 'log'\ninput = 'hung.csv'\nsql = ['UPDATE t SET n = 1']",
    );
    let hung = lab.detach("hang");
    assert_eq!(lab.run("note")["state"], "succeeded");
    assert_eq!(lab.json(&["show", &hung])["state"], "running");
    lab.cli(&["cancel", &hung]).ok();
    assert_ended(&lab.wait_ended(&hung), "cancelled", "cancelled by");
    assert!(!lab.agent.log().contains(&hung));

    // More of them than are read at once.
    let hanging = lab.bench.read("jobs/hang.toml");
    lab.job("brief", &format!("timeout = '200ms'\n{hanging}"));
    for _ in 0..5 {
        assert_ended(&lab.run("brief"), "failed", "could not be read within");
    }
    lab.job("missing", &hanging.replace("hung.csv", "missing.csv"));
    assert_ended(&lab.run("missing"), "failed", "missing.csv");
}
