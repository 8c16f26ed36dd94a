//! A coordinator and its agents as real processes, in a temporary folder and on an address of their own.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use crate::json::has_ended;
use crate::{Background, Machine, Outcome, Program, Relay, loopback, processes, wait_for, wait_for_some};

/// The name of a lab's first agent.
pub const AGENT: &str = "firefly";
// Below the ephemeral range, so that no outgoing connection takes one while a server restarts.
const LISTEN_PORT: u16 = 17420;
const WEB_PORT: u16 = 17421;

/// Dropping it ends every process that it started, and theirs, and removes the folder.
pub struct Lab {
    /// The coordinator's machine.
    pub bench: Machine,
    /// The machine of the agent named [`AGENT`].
    pub agent: Machine,
    host: Ipv4Addr,
    root: Arc<TempDir>,
    /// Held so that no other lab draws the same address.
    _claim: TcpListener,
}

impl Lab {
    /// A folder and an address; nothing is initialised.
    pub fn empty() -> Self {
        let root = Arc::new(tempfile::Builder::new().prefix("lantern-lab-").tempdir().expect("a temporary folder"));
        let (host, _claim) = loopback::claim();
        let bench = Machine::new(root.clone(), Program::Lantern, "bench");
        Self { bench, agent: Machine::new(root.clone(), Program::Agent, AGENT), host, root, _claim }
    }

    /// After `lantern init`; nothing runs yet, so files and variables can be set first.
    pub fn new() -> Self {
        Self::init_with(&[])
    }

    /// The same, with more arguments for `init`.
    pub fn init_with(arguments: &[&str]) -> Self {
        let lab = Self::empty();
        lab.bench.cli(&[&["init", "--listen", &lab.listen(), "--web", &lab.web()], arguments].concat()).ok();
        lab
    }

    /// With a running coordinator, and no agent.
    pub fn bench_only() -> Self {
        let lab = Self::new();
        lab.start_bench();
        lab
    }

    /// With a running coordinator, and an agent that is online with this `agent.toml`.
    pub fn with_agent(policy: &str) -> Self {
        let lab = Self::new();
        lab.agent.write("agent.toml", policy);
        lab.start();
        lab
    }

    /// The temporary folder: the working directory of every command, and a marker in every environment.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// This lab's own loopback address. Ports from 17422 on are free for a test's use.
    pub fn host(&self) -> Ipv4Addr {
        self.host
    }

    pub fn listen(&self) -> String {
        format!("{}:{LISTEN_PORT}", self.host)
    }

    pub fn web(&self) -> String {
        format!("{}:{WEB_PORT}", self.host)
    }

    /// Another home in this lab, not yet created: for an agent, a laptop or a standby.
    pub fn machine(&self, program: Program, name: &str) -> Machine {
        Machine::new(self.root.clone(), program, name)
    }

    /// Compiles C with `cc` and these flags, to a file of this name in the lab's folder.
    pub fn compile(&self, name: &str, source: &str, flags: &[&str]) -> PathBuf {
        let output = self.root().join(name);
        std::fs::write(output.with_extension("c"), source).expect("a source file");
        let mut compile = Command::new("cc");
        compile.args(flags).arg("-o").args([&output, &output.with_extension("c")]);
        Background::spawn(compile).finish().ok();
        output
    }

    /// Starts the coordinator, enrols the agent, starts it and waits until it is online.
    pub fn start(&self) {
        self.start_bench();
        self.enrol(&self.agent, AGENT, &[]);
        self.start_agent();
    }

    /// Like [`Self::start`], with the agent's link going through the returned relay.
    pub fn start_relayed(&self) -> Relay {
        self.start_bench();
        let relay = Relay::to(&self.listen());
        self.enrol(&self.agent, AGENT, &["--to", &relay.address()]);
        self.start_agent();
        relay
    }

    /// Starts the coordinator and waits until it answers.
    pub fn start_bench(&self) {
        self.bench.start();
        wait_for("the coordinator to answer", || {
            assert!(self.bench.is_running(), "the coordinator exited");
            TcpStream::connect(self.listen()).is_ok() && self.cli(&["status"]).status == Some(0)
        });
    }

    /// Starts the enrolled agent and waits until it is online.
    pub fn start_agent(&self) {
        self.agent.start();
        self.wait_online(AGENT, true);
    }

    /// Enrols and starts one more agent, and waits until it is online.
    pub fn add_agent(&self, name: &str, policy: &str) -> Machine {
        let machine = self.machine(Program::Agent, name);
        machine.write("agent.toml", policy);
        self.enrol(&machine, name, &[]);
        machine.start();
        self.wait_online(name, true);
        machine
    }

    /// The token from `lantern invite` with these arguments.
    #[track_caller]
    pub fn invite(&self, arguments: &[&str]) -> String {
        self.cli(&[&["invite"], arguments].concat()).ok().text().trim().to_owned()
    }

    /// Invites an agent and joins from `machine`, with more arguments for `join`.
    pub fn enrol(&self, machine: &Machine, name: &str, arguments: &[&str]) {
        machine.cli(&[&["join", &self.invite(&[name])], arguments].concat()).ok();
    }

    /// Runs `lantern` on the bench, however it exits.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Outcome {
        self.bench.cli(arguments)
    }

    /// Runs `lantern --json` on the bench, which must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.bench.json(arguments)
    }

    /// Writes `jobs/NAME.toml`. If the coordinator runs, waits until it lists the job, which for an
    /// edit of a known job is at once.
    pub fn job(&self, name: &str, toml: &str) {
        self.bench.write(&format!("jobs/{name}.toml"), toml);
        if self.bench.is_running() {
            wait_for(&format!("the job {name} to be listed"), || self.job_status(name).is_some());
        }
    }

    /// The job's entry in `status`.
    pub fn job_status(&self, name: &str) -> Option<Value> {
        self.listed("jobs", name)
    }

    /// The agent's entry in `status`.
    pub fn agent_status(&self, name: &str) -> Option<Value> {
        self.listed("agents", name)
    }

    fn listed(&self, list: &str, name: &str) -> Option<Value> {
        self.json(&["status"])[list].as_array()?.iter().find(|entry| entry["name"] == name).cloned()
    }

    #[track_caller]
    pub fn wait_online(&self, name: &str, online: bool) {
        let what = format!("{name} to be {}", if online { "online" } else { "offline" });
        wait_for(&what, || self.agent_status(name).is_some_and(|agent| agent["online"] == online));
    }

    /// Runs a job and returns the finished run, having checked that the exit status agrees with its state.
    #[track_caller]
    pub fn run(&self, job: &str) -> Value {
        let outcome = self.cli(&["run", job, "--json"]);
        let run = outcome.json();
        outcome.exits(i32::from(run["state"] != "succeeded"));
        run
    }

    /// Starts a job without waiting, and returns the run's id.
    #[track_caller]
    pub fn detach(&self, job: &str) -> String {
        self.json(&["run", job, "--detach"])["id"].as_str().expect("a run's id").to_owned()
    }

    /// All of a job's runs, OLDEST first.
    #[track_caller]
    pub fn runs(&self, job: &str) -> Vec<Value> {
        let runs = self.json(&["runs", job, "--limit", "10000"]);
        runs.as_array().expect("a list of runs").iter().rev().cloned().collect()
    }

    /// Waits until a job's runs, oldest first, satisfy `condition`, and returns them.
    #[track_caller]
    pub fn wait_runs(&self, job: &str, what: &str, condition: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let mut last = Shown(Value::Null);
        wait_for_some(&format!("{job}: {what}"), || {
            let runs = self.runs(job);
            last.0 = runs.iter().rev().take(12).cloned().collect();
            condition(&runs).then_some(runs)
        })
    }

    /// Waits until a run is in `state` and returns it. Fails at once if it ends in another.
    #[track_caller]
    pub fn wait_state(&self, id: &str, state: &str) -> Value {
        let run = self.wait_run(id, state, |run| run["state"] == state || has_ended(run));
        assert!(run["state"] == state, "expected a run that is {state}: {run:#}");
        run
    }

    /// Waits until a run has ended, in whatever state, and returns it.
    #[track_caller]
    pub fn wait_ended(&self, id: &str) -> Value {
        self.wait_run(id, "ended", has_ended)
    }

    #[track_caller]
    pub fn wait_run(&self, id: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut last = Shown(Value::Null);
        wait_for_some(&format!("run {id}: {what}"), || {
            last.0 = self.json(&["show", id]);
            condition(&last.0).then(|| last.0.clone())
        })
    }
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.bench.kill();
        self.agent.kill();
        processes::kill_heirs(&format!("{}/", self.root().display()));
    }
}

/// What a wait saw last, which is printed if it gives up.
struct Shown(Value);

impl Drop for Shown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("-- last seen: {:#}", self.0);
        }
    }
}
