//! What the demo shows: titled steps as they happen, or one JSON document at the end. It also keeps the checks.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Context;
use lantern_base::terminal::printable;
use serde::Serialize;
use serde_json::{Map, Value, json};

use lantern_core::LINK_MINUTES;

/// With its indent, a line then fits 100 columns.
const LINE_CHARACTERS: usize = 95;

/// Stdout was closed, as after `| head`.
#[derive(Debug, thiserror::Error)]
#[error("nobody is reading the demo's output")]
pub struct ReaderGone;

#[derive(Serialize)]
struct Step {
    title: String,
    lines: Vec<String>,
}

/// The way into a demo that stays up.
pub struct Dashboard {
    pub link: String,
    /// The coordinator's.
    pub home: PathBuf,
}

pub struct Transcript {
    json: bool,
    styled: bool,
    steps: Vec<Step>,
    figures: Map<String, Value>,
    checks: usize,
    faults: Vec<String>,
}

impl Transcript {
    pub fn new(json: bool) -> Self {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let styled = std::io::stdout().is_terminal() && !plain;
        Self { json, styled, steps: Vec::new(), figures: Map::new(), checks: 0, faults: Vec::new() }
    }

    pub fn step(&mut self, title: &str) -> anyhow::Result<()> {
        let gap = if self.steps.is_empty() { "" } else { "\n" };
        self.steps.push(Step { title: title.to_owned(), lines: Vec::new() });
        self.show("1", &format!("{gap}{}. {title}", self.steps.len()))
    }

    /// A command line, as an operator would type it.
    pub fn command(&mut self, words: &[&str]) -> anyhow::Result<()> {
        let quoted = words.iter().map(|word| if word.contains(' ') { format!("'{word}'") } else { (*word).to_owned() });
        self.add("36", format!("$ {}", quoted.collect::<Vec<_>>().join(" ")))
    }

    /// What came of the command before it.
    pub fn result(&mut self, text: impl Display) -> anyhow::Result<()> {
        text.to_string().lines().flat_map(wrap).try_for_each(|line| self.add("0", format!("  {line}")))
    }

    /// The demo's own words.
    pub fn note(&mut self, text: impl Display) -> anyhow::Result<()> {
        wrap(&text.to_string()).try_for_each(|line| self.add("0", line.to_owned()))
    }

    /// Records a figure from one of lantern's results, and checks it against what was simulated.
    pub fn figure(&mut self, name: &str, seen: &Value, simulated: impl Into<Value>) -> anyhow::Result<()> {
        self.figures.insert(name.to_owned(), seen.clone());
        let simulated = simulated.into();
        self.check(*seen == simulated, format!("{name} is {seen}, and should be {simulated}"))
    }

    pub fn check(&mut self, holds: bool, fault: impl Display) -> anyhow::Result<()> {
        self.checks += 1;
        if holds {
            return Ok(());
        }
        self.faults.push(fault.to_string());
        self.add("1;31", format!("WRONG: {fault}"))
    }

    pub fn is_right(&self) -> bool {
        self.faults.is_empty()
    }

    /// Ends with the verdict, and the dashboard's link if the demo stays up.
    pub fn close(&self, dashboard: Option<&Dashboard>) -> anyhow::Result<()> {
        let Self { steps, figures, checks, faults, .. } = self;
        if self.json {
            let document = json!({
                "simulated": true, "ok": self.is_right(), "checks": checks, "faults": faults,
                "figures": figures, "steps": steps, "dashboard": dashboard.map(|dashboard| &dashboard.link),
            });
            return write_line(&format!("{document:#}"));
        }
        let verdict = match faults.len() {
            0 => format!("All {checks} checks against the simulated data passed."),
            wrong => format!("{wrong} of {checks} checks went wrong:\n  {}", faults.join("\n  ")),
        };
        self.show("1", &format!("\n{verdict}"))?;
        match dashboard {
            Some(Dashboard { link, home }) => {
                let home = home.to_string_lossy().replace('\'', r"'\''");
                self.show("0", "The dashboard is up until Ctrl-C, which removes it all.")?;
                self.show("0", &format!("The link below works for {LINK_MINUTES} minutes. For another:"))?;
                self.show("36", &format!("  lantern --home '{home}' dashboard"))?;
                self.show("0", link)
            }
            None => {
                self.show("0", "The processes have ended and the folder is gone. The configuration is deploy/piper.")
            }
        }
    }

    fn add(&mut self, style: &str, line: String) -> anyhow::Result<()> {
        self.show(style, format!("   {line}").trim_end())?;
        self.steps.last_mut().context("the demo has no step yet")?.lines.push(line);
        Ok(())
    }

    fn show(&self, style: &str, text: &str) -> anyhow::Result<()> {
        match (self.json, self.styled) {
            (true, _) => Ok(()),
            (_, true) => write_line(&format!("\x1b[{style}m{}\x1b[0m", printable(text))),
            (_, false) => write_line(&printable(text)),
        }
    }
}

/// Breaks a line at spaces. A word that is too long, such as a path, stays whole.
fn wrap(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let line = rest.take()?;
        let Some((limit, _)) = line.char_indices().nth(LINE_CHARACTERS) else { return Some(line) };
        let Some(space) = line[..limit].rfind(' ') else { return Some(line) };
        rest = Some(&line[space + 1..]);
        Some(&line[..space])
    })
}

fn write_line(text: &str) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        written => written.context("cannot write to stdout"),
    }
}
