//! The commands and their flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use lantern_base::names::Target;
use lantern_base::span::Span;
use lantern_base::terminal::Describe;

use crate::settings::{DEFAULT_LISTEN, DEFAULT_WEB};

/// Runs the right job at the right time across two machines, and can always say what happened.
#[derive(Parser)]
#[command(name = crate::home::PROGRAM, version, after_help = EXIT_STATUS)]
pub struct Arguments {
    /// Lantern's folder [default: $XDG_DATA_HOME/lantern]
    #[arg(long, global = true, env = "LANTERN_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Print one JSON document; with `serve`, log as JSON lines
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 done; 1 the run or change did not succeed; 2 bad usage or configuration; \
                           3 the coordinator or agent cannot be reached.";

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Offline(Offline),
    #[command(flatten)]
    Online(Online),
    #[command(flatten)]
    Describe(Describe),
}

/// The commands that can work without a running coordinator.
#[derive(Subcommand)]
pub enum Offline {
    /// Run every routine against a simulated Piper, in a temporary folder
    Demo {
        /// Keep the dashboard up afterwards
        #[arg(long)]
        serve: bool,
    },
    /// Create the home, its certificate authority and lantern.toml
    Init(Init),
    /// Run the coordinator
    Serve,
    /// Print a one-time token for an agent or an operator's laptop
    Invite {
        /// What the agent or operator will be called
        name: String,
        /// For an operator, not an agent
        #[arg(long)]
        operator: bool,
        /// How long the token works
        #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = some_time)]
        valid_for: Span,
    },
    /// Enrol this laptop as an operator
    Join {
        /// From `lantern invite NAME --operator`
        token: String,
        /// Dial this address, for a tunnel or NAT; repeat it for a standby
        #[arg(long, value_name = "HOST:PORT")]
        to: Vec<String>,
    },
    /// Validate the configuration, and what it names on any connected agent
    Check,
    /// List a job's next due times
    Next {
        /// The job: its file's name without .toml
        job: String,
        /// Strictly after this time [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// How many
        #[arg(long, default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
    },
    /// Write a commented job file
    New {
        /// The kind of job
        #[arg(value_parser = clap::builder::PossibleValuesParser::new(lantern_jobs::kinds::NAMES))]
        kind: String,
        /// The new job's name
        name: String,
    },
    /// Print the JSON Schema of a kind of TOML file, for editors
    Schema {
        /// The kind of file
        file: TomlFile,
    },
    /// Check the hash chain of the record
    Verify,
    /// Copy the home to a new folder, even while the coordinator runs
    Backup {
        /// A folder that does not exist yet
        #[arg(required_unless_present = "out", conflicts_with = "out")]
        folder: Option<PathBuf>,
        /// The same as FOLDER
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
    /// Move the built-in ledger to PostgreSQL, with the coordinator stopped
    MoveLedger {
        /// postgres://USER@HOST/DATABASE
        url: String,
        /// A file that holds the password [default: $PGPASSWORD]
        #[arg(long, value_name = "FILE")]
        ledger_password_file: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Init {
    /// Where agents and operators connect
    #[arg(long, default_value = DEFAULT_LISTEN, value_name = "HOST:PORT")]
    pub listen: String,
    /// Where the dashboard is served
    #[arg(long, default_value = DEFAULT_WEB, value_name = "HOST:PORT")]
    pub web: String,
    /// How other machines reach it, with a port if that differs; name a standby too
    #[arg(long = "name", value_name = "HOST")]
    pub names: Vec<String>,
    /// Keep the ledger in PostgreSQL
    #[arg(long, value_name = "URL")]
    pub ledger: Option<String>,
    /// A file that holds the ledger's password [default: $PGPASSWORD]
    #[arg(long, value_name = "FILE", requires = "ledger")]
    pub ledger_password_file: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Online {
    /// Agents, jobs, switches, what is next and what is late
    Status,
    /// Print a link that logs you in to the dashboard
    Dashboard,
    /// Run a job now, and wait for it
    Run {
        /// The job: its file's name without .toml
        job: String,
        /// Rehearse: change nothing, and send nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not wait
        #[arg(long)]
        detach: bool,
        /// Set a command's parameter
        #[arg(long = "param", value_name = "K=V", value_parser = pair)]
        params: Vec<(String, String)>,
    },
    /// List runs, newest first
    Runs {
        /// Only this job's runs
        job: Option<String>,
        /// 0 lists all
        #[arg(long, default_value_t = 50, value_name = "N")]
        limit: u32,
    },
    /// Show a run, with its result and files
    Show {
        /// A run's id, from `lantern runs`
        run: String,
    },
    /// Print a run's log
    Logs {
        /// A run's id, from `lantern runs`
        run: String,
        /// Go on until the run ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Save one of a run's files
    File {
        /// A run's id, from `lantern runs`
        run: String,
        /// The file's name, from `lantern show`
        name: String,
        /// Where to write it
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Stop a waiting or running run
    Cancel {
        /// A run's id, from `lantern runs`
        run: String,
    },
    /// Skip a job's due times until it is resumed
    Pause {
        /// The job: its file's name without .toml
        job: String,
        /// Resume by itself after this long
        #[arg(long = "for", value_name = "DURATION", value_parser = some_time)]
        lasting: Option<Span>,
    },
    /// End a pause
    Resume {
        /// The job: its file's name without .toml
        job: String,
    },
    /// Run the due times of a past stretch that have not run
    Backfill {
        /// The job: its file's name without .toml
        job: String,
        /// From this time
        #[arg(long, value_name = "TIME")]
        from: String,
        /// Up to, not including, this time
        #[arg(long, value_name = "TIME")]
        to: String,
    },
    /// Pin the hashes of a readout's definition and files
    Freeze {
        /// The job: its file's name without .toml
        job: String,
    },
    /// Each series' headline, with its interval, date and history
    Scores,
    /// Take a verified snapshot of a store
    Snapshot {
        /// A store in the agent's agent.toml
        #[arg(value_name = "AGENT/STORE")]
        store: Target,
        /// Also write it here
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// List the kept snapshots
    Snapshots,
    /// Write a kept snapshot to a file
    Export {
        /// A digest, or its first six characters or more
        digest: String,
        /// Where to write it
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Delete all that a run took from a store, on both machines; its hashes and figures stay
    Purge {
        /// A run's id, from `lantern runs`
        run: String,
    },
    /// Read and change an agent's flags
    #[command(subcommand)]
    Flag(Flag),
    /// Restart a service once that is safe
    Restart {
        /// A service in the agent's agent.toml
        #[arg(value_name = "AGENT/SERVICE")]
        service: Target,
        #[command(flatten)]
        why: Why,
    },
    /// Replace files on an agent, as one change
    Install {
        /// A file in the agent's agent.toml, and its new content here
        #[arg(required = true, num_args = 2.., value_names = ["AGENT/FILE", "LOCAL_PATH"])]
        files: Vec<String>,
        #[command(flatten)]
        why: Why,
    },
    /// List who changed what, when and why
    Changes {
        /// 0 lists all
        #[arg(long, default_value_t = 200, value_name = "N")]
        limit: u32,
    },
    /// Take a change back
    Undo {
        /// A change's id, from `lantern changes`
        change: String,
        #[command(flatten)]
        why: Why,
    },
    /// Withdraw an agent's or an operator's certificate
    Revoke {
        /// The agent or operator
        name: String,
    },
    /// Send a test message to a channel
    TestChannel {
        /// A channel in lantern.toml
        channel: String,
    },
}

#[derive(Subcommand)]
pub enum Flag {
    /// Read all of an agent's flags now
    List {
        /// The agent's name
        agent: String,
    },
    /// Read a flag now
    Get {
        /// A flag in the agent's agent.toml
        #[arg(value_name = "AGENT/FLAG")]
        flag: Target,
    },
    /// Set a flag, or several as one change, with a backup
    Set {
        /// A flag in the agent's agent.toml
        #[arg(value_name = "AGENT/FLAG")]
        flag: Target,
        /// One of the flag's `values`
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// More flags of the same agent, each followed by its value
        #[arg(value_name = "AGENT/FLAG VALUE", allow_negative_numbers = true)]
        more: Vec<String>,
        /// Have the agent put the old values back after this long
        #[arg(long = "for", value_name = "DURATION", value_parser = some_time)]
        lasting: Option<Span>,
        #[command(flatten)]
        why: Why,
    },
    /// Put back the bytes from before the last set
    Restore {
        /// A flag in the agent's agent.toml
        #[arg(value_name = "AGENT/FLAG")]
        flag: Target,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(Args)]
pub struct Why {
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Restart without waiting for the service to be idle
    #[arg(long, requires = "reason")]
    pub force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TomlFile {
    /// jobs/NAME.toml
    Job,
    /// agent.toml
    Agent,
    /// lantern.toml
    Lantern,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

fn some_time(text: &str) -> anyhow::Result<Span> {
    let span: Span = text.parse()?;
    anyhow::ensure!(span.ms() > 0, "it must be longer than nothing");
    Ok(span)
}
