//! What both programs' command lines share: exit statuses, printing, logs, completions and manuals.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use lantern_proto::dial;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tonic::Code;

pub const DID_NOT_SUCCEED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const UNREACHABLE: u8 = 3;

/// A fault in the command line or the configuration.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

pub fn usage(cause: impl Display) -> anyhow::Error {
    BadUsage(format!("{cause:#}")).into()
}

pub trait Usage<T> {
    /// Marks the error as the user's to fix.
    fn usage(self) -> anyhow::Result<T>;
}

impl<T, E: Display> Usage<T> for Result<T, E> {
    fn usage(self) -> anyhow::Result<T> {
        self.map_err(usage)
    }
}

/// Reads the command line, or exits. With `--json`, even a line that cannot be read gets a document.
pub fn parse<T: clap::Parser>(arguments: impl IntoIterator<Item = OsString>) -> T {
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    T::try_parse_from(&arguments).unwrap_or_else(|error| {
        if error.use_stderr() && arguments.iter().any(|argument| argument == "--json") {
            print_json(&serde_json::json!({ "error": error.to_string().trim_start_matches("error: ").trim() }));
        }
        error.exit()
    })
}

/// An error in words, without gRPC's wrapping.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref::<tonic::Status>() {
        Some(status) if std::error::Error::source(status).is_some() => {
            format!("lost the connection to the coordinator: {}", dial::cause(status))
        }
        Some(status) => status.message().to_owned(),
        None => format!("{error:#}"),
    }
}

/// Prints the error, if there is one, and gives the exit status.
pub fn conclude(outcome: anyhow::Result<u8>, json: bool) -> ExitCode {
    let error = match outcome {
        Ok(status) => return status.into(),
        Err(error) => error,
    };
    let message = describe(&error);
    note(format!("error: {message}"));
    if json {
        print_json(&serde_json::json!({ "error": message }));
    }
    ExitCode::from(match error.downcast_ref::<tonic::Status>() {
        Some(status) if dial::is_unreachable(status) => UNREACHABLE,
        Some(status) if matches!(status.code(), Code::InvalidArgument | Code::NotFound) => BAD_USAGE,
        _ if error.is::<BadUsage>() => BAD_USAGE,
        _ => DID_NOT_SUCCEED,
    })
}

/// Prints a line for people. A reader that has gone, as after `| head`, is no error.
pub fn print(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(&line.to_string()));
}

/// Prints what a file or a program is to read, exactly. Only a terminal is spared its control characters.
pub fn print_data(data: &[u8]) -> std::io::Result<()> {
    let mut stdout = std::io::stdout();
    let written = if stdout.is_terminal() {
        stdout.write_all(printable(&crate::text::lossy(data)).as_bytes())
    } else {
        stdout.write_all(data)
    };
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Progress, hints and errors, which stay out of stdout. A stderr that cannot be written is no error either.
pub fn note(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&line.to_string()));
}

pub fn print_json(value: &impl serde::Serialize) {
    let text = serde_json::to_string_pretty(value)
        .unwrap_or_else(|cause| serde_json::json!({ "error": cause.to_string() }).to_string());
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Text from a store or an agent must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' && c != '\t' { '\u{fffd}' } else { c }).collect()
}

/// Logs go to stderr, as JSON lines with `--json`. `LANTERN_LOG` sets the level.
pub fn start_logging(json: bool) {
    use tracing_subscriber::filter::LevelFilter;
    use tracing_subscriber::prelude::*;
    let asked = std::env::var("LANTERN_LOG").ok().filter(|level| !level.trim().is_empty());
    let level = asked.map_or(Ok(LevelFilter::INFO), |level| level.trim().parse().map_err(|_| level));
    // Only lantern's own lines: a library's could hold a URL with a token in it.
    let ours = tracing_subscriber::filter::Targets::new()
        .with_target("lantern", *level.as_ref().unwrap_or(&LevelFilter::INFO));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = if json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    let _ = tracing_subscriber::registry().with(lines.with_filter(ours)).try_init();
    if let Err(level) = level {
        tracing::warn!("LANTERN_LOG is {level:?}, so info is used; set it to off, error, warn, info or debug");
    }
}

/// SIGTERM and SIGINT.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// The commands that describe a program to other programs.
#[derive(Debug, clap::Subcommand)]
pub enum Describe {
    /// Print a completion script for a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder
    Man {
        /// It is made if need be
        folder: std::path::PathBuf,
    },
}

impl Describe {
    pub fn run(&self, mut command: clap::Command) -> anyhow::Result<u8> {
        match self {
            Self::Completions { shell } => {
                let name = command.get_name().to_owned();
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut command, &name, &mut script);
                // Its bash script spells a hyphen in the name two ways, and then completes no command's flags.
                let stray = name.replace('-', "__subcmd__");
                let usual = name.replace('-', "__");
                print(String::from_utf8_lossy(&script).replace(&stray, &usual));
            }
            Self::Man { folder } => write_manuals(command, folder)?,
        }
        Ok(0)
    }
}

fn write_manuals(command: clap::Command, folder: &Path) -> anyhow::Result<()> {
    use anyhow::Context;
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let written = std::fs::create_dir_all(folder).and_then(|()| write_pages(&command, folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}

fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("lantern ", env!("CARGO_PKG_VERSION")));
    // An empty date would vanish from the title line, and shift the fields after it.
    page.date("\\&").generate_to(folder)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, folder))
}
