//! Getting one row's answer from a judge: the call, the tries that follow a fault, and reading the reply.

use std::time::Duration;

use lantern_base::retry::Pauses;
use lantern_base::span::Span;
use lantern_base::stop::Stop;
use lantern_base::text::excerpt;
use lantern_jobs::judged::Answer;

use super::call::{Caller, Outcome, Question};
use super::command::Command;
use super::endpoint::Endpoint;
use super::redact::Redactor;
use super::traffic::{PATIENCE, Traffic, Turn};
use super::{Judge, Setting, reply};
use crate::channels::secret::Secret;

const CALL_TIMEOUT: Span = Span::seconds(120);
const TRIES_A_ROW: u32 = 4;
/// While other rows are being answered, a fault is more likely to pass.
const TRIES_WHILE_IT_WORKS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The way to a judge, which all its calls share.
pub struct Line<'a> {
    caller: Box<dyn Caller + 'a>,
    pub redactor: Redactor,
    key: Secret,
    timeout: Span,
}

/// Why a row has no label.
pub enum Missed {
    ThisRow(String),
    /// No more calls start, or the run was stopped.
    AllTheRest,
}

impl<'a> Line<'a> {
    pub fn open(judge: &'a Judge, setting: &'a Setting) -> anyhow::Result<Self> {
        judge.validate()?;
        let key = judge.key(&setting.home)?;
        let caller: Box<dyn Caller> = match &judge.url {
            Some(url) => Box::new(Endpoint::new(judge, url, setting, &key)?),
            None => Box::new(Command::new(judge, setting, &key)),
        };
        let timeout = judge.timeout.unwrap_or(CALL_TIMEOUT);
        Ok(Self { caller, redactor: Redactor::new(&judge.redact)?, key, timeout })
    }

    pub fn ask(
        &self,
        question: &Question<'_>,
        mut turn: Turn,
        traffic: &Traffic<'_>,
        stop: &Stop,
    ) -> Result<Answer, Missed> {
        let unanswered = |cause: String| {
            traffic.unanswered(&cause);
            Err(Missed::ThisRow(cause))
        };
        let mut tries = 0;
        let mut pauses = Pauses::doubling(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            let pass = traffic.wait(turn, || self.caller.most_tokens(question), stop).ok_or(Missed::AllTheRest)?;
            let limit = stop.within(self.timeout).within(pass.time_left.unwrap_or(self.timeout));
            let outcome = self.caller.call(question, &limit);
            traffic.settle(pass, &outcome);
            match outcome {
                Outcome::Replied { text, cut_short, .. } => return self.read(&text, cut_short, question.allowed),
                Outcome::Failed(cause) => return Err(Missed::ThisRow(self.quote(&cause))),
                Outcome::Forbidden(cause) => {
                    let cause = self.quote(&cause);
                    traffic.forbidden(&cause);
                    return Err(Missed::ThisRow(cause));
                }
                Outcome::Broken(_) => return Err(Missed::AllTheRest),
                Outcome::Stopped if traffic.closed().is_some() => return Err(Missed::AllTheRest),
                Outcome::Stopped => return unanswered(format!("the judge did not answer within {}", self.timeout)),
                Outcome::Adapted | Outcome::Limited { .. } => {}
                Outcome::Unavailable { cause, wait, .. } => {
                    tries += 1;
                    let pause = wait.unwrap_or(pauses.pause());
                    if pause > PATIENCE.duration() {
                        traffic.close(cause);
                        return Err(Missed::AllTheRest);
                    }
                    let most_tries = if traffic.is_working() { TRIES_WHILE_IT_WORKS } else { TRIES_A_ROW };
                    if tries >= most_tries {
                        return unanswered(cause);
                    }
                    let pause = traffic.time_left().map_or(pause, |left| pause.min(left.duration()));
                    stop.sleep(pause).map_err(|_| Missed::AllTheRest)?;
                }
            }
            turn = traffic.turn();
        }
    }

    fn read(&self, text: &str, cut_short: bool, allowed: &[&str]) -> Result<Answer, Missed> {
        let may_be_draft = cut_short && !reply::is_settled(text);
        if !may_be_draft && let Some(label) = reply::label(text, allowed) {
            let reason = reply::reason(text).map(|reason| self.without_key(self.redactor.text(&reason)));
            return Ok(Answer { label: self.without_key(label), reason });
        }
        let start = excerpt(&self.quote(text), 80);
        Err(Missed::ThisRow(match allowed {
            _ if cut_short => "the reply was cut off before its label; raise the judge's `max_tokens`".to_owned(),
            [] => format!("the reply {start:?} cannot be read (it must be {{\"label\": …}})"),
            _ => format!(
                "the reply {start:?} cannot be read (it must be {{\"label\": …}} with one of {})",
                allowed.join(", ")
            ),
        }))
    }

    fn without_key(&self, words: String) -> String {
        let key = self.key.expose();
        if !key.is_empty() && words.contains(key) { self.quote(&words) } else { words }
    }

    /// The judge's words go on record and to the phone.
    fn quote(&self, words: &str) -> String {
        self.key.quote(&self.redactor.text(words))
    }
}
