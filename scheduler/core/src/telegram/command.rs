//! Reading a message as a command.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use lantern_base::span::Span;
use lantern_base::text::{excerpt, nearest};

use crate::api::Order;

/// Each command's name, what follows it, and what it does.
pub const USAGE: [(&str, &str, &str); 12] = [
    ("status", "", "agents, jobs and warnings"),
    ("flags", "[AGENT]", "each flag, read now"),
    ("flag", "AGENT/FLAG VALUE [DURATION]", "sets a flag, for good or for a while"),
    ("restore", "AGENT/FLAG", "takes back its latest set"),
    ("run", "JOB", "runs a job now"),
    ("pause", "JOB [DURATION]", "pauses a job"),
    ("resume", "JOB", "ends a pause"),
    ("changes", "", "the latest changes"),
    ("undo", "CHANGE", "undoes a change"),
    ("cancel", "ID", "stops a run, or a change that waits"),
    ("scores", "", "each series' headline"),
    ("help", "", "this list"),
];
/// A phone's keyboard may curl them.
const QUOTES: [char; 4] = ['"', '“', '”', '„'];

#[derive(Debug, PartialEq)]
pub enum Command {
    Help,
    Status,
    /// AGENT or AGENT/FLAG, or else all of them.
    Flags(Option<String>),
    Changes,
    Scores,
    /// A run or a change.
    Cancel(String),
    Order(Order),
}

/// `/NAME[@BOT] ARGUMENTS`, and on further lines a reason.
#[derive(Debug, PartialEq, Eq)]
pub struct Typed<'a> {
    name: String,
    pub bot: Option<&'a str>,
    arguments: &'a str,
    pub reason: Option<&'a str>,
}

impl<'a> Typed<'a> {
    pub fn read(text: &'a str) -> Option<Self> {
        let text = text.trim().strip_prefix('/')?;
        let (line, reason) = text.split_once('\n').map_or((text, None), |(line, rest)| (line, Some(rest.trim())));
        let (word, arguments) = first_word(line);
        let (name, bot) = word.split_once('@').map_or((word, None), |(name, bot)| (name, Some(bot)));
        Some(Self { name: name.to_lowercase(), bot, arguments, reason })
    }

    pub fn is_known(&self) -> bool {
        USAGE.iter().any(|(name, ..)| *name == self.name)
    }

    pub fn command(&self) -> anyhow::Result<Command> {
        let has_another =
            self.reason.is_some_and(|lines| lines.lines().filter_map(Typed::read).any(|it| it.is_known()));
        ensure!(!has_another, "send each command in a message of its own");
        let (subject, rest) = first_word(self.arguments);
        let owned = subject.to_owned();
        let order = match (self.name.as_str(), subject, rest) {
            // Telegram sends `/start` when a chat is opened, and may add a word.
            ("help" | "start", ..) => return Ok(Command::Help),
            ("status", "", _) => return Ok(Command::Status),
            ("changes", "", _) => return Ok(Command::Changes),
            ("scores", "", _) => return Ok(Command::Scores),
            ("flags", "", _) => return Ok(Command::Flags(None)),
            (_, "", _) => bail!(self.misuse()),
            ("flags" | "flag", _, "") => return Ok(Command::Flags(Some(owned))),
            ("cancel", _, "") => return Ok(Command::Cancel(owned)),
            ("flag", ..) => {
                let (value, lasting) = value_of(rest)?;
                Order::Set { flag: subject.parse()?, value: Some(value.to_owned()), lasting: duration(lasting)? }
            }
            ("restore", _, "") => Order::Restore { flag: subject.parse()? },
            ("run", _, "") => Order::Run { job: owned, dry_run: false, params: BTreeMap::new() },
            ("pause", ..) => Order::Pause { job: owned, lasting: duration(rest)? },
            ("resume", _, "") => Order::Resume { job: owned },
            ("undo", _, "") => Order::Undo { change: owned },
            _ => bail!(self.misuse()),
        };
        Ok(Command::Order(order))
    }

    fn misuse(&self) -> String {
        if let Some((name, arguments, _)) = USAGE.iter().find(|(name, ..)| *name == self.name) {
            return format!("write it as /{name} {arguments}").trim_end().to_owned();
        }
        let near = nearest(&self.name, USAGE.map(|(name, ..)| name)).unwrap_or_default();
        format!("there is no command {:?}; the nearest is /{near}, and /help lists them", excerpt(&self.name, 40))
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A word, or anything in double quotes; and what follows it.
fn value_of(text: &str) -> anyhow::Result<(&str, &str)> {
    match text.strip_prefix(QUOTES) {
        Some(quoted) => quoted.rsplit_once(QUOTES).context("the value's closing quote is missing"),
        None => Ok(first_word(text)),
    }
}

fn duration(text: &str) -> anyhow::Result<Option<Span>> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let span: Span = text.trim().parse()?;
    ensure!(span.ms() > 0, "a duration must be longer than 0s");
    Ok(Some(span))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(text: &str) -> anyhow::Result<Command> {
        Typed::read(text).unwrap().command()
    }

    #[test]
    fn a_set_reads_as_a_phone_writes_it() {
        for (text, value, minutes) in [
            ("/flag firefly/card off", "off", None),
            (" /Flag@some_bot\u{a0}firefly/card  off 15 minutes\r\nwhy", "off", Some(15)),
            ("/flag firefly/card “two words” 1h", "two words", Some(60)),
            ("/flag firefly/card \"\"", "", None),
        ] {
            let lasting = minutes.map(|minutes: i64| Span::seconds(minutes * 60));
            let set = Order::Set { flag: "firefly/card".parse().unwrap(), value: Some(value.into()), lasting };
            assert_eq!(command(text).unwrap(), Command::Order(set), "{text}");
        }
    }

    #[test]
    fn no_word_is_dropped_or_guessed_at() {
        for (text, cause) in [
            ("/run", "write it as /run JOB"),
            ("/run nightly --dry-run", "write it as /run JOB"),
            ("/pause nightly 2", "the number has no unit"),
            ("/pause nightly 0s", "longer than 0s"),
            ("/flag card off", "must be AGENT/NAME"),
            ("/flag firefly/card \"off", "closing quote"),
            ("/pause a\n/pause b", "a message of its own"),
            ("/staus", "the nearest is /status"),
        ] {
            let error = command(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
