//! Asking an independent model, through a command or a chat-completions endpoint, to label rows.

mod budget;
mod call;
mod command;
mod config;
mod endpoint;
mod redact;
mod reply;
mod session;

use std::path::PathBuf;

use lantern_host::process::{Program, Supervisors};

pub use config::Judge;
pub use session::Session;

/// What a run lends to its judge.
#[derive(Debug, Clone)]
pub struct Setting {
    pub supervisors: Supervisors,
    /// The folder and environment of a command. Its `argv` and `stdin` are replaced.
    pub program: Program,
    pub home: PathBuf,
    /// A multi-threaded runtime for an endpoint's requests. The judge blocks on it, so call from outside it.
    pub runtime: tokio::runtime::Handle,
}

impl Judge {
    /// Opens one run's budget.
    pub fn begin<'a>(&'a self, setting: &'a Setting) -> Session<'a> {
        Session::new(self, setting)
    }
}
