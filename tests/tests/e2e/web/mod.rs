//! The dashboard and `/metrics`, over plain HTTP as a browser without JavaScript would use them.

mod access;
mod actions;
mod client;
mod metrics;
mod pages;
mod record;
mod trend;

const HELLO: &str = "kind = 'command'\nargv = ['echo', 'hello']";
/// Prints a line, and another once the file `go` is in the home.
const GATED: &str =
    "kind = 'command'\nargv = ['sh', '-c', 'echo first line; until [ -e go ]; do sleep 0.05; done; echo second line']";
