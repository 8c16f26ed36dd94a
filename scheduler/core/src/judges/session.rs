//! One run's use of a judge. Kept answers come first. The other rows are asked several at a time, under one budget,
//! until it runs out or the judge fails.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use lantern_base::stop::Stop;
use lantern_base::text::counted;
use lantern_jobs::judged::{Answer, Rating, Usage};
use lantern_jobs::kind::Labeller;
use lantern_jobs::sql::Row;
use parking_lot::Mutex;

use super::call::Question;
use super::line::{Line, Missed};
use super::traffic::Traffic;
use super::{Judge, Setting};

/// Each line of progress goes on record, so they grow rarer as the work goes on.
const PROGRESS_AT_FIRST: Duration = Duration::from_secs(1);
const PROGRESS_AT_LAST: Duration = Duration::from_secs(60);

pub struct Session<'a> {
    name: String,
    judge: &'a Judge,
    setting: &'a Setting,
    traffic: Traffic<'a>,
    /// The way to the judge, or why there is none.
    line: Result<Line<'a>, String>,
    tell: Box<dyn Fn(&str) + 'a>,
}

/// What one list of rows has come to so far.
struct Tally {
    answers: Vec<Option<Answer>>,
    reused: u64,
    /// Why a row got no label, by its position.
    failures: BTreeMap<usize, String>,
}

/// A question that needs a call. Rows that look the same to the judge share one.
struct Unasked {
    key: blake3::Hash,
    shown: String,
    rows: Vec<usize>,
}

impl<'a> Session<'a> {
    pub(super) fn new(name: &str, judge: &'a Judge, setting: &'a Setting, tell: Box<dyn Fn(&str) + 'a>) -> Self {
        let line = Line::open(judge, setting).map_err(|cause| format!("{cause:#}"));
        Self { name: name.to_owned(), judge, setting, traffic: Traffic::new(judge), line, tell }
    }

    /// Fills in the answers that are kept, and gives what is left to ask.
    fn recall(
        &self,
        line: &Line<'_>,
        rows: &[Row],
        allowed: &[&str],
        tally: &mut Tally,
    ) -> anyhow::Result<Vec<Unasked>> {
        // With the name, so that two raters of one definition still answer each for itself.
        let asker = serde_json::json!([self.name, self.judge.digest(&self.setting.home), allowed]).to_string();
        let mut distinct = IndexMap::<blake3::Hash, Unasked>::new();
        for (index, row) in rows.iter().enumerate() {
            let shown = line.redactor.row(row);
            let key = blake3::Hasher::new().update(asker.as_bytes()).update(shown.as_bytes()).finalize();
            distinct.entry(key).or_insert(Unasked { key, shown, rows: Vec::new() }).rows.push(index);
        }
        if self.judge.reuses() {
            self.setting.answers.claim(distinct.keys().copied())?;
            distinct.retain(|key, unasked| {
                let Some(answer) = self.setting.answers.find(*key) else { return true };
                tally.reused += unasked.rows.len() as u64;
                tally.fill(&unasked.rows, &answer);
                false
            });
        }
        Ok(distinct.into_values().collect())
    }

    fn ask(&self, line: &Line<'_>, unasked: &[Unasked], allowed: &[&str], tally: &mut Tally, stop: &Stop) {
        let traffic = &self.traffic;
        let kept = self.judge.reuses().then_some(&self.setting.answers);
        let queue = Mutex::new(unasked.iter());
        // The turn is taken under the lock, so that rows are asked in their order.
        let next = || {
            let mut queue = queue.lock();
            queue.next().map(|item| (item, traffic.turn()))
        };
        let (sender, ended) = mpsc::channel();
        std::thread::scope(|scope| {
            for _ in 0..self.judge.concurrency().min(unasked.len()) {
                let sender = sender.clone();
                scope.spawn(move || {
                    while let Some((item, turn)) = next() {
                        let answer = match line.ask(&Question { row: &item.shown, allowed }, turn, traffic, stop) {
                            Ok(answer) => Ok(answer),
                            Err(Missed::ThisRow(cause)) => Err(cause),
                            Err(Missed::AllTheRest) => return,
                        };
                        if let (Some(kept), Ok(answer)) = (kept, &answer) {
                            kept.keep(item.key, answer);
                        }
                        let _ = sender.send((item, answer));
                    }
                });
            }
            drop(sender);
            self.gather(&ended, tally);
        });
    }

    /// Takes in what the calls bring until the last has ended, and tells of the progress meanwhile.
    fn gather(&self, ended: &mpsc::Receiver<(&Unasked, Result<Answer, String>)>, tally: &mut Tally) {
        let began = Instant::now();
        let mut tell_at = began + PROGRESS_AT_FIRST;
        loop {
            match ended.recv_timeout(tell_at.saturating_duration_since(Instant::now())) {
                Ok((item, Ok(answer))) => {
                    tally.reused += item.rows.len() as u64 - 1;
                    tally.fill(&item.rows, &answer);
                }
                Ok((item, Err(cause))) => tally.failures.extend(item.rows.iter().map(|row| (*row, cause.clone()))),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= tell_at {
                self.tell_progress(tally);
                tell_at = Instant::now() + (began.elapsed() / 8).clamp(PROGRESS_AT_FIRST, PROGRESS_AT_LAST);
            }
        }
    }

    fn tell_progress(&self, tally: &Tally) {
        let spent = self.traffic.spent();
        let labelled = tally.answers.iter().flatten().count();
        let rows = counted(tally.answers.len(), "row");
        let calls = counted(spent.calls, "call");
        let mut words =
            format!("the judge {} has labelled {labelled} of {rows}: {} reused, {calls}", self.name, tally.reused);
        if let Some(usd) = spent.usd(self.judge) {
            words += &format!(", ${usd:.4}");
        }
        if self.traffic.is_limited() && self.traffic.closed().is_none() {
            words += "; waiting out a rate limit";
        }
        (self.tell)(&words);
    }
}

impl Labeller for Session<'_> {
    fn label(&mut self, rows: &[Row], allowed: Option<&[&str]>, stop: &Stop) -> anyhow::Result<Rating> {
        let own: Vec<&str> = self.judge.labels.iter().map(String::as_str).collect();
        let allowed = allowed.unwrap_or(&own);
        let before = self.traffic.spent();
        let mut tally = Tally { answers: vec![None; rows.len()], reused: 0, failures: BTreeMap::new() };
        match &self.line {
            Ok(_) if rows.is_empty() => {}
            Ok(line) => {
                let unasked = self.recall(line, rows, allowed, &mut tally)?;
                self.traffic.timed(|| self.ask(line, &unasked, allowed, &mut tally, stop));
                self.tell_progress(&tally);
            }
            Err(cause) => self.traffic.close(cause.clone()),
        }
        stop.check()?;
        let spent = self.traffic.spent().since(before);
        Ok(Rating {
            usage: Usage {
                model: self.judge.model.clone().or_else(|| self.judge.argv.first().cloned()).unwrap_or_default(),
                calls: spent.calls,
                reused: tally.reused,
                cost_usd: spent.usd(self.judge),
            },
            incomplete: tally.shortfall(self.traffic.closed()),
            answers: tally.answers,
            choices: allowed.iter().map(ToString::to_string).collect(),
            question: self.judge.prompt.clone(),
        })
    }
}

impl Tally {
    fn fill(&mut self, rows: &[usize], answer: &Answer) {
        for row in rows {
            self.answers[*row] = Some(answer.clone());
        }
    }

    /// Why not every row has a label. `closed` is why no more calls start.
    fn shortfall(&self, closed: Option<String>) -> Option<String> {
        let unlabelled = self.answers.iter().filter(|answer| answer.is_none()).count();
        let ended = closed.filter(|_| unlabelled > self.failures.len());
        let first = self.failures.values().next().filter(|first| ended.as_ref() != Some(first));
        let failed = first.map(|first| match self.failures.len() {
            1 => format!("1 row got no label: {first}"),
            rows => format!("{rows} rows got no label, the first because {first}"),
        });
        ended.into_iter().chain(failed).reduce(|ended, failed| format!("{ended}; and {failed}"))
    }
}
