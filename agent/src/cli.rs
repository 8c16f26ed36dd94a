//! The `lantern-agent` command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use lantern_base::terminal::{self, Describe, Usage, print, print_json, usage};
use lantern_base::{durable, home, identity, moment};
use lantern_proto::token::Role;
use serde_json::json;

use crate::policy::{self, Policy};
use crate::{daemon, gate, journal, listed_programs, offer};

pub const PROGRAM: &str = home::AGENT_PROGRAM;
const FIRST_POLICY: &str = include_str!("first_policy.toml");
const EXIT_STATUS: &str =
    "Exit status: 0 done; 1 it did not succeed; 2 bad usage or configuration; 3 the coordinator cannot be reached.";

/// Runs on the machine under study, and does there only what its agent.toml allows.
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = EXIT_STATUS)]
struct Arguments {
    /// The agent's folder [default: $XDG_DATA_HOME/lantern-agent]
    #[arg(long, global = true, env = "LANTERN_AGENT_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// Print one JSON document; with `serve`, log as JSON lines
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Enrol with a token from `lantern invite`
    Join {
        /// What `lantern invite` printed on the bench
        token: String,
        /// Dial this address, for a tunnel or NAT; repeat it for a standby
        #[arg(long, value_name = "HOST:PORT")]
        to: Vec<String>,
    },
    /// Run the agent
    Serve,
    /// Validate agent.toml, look for what it names, and say as whom each command runs
    Check,
    /// Turn the master switch off: nothing new runs or changes here
    Off,
    /// Turn the master switch on again
    On,
    #[command(flatten)]
    Describe(Describe),
}

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Arguments { home, json, command } = terminal::parse(arguments);
    let outcome = home::locate(home.as_deref(), PROGRAM).usage().and_then(|home| run(&home, json, command));
    terminal::conclude(outcome, json)
}

fn run(home: &Path, json: bool, command: Command) -> anyhow::Result<u8> {
    let say = |document: serde_json::Value, words: &str| if json { print_json(&document) } else { print(words) };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Join { token, to } => {
            let name = runtime()?.block_on(join(home, &token, &to))?;
            let policy = home.join(policy::FILE_NAME);
            let next = format!(
                "Joined as {name}. List what the bench may touch in {}, then run `{PROGRAM} serve`.",
                policy.display()
            );
            say(json!({ "name": name, "home": home }), &next);
        }
        Command::Serve => {
            terminal::start_logging(json);
            let runtime = runtime()?;
            let served = runtime.block_on(daemon::serve(home));
            runtime.shutdown_background();
            served?;
        }
        Command::Check => {
            existing(home)?;
            check(home, json)?;
        }
        Command::Off => {
            existing(home)?;
            let path = home.join(gate::MASTER_FILE);
            // An empty file is enough, and can be made even on a full disk.
            let noted = durable::write(&path, format!("off since {}\n", moment::now()).as_bytes(), 0o644);
            noted.or_else(|_| durable::write(&path, b"", 0o644))?;
            let told = format!("The master switch of {} is off: nothing new runs or changes here.", home.display());
            say(json!({ "master": "off" }), &told);
        }
        Command::On => {
            existing(home)?;
            durable::remove(&home.join(gate::MASTER_FILE))?;
            durable::sync_folder(home)?;
            say(json!({ "master": "on" }), "The master switch is on.");
        }
        Command::Describe(describe) => return describe.run(Arguments::command()),
    }
    Ok(0)
}

fn check(home: &Path, json: bool) -> anyhow::Result<()> {
    let policy = Policy::load(home).usage()?;
    let programs = listed_programs::look_at(&policy);
    let warnings = [offer::warnings(&policy), programs.warnings].concat();
    warnings.iter().for_each(|warning| terminal::note(format!("warning: {warning}")));
    let mut users = Vec::new();
    for (what, runs_as) in &programs.users {
        let user = runs_as.user()?;
        users.push(json!({ "what": what, "user": user.name, "uid": user.uid }));
        if !json {
            print(format!("{what} runs as {runs_as}"));
        }
    }
    let mut errors: Vec<String> = policy.faults.iter().map(ToString::to_string).chain(programs.errors).collect();
    for (name, flag) in &policy.flags {
        errors.extend(flag.ensure_format().err().map(|cause| format!("flag {name}: {cause:#}")));
    }
    if !errors.is_empty() {
        return Err(usage(errors.join("\n")));
    }
    if json {
        print_json(&json!({ "errors": [], "warnings": warnings, "users": users }));
    } else {
        print("agent.toml is valid.");
    }
    Ok(())
}

/// An `off` that went to the wrong folder would stop nothing, so it must not seem to work.
fn existing(home: &Path) -> anyhow::Result<()> {
    if identity::exists(home) || home.join(policy::FILE_NAME).exists() {
        return Ok(());
    }
    Err(usage(format!("{} is no agent's home; give --home, or run `{PROGRAM} join` first", home.display())))
}

async fn join(home: &Path, token: &str, to: &[String]) -> anyhow::Result<String> {
    if home.join("lantern.toml").exists() {
        return Err(usage(format!("{} is a coordinator's home; give the agent another --home", home.display())));
    }
    durable::private_folder(home)?;
    journal::create(home)?;
    let credentials = identity::join(home, token, Role::Agent, to).await?;
    journal::Records::open(home)?.set_note(crate::link::LEASE_NOTE, "0")?;
    let policy = home.join(policy::FILE_NAME);
    if policy.symlink_metadata().is_err() {
        durable::write(&policy, FIRST_POLICY.as_bytes(), 0o644)?;
    }
    Ok(credentials.name)
}
