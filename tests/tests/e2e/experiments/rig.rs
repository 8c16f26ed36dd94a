//! An experiment on a flag with a service, whose program gives the rows of `two-arms.csv` and can be held up.

use lantern_tests::json::text;
use lantern_tests::{Lab, Machine, wait_for};
use serde_json::Value;

/// The service is busy while `worker` exists, and unhealthy while it runs on what `sick` holds.
pub const POLICY: &str = "
[flags.card]
file = 'card.json'
key = 'mode'
values = ['on', 'shadow', 'off']
restart = 'reason'
[flags.depth]
file = 'card.json'
key = 'depth'
values = [1, 2]
[services.reason]
busy = ['test', '-e', 'worker']
quiet = '0s'
restart = ['cp', 'card.json', 'running']
health = ['sh', '-c', '! grep -qsf sick running']
health_wait = '0s'
health_hold = '0s'
[off_switches]
trial = 'trial.switch'
";
pub const CARD: &str = "{ \"mode\":\t\"shadow\", \"depth\": 1 }\r\n";
pub const JOB: &str = "kind = 'experiment'
flag = 'firefly/card'
arms = { control = 'off', treated = 'on' }
repeats = 2
run = ['sealed/ask']
frozen = ['sealed']
expect_rows = 100
metrics = ['false_conclusion', 'abstained']
";
pub const KEEP: &str = "keep_if = ['false_conclusion.high < 0', 'abstained.treated <= 5%']\nact = true\n";

/// A file such as `treated-1.sh` in the bench's home is run at the end of that call.
const ASK: &str = r#"call=$LANTERN_ARM-$LANTERN_REPEAT
echo "$call $(cut -d'"' -f4 ../firefly/running)" >> calls
grep "^arm,\|^$LANTERN_ARM,$LANTERN_REPEAT," sealed/answers.csv | cut -d, -f3- > "$LANTERN_OUT/rows.csv"
if [ -e "$call.sh" ]; then . "./$call.sh"; fi"#;

pub fn furnish_bench(bench: &Machine) {
    bench.script("sealed/ask", ASK);
    bench.write("sealed/answers.csv", include_str!("../../../../jobs/tests/cases/two-arms.csv"));
}

pub fn furnish_agent(agent: &Machine) {
    agent.write("agent.toml", POLICY);
    agent.write("trial.switch", "on");
    agent.write("card.json", CARD);
    agent.write("running", CARD);
}

pub fn unstarted() -> Lab {
    let lab = Lab::new();
    furnish_bench(&lab.bench);
    furnish_agent(&lab.agent);
    lab
}

pub fn frozen(lab: &Lab, name: &str, toml: &str) {
    lab.job(name, toml);
    lab.cli(&["freeze", name]).ok();
}

/// With the job `trial`, which has these keys too.
pub fn started(more: &str) -> Lab {
    let lab = unstarted();
    lab.start();
    frozen(&lab, "trial", &format!("{JOB}{more}"));
    lab
}

/// Starts `trial`, and gives its id once it is in its second call, which lasts until [`go_on`].
pub fn in_treated_arm(lab: &Lab) -> String {
    lab.bench.write("gate", "");
    lab.bench.write("treated-1.sh", "touch reached; while [ -e gate ]; do sleep 0.05; done");
    let run = lab.detach("trial");
    wait_for("the treated arm", || lab.bench.has("reached"));
    lab.bench.remove("reached");
    run
}

pub fn go_on(lab: &Lab) {
    lab.bench.remove("gate");
}

#[track_caller]
pub fn assert_back(lab: &Lab) {
    assert_eq!([lab.agent.read("card.json"), lab.agent.read("running")], [CARD, CARD]);
}

#[track_caller]
pub fn await_back(lab: &Lab) {
    wait_for("the flag to be back", || lab.agent.read("card.json") == CARD && lab.agent.read("running") == CARD);
}

#[track_caller]
pub fn assert_unscored(lab: &Lab, run: &Value, state: &str, saying: &str) {
    assert!(run["state"] == state && text(&run["reason"]).contains(saying), "{run:#}");
    assert!(run["result"]["estimate"].is_null() && run["result"]["change"].is_null(), "{run:#}");
    assert!(!lab.json(&["scores"]).to_string().contains(text(&run["id"])));
}
