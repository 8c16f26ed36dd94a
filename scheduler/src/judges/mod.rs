//! Asking an independent model, through a command or a chat-completions endpoint, to label rows.

mod config;

pub use config::Judge;
