//! The `lantern` program is `lantern-core` and this demo, which alone may use the agent's crate.

pub mod demo;
