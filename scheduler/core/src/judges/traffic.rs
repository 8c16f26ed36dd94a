//! When a judge's next call may start. Its calls take turns here, under one budget and one pace, so that a rate
//! limit which one of them meets slows them all.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lantern_base::retry::Pauses;
use lantern_base::span::Span;
use lantern_base::stop::Stop;
use parking_lot::{Condvar, Mutex};

use super::Judge;
use super::budget::{Budget, Room, Spent};
use super::call::{Outcome, Tokens};

/// How soon a wait notices a stop, or the end of a pause.
const POLL: Duration = Duration::from_millis(20);
/// The first call goes alone, so that a wrong key or a refused option costs one call. Either shows within this long.
const HEAD_START: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A rate limit lasts up to a minute. One that lasts this long is taken to be a daily quota.
pub const PATIENCE: Span = Span::seconds(120);
/// After so many rows in a row without an answer, the judge is taken to be down.
const MOST_UNANSWERED: u32 = 5;
/// Once the key has worked, a 403 is about its row, until so many in a row suggest that the key was withdrawn.
const MOST_FORBIDDEN: u32 = 100;

pub struct Traffic<'a> {
    judge: &'a Judge,
    state: Mutex<State<'a>>,
    changed: Condvar,
}

struct State<'a> {
    budget: Budget<'a>,
    /// The turns that wait. The lowest goes next, so a short budget is spent on the first rows.
    queue: BTreeSet<u64>,
    turns_given: u64,
    /// When a call last started with no other under way.
    trial_began: Option<Instant>,
    /// A reply has come.
    is_proven: bool,
    /// How many calls may overlap now. A rate limit makes it 1, and each answer adds 1.
    width: usize,
    paused_until: Option<Instant>,
    pauses: Pauses,
    /// How many pauses there have been. A call that began before the latest says nothing about the limit now.
    round: u64,
    limited_since: Option<Instant>,
    unanswered_rows: u32,
    forbidden_rows: u32,
    /// Why no more calls start.
    closed: Option<String>,
}

/// A place in the queue.
pub struct Turn(u64);

/// Leave to make one call.
pub struct Pass {
    forecast: Tokens,
    round: u64,
    pub time_left: Option<Span>,
}

impl<'a> Traffic<'a> {
    pub fn new(judge: &'a Judge) -> Self {
        let state = State {
            budget: Budget::new(judge),
            queue: BTreeSet::new(),
            turns_given: 0,
            trial_began: None,
            is_proven: false,
            width: judge.concurrency(),
            paused_until: None,
            pauses: Pauses::doubling(FIRST_PAUSE, LONGEST_PAUSE),
            round: 0,
            limited_since: None,
            unanswered_rows: 0,
            forbidden_rows: 0,
            closed: None,
        };
        Self { judge, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Counts the time that `work` takes against the budget.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        self.state.lock().budget.start_clock();
        let done = work();
        self.state.lock().budget.stop_clock();
        done
    }

    /// It must be given to [`Self::wait`], since all later turns wait for it.
    pub fn turn(&self) -> Turn {
        let mut state = self.state.lock();
        state.turns_given += 1;
        let number = state.turns_given;
        state.queue.insert(number);
        Turn(number)
    }

    /// `None` if no more calls start, or `stop` was raised.
    pub fn wait(&self, Turn(number): Turn, forecast: impl Fn() -> Tokens, stop: &Stop) -> Option<Pass> {
        let mut state = self.state.lock();
        let pass = loop {
            if let Some(cause) = state.budget.out_of_time() {
                state.close(cause);
            }
            if state.closed.is_some() || stop.check().is_err() {
                break None;
            }
            if state.queue.first() == Some(&number)
                && self.is_clear(&state)
                && let Some(pass) = state.pass(forecast())
            {
                break Some(pass);
            }
            self.changed.wait_for(&mut state, POLL);
        };
        state.queue.remove(&number);
        self.changed.notify_all();
        pass
    }

    fn is_clear(&self, state: &State<'_>) -> bool {
        // Only a first bill shows what a server adds to the forecast.
        let awaits_a_bill = self.judge.max_usd.is_some() && self.judge.usd_per_million_input.is_some();
        let has_head_start = state.trial_began.is_some_and(|began| awaits_a_bill || began.elapsed() < HEAD_START);
        let width = if has_head_start && !state.is_proven { 1 } else { state.width };
        state.budget.calls_under_way() < width && state.paused_until.is_none_or(|until| until <= Instant::now())
    }

    /// Charges for a call, and sets the pace by how it ended.
    pub fn settle(&self, pass: Pass, outcome: &Outcome) {
        let mut state = self.state.lock();
        state.budget.charge(outcome.billed(pass.forecast), pass.forecast);
        let is_current = pass.round == state.round;
        match outcome {
            Outcome::Replied { .. } => {
                state.is_proven = true;
                state.unanswered_rows = 0;
                state.forbidden_rows = 0;
                state.limited_since = None;
                if is_current {
                    state.pauses.reset();
                    state.width = self.judge.concurrency().min(state.width + 1);
                }
            }
            Outcome::Failed(_) => state.unanswered_rows = 0,
            Outcome::Limited { cause, wait } => state.slow_down(cause, *wait, is_current),
            Outcome::Broken(cause) => state.close(cause.clone()),
            Outcome::Forbidden(_) | Outcome::Unavailable { .. } | Outcome::Adapted | Outcome::Stopped => {}
        }
        if let (Outcome::Stopped, Some(cause)) = (outcome, state.budget.out_of_time()) {
            state.close(cause);
        }
        self.changed.notify_all();
    }

    /// A row was given up, and the judge never answered about it.
    pub fn unanswered(&self, cause: &str) {
        let mut state = self.state.lock();
        state.unanswered_rows += 1;
        if state.unanswered_rows >= MOST_UNANSWERED {
            state.close(cause.to_owned());
        }
    }

    /// A row was refused, with no word on whether the row or the key is at fault.
    pub fn forbidden(&self, cause: &str) {
        let mut state = self.state.lock();
        state.forbidden_rows += 1;
        let most = if state.is_proven { MOST_FORBIDDEN } else { MOST_UNANSWERED };
        if state.forbidden_rows >= most {
            state.close(cause.to_owned());
        }
    }

    pub fn close(&self, cause: String) {
        self.state.lock().close(cause);
    }

    /// Why no more calls start, if none does.
    pub fn closed(&self) -> Option<String> {
        self.state.lock().closed.clone()
    }

    /// It has replied, and no row has been given up since.
    pub fn is_working(&self) -> bool {
        let state = self.state.lock();
        state.is_proven && state.unanswered_rows == 0
    }

    pub fn is_limited(&self) -> bool {
        self.state.lock().limited_since.is_some()
    }

    pub fn time_left(&self) -> Option<Span> {
        self.state.lock().budget.time_left()
    }

    pub fn spent(&self) -> Spent {
        self.state.lock().budget.spent()
    }
}

impl State<'_> {
    fn pass(&mut self, forecast: Tokens) -> Option<Pass> {
        match self.budget.room_for(forecast) {
            Room::Enough => {}
            Room::NotYet => return None,
            Room::None(cause) => {
                self.close(cause);
                return None;
            }
        }
        if self.budget.calls_under_way() == 0 {
            self.trial_began = Some(Instant::now());
        }
        self.budget.reserve(forecast);
        Some(Pass { forecast, round: self.round, time_left: self.budget.time_left() })
    }

    fn slow_down(&mut self, cause: &str, asked: Option<Duration>, is_current: bool) {
        let mut pause = asked.unwrap_or_default();
        if is_current {
            pause = pause.max(self.pauses.pause());
            self.round += 1;
            self.width = 1;
        }
        let since = *self.limited_since.get_or_insert_with(Instant::now);
        if since.elapsed().saturating_add(pause) > PATIENCE.duration() {
            return self.close(format!("{cause}, and that lasts over {PATIENCE}"));
        }
        self.paused_until = self.paused_until.max(Some(Instant::now() + pause));
    }

    /// The first cause stays.
    fn close(&mut self, cause: String) {
        self.closed.get_or_insert(cause);
    }
}
