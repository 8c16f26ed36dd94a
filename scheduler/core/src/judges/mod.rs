//! Asking an independent model, through a command or a chat-completions endpoint, to label rows.

pub mod answers;
mod budget;
mod call;
mod command;
mod complaint;
mod config;
mod endpoint;
mod line;
mod redact;
mod reply;
mod session;
mod traffic;

use std::path::PathBuf;

use lantern_host::process::{Program, Supervisors};

pub use answers::Answers;
pub use config::Judge;
pub use session::Session;

/// What a run lends to its judges.
#[derive(Debug, Clone)]
pub struct Setting {
    pub supervisors: Supervisors,
    /// The folder and environment of a command. Its `argv` and `stdin` are replaced.
    pub program: Program,
    pub home: PathBuf,
    /// A multi-threaded runtime for an endpoint's requests. The judge blocks on it, so call from outside it.
    pub runtime: tokio::runtime::Handle,
    pub answers: Answers,
}

impl Judge {
    /// Opens one run's budget. `tell` is given a line on the progress and the spend now and then.
    pub fn begin<'a>(&'a self, name: &str, setting: &'a Setting, tell: impl Fn(&str) + 'a) -> Session<'a> {
        Session::new(name, self, setting, Box::new(tell))
    }
}
