//! One run's use of a judge: rows go one at a time, under one budget, until it runs out or the judge fails.

use std::time::{Duration, Instant};

use lantern_base::retry::Pauses;
use lantern_base::span::Span;
use lantern_base::stop::{Halt, Stop};
use lantern_jobs::judged::Judged;
use lantern_jobs::kind::Labeller;
use lantern_jobs::sql::Row;

use super::budget::Budget;
use super::call::{Caller, Outcome, Question, Tokens};
use super::command::Command;
use super::endpoint::Endpoint;
use super::redact::Redactor;
use super::{Judge, Setting, reply};
use crate::channels::secret::Secret;

const CALL_TIMEOUT: Span = Span::seconds(120);
const TRIES_A_ROW: u32 = 3;
/// After so many calls in a row without an answer, the judge is taken to be down.
const MOST_UNANSWERED: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Session<'a> {
    judge: &'a Judge,
    budget: Budget<'a>,
    /// The way to the judge, or why there is none.
    line: Result<Line<'a>, String>,
}

struct Line<'a> {
    caller: Box<dyn Caller + Send + 'a>,
    redactor: Redactor,
    key: Secret,
    unanswered: u32,
}

/// Why a row has no label.
enum Missed {
    ThisRow(String),
    AllTheRest(String),
    Halted(Halt),
}

impl<'a> Session<'a> {
    pub(super) fn new(judge: &'a Judge, setting: &'a Setting) -> Self {
        Self {
            judge,
            budget: Budget::new(judge),
            line: Line::open(judge, setting).map_err(|cause| format!("{cause:#}")),
        }
    }
}

impl Labeller for Session<'_> {
    fn label(&mut self, rows: &[Row], allowed: Option<&[&str]>, stop: &Stop) -> Result<Judged, Halt> {
        let own: Vec<&str> = self.judge.labels.iter().map(String::as_str).collect();
        let calls_before = self.budget.calls;
        let nanos_before = self.budget.spent_nanos;
        let mut labels = vec![None; rows.len()];
        let mut failures = Vec::new();
        let mut ended = None;
        for (row, label) in rows.iter().zip(&mut labels) {
            let answer = match &mut self.line {
                Ok(line) => line.ask(row, allowed.unwrap_or(&own), self.judge, &mut self.budget, stop),
                Err(cause) => Err(Missed::AllTheRest(cause.clone())),
            };
            match answer {
                Ok(answer) => *label = Some(answer),
                Err(Missed::ThisRow(cause)) => failures.push(cause),
                Err(Missed::AllTheRest(cause)) => {
                    ended = Some(cause);
                    break;
                }
                Err(Missed::Halted(halt)) => return Err(halt),
            }
        }
        let failed = failures.first().filter(|first| ended.as_ref() != Some(first)).map(|first| match failures.len() {
            1 => format!("1 row got no label: {first}"),
            rows => format!("{rows} rows got no label, the first because {first}"),
        });
        Ok(Judged {
            model: self.judge.model.clone().or_else(|| self.judge.argv.first().cloned()).unwrap_or_default(),
            asked: rows.len(),
            judged: labels.iter().flatten().count(),
            labels,
            calls: self.budget.calls - calls_before,
            cost_usd: self.budget.usd_since(nanos_before),
            incomplete: ended.into_iter().chain(failed).reduce(|ended, failed| format!("{ended}; and {failed}")),
        })
    }
}

impl<'a> Line<'a> {
    fn open(judge: &'a Judge, setting: &'a Setting) -> anyhow::Result<Self> {
        judge.validate()?;
        let key = Secret::read("the judge's key", judge.key_env.as_deref(), judge.key_file.as_deref(), &setting.home)?;
        let key = key.unwrap_or_default();
        let caller: Box<dyn Caller + Send> = match &judge.url {
            Some(url) => Box::new(Endpoint::new(judge, url, setting, &key)?),
            None => Box::new(Command::new(judge, setting, &key)),
        };
        Ok(Self { caller, redactor: Redactor::new(&judge.redact)?, key, unanswered: 0 })
    }

    fn ask(
        &mut self,
        row: &Row,
        allowed: &[&str],
        judge: &Judge,
        budget: &mut Budget<'_>,
        stop: &Stop,
    ) -> Result<String, Missed> {
        let question = Question { row: &self.redactor.blind(row), allowed };
        let timeout = judge.timeout.unwrap_or(CALL_TIMEOUT);
        let mut tries = 0;
        let mut pauses = Pauses::doubling(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            let (cause, wait) = match self.call(&question, timeout, budget, stop)? {
                Outcome::Replied { text, cut_short, .. } => return self.read(&text, cut_short, allowed),
                Outcome::Adapted => continue,
                Outcome::Failed(cause) => return Err(Missed::ThisRow(self.quote(&cause))),
                Outcome::Broken(cause) => return Err(Missed::AllTheRest(cause)),
                Outcome::Unavailable { cause, wait, .. } => (cause, Some(wait.unwrap_or(pauses.pause()))),
                Outcome::Stopped => match budget.out_of_time() {
                    Some(cause) => return Err(Missed::AllTheRest(cause)),
                    None => (format!("the judge did not answer within {timeout}"), None),
                },
            };
            tries += 1;
            if self.unanswered >= MOST_UNANSWERED || wait > Some(LONGEST_PAUSE) {
                return Err(Missed::AllTheRest(cause));
            }
            if tries >= TRIES_A_ROW {
                return Err(Missed::ThisRow(cause));
            }
            let Some(wait) = wait else { return Err(Missed::ThisRow(cause)) };
            let pause = budget.time_left().map_or(wait, |left| wait.min(left.duration()));
            stop.sleep(pause).map_err(Missed::Halted)?;
            budget.time_used += pause;
        }
    }

    /// One call, if the budget allows it, which is then charged for it.
    fn call(
        &mut self,
        question: &Question<'_>,
        timeout: Span,
        budget: &mut Budget<'_>,
        stop: &Stop,
    ) -> Result<Outcome, Missed> {
        stop.check().map_err(Missed::Halted)?;
        let most = self.caller.most_tokens(question);
        if let Some(cause) = budget.refusal(most) {
            return Err(Missed::AllTheRest(cause));
        }
        let began = Instant::now();
        let outcome = self.caller.call(question, &stop.within(timeout).within(budget.time_left().unwrap_or(timeout)));
        budget.time_used += began.elapsed();
        // Where the bill is unknown, it is taken to be the worst.
        let billed = match &outcome {
            Outcome::Replied { tokens, .. } => tokens.unwrap_or(most),
            Outcome::Failed(_) | Outcome::Stopped | Outcome::Unavailable { billable: true, .. } => most,
            Outcome::Adapted | Outcome::Broken(_) | Outcome::Unavailable { .. } => Tokens::default(),
        };
        budget.charge(billed, most);
        let answered = !matches!(outcome, Outcome::Stopped | Outcome::Unavailable { .. });
        self.unanswered = if answered { 0 } else { self.unanswered + 1 };
        stop.check().map_err(Missed::Halted)?;
        Ok(outcome)
    }

    fn read(&self, text: &str, cut_short: bool, allowed: &[&str]) -> Result<String, Missed> {
        let remedy = match allowed {
            _ if cut_short => "it was cut short, so raise `max_tokens`".to_owned(),
            [] => "it must be {\"label\": …}".to_owned(),
            _ => format!("it must be {{\"label\": …}} with one of {}", allowed.join(", ")),
        };
        match reply::label(text, allowed) {
            Some(label) if !self.key.expose().is_empty() && label.contains(self.key.expose()) => Ok(self.quote(&label)),
            Some(label) => Ok(label),
            None => {
                let start = lantern_base::text::excerpt(&self.quote(text), 80);
                Err(Missed::ThisRow(format!("the reply {start:?} cannot be read ({remedy})")))
            }
        }
    }

    /// The judge's words go on record and to the phone.
    fn quote(&self, words: &str) -> String {
        self.key.quote(&self.redactor.text(words))
    }
}
