//! Simulated time, chance, and the queue of what happens next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;

use super::history::{Fact, History};
use super::link::{Arrival, Link};
use super::weather::{Change, Flaw, Weather};
use super::{agent, coordinator, operator};

/// 2026-10-12 12:00:20 UTC, shortly before the minute on which the jobs' windows turn.
pub const START_MS: i64 = 1_791_806_420_000;
/// How long faults and orders go on for.
pub const STORM_MS: i64 = 60_000;

pub enum Event {
    Coordinator(coordinator::Event),
    Agent(usize, agent::Event),
    Operator(operator::Act),
    Arrival(Arrival),
    Weather(Change),
}

pub struct World {
    pub rng: Rng,
    /// True time since the start, which is also every monotonic clock.
    pub now_ms: i64,
    /// How wrong the coordinator's wall clock is.
    pub clock_error_ms: i64,
    /// When the engine asked to be woken. Each request replaces the last, so no stale one can hide a stall.
    pub alarm_ms: Option<i64>,
    pub weather: Weather,
    pub flaw: Option<Flaw>,
    pub link: Link,
    pub history: History,
    queue: BTreeMap<(i64, u64), Event>,
    queued: u64,
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>, folder: &Path) -> Self {
        let mut rng = Rng::with_seed(seed);
        let agents = rng.usize(1..=2);
        let weather = Weather::draw(&mut rng);
        let link = Link::new(agents);
        let history = History::new(agents, folder);
        Self {
            rng,
            now_ms: 0,
            clock_error_ms: 0,
            alarm_ms: None,
            weather,
            flaw,
            link,
            history,
            queue: BTreeMap::new(),
            queued: 0,
        }
    }

    /// The coordinator's wall clock.
    pub fn wall_ms(&self) -> i64 {
        START_MS + self.now_ms + self.clock_error_ms
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn any_agent(&mut self) -> usize {
        self.rng.usize(..self.history.agents)
    }

    /// Events of the same millisecond happen in the order that they were queued.
    pub fn at(&mut self, time_ms: i64, event: Event) {
        self.queued += 1;
        self.queue.insert((time_ms, self.queued), event);
    }

    pub fn after(&mut self, delay_ms: Range<i64>, event: Event) {
        let time_ms = self.now_ms + self.rng.i64(delay_ms);
        self.at(time_ms, event);
    }

    pub fn now(&mut self, event: Event) {
        self.at(self.now_ms, event);
    }

    /// Moves time on to the next event, unless there is none within `patience_ms`.
    pub fn next_event(&mut self, patience_ms: i64) -> Option<Event> {
        let queued_ms = self.queue.first_key_value().map(|((time_ms, _), _)| *time_ms);
        self.now_ms =
            queued_ms.into_iter().chain(self.alarm_ms).min().filter(|next_ms| next_ms - self.now_ms <= patience_ms)?;
        if queued_ms == Some(self.now_ms) {
            return self.queue.pop_first().map(|(_, event)| event);
        }
        self.alarm_ms = None;
        Some(Event::Coordinator(coordinator::Event::Batch))
    }

    pub fn record(&mut self, fact: Fact) {
        self.history.facts.push((self.now_ms, fact));
    }
}
