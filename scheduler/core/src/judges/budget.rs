//! A run's limits on calls, money and time. A call starts only if the worst it can cost still fits, beside the worst
//! of those that are under way.

use std::time::{Duration, Instant};

use lantern_base::span::Span;

use super::Judge;
use super::call::Tokens;

/// Money is counted in whole billionths of a dollar, so that three calls at 0.1 fit in 0.3.
const NANOS_PER_USD: f64 = 1e9;

pub struct Budget<'a> {
    judge: &'a Judge,
    spent: Spent,
    /// The forecast price of each call that is under way.
    reserved_nanos: Vec<u64>,
    /// The most that a bill has exceeded its forecast, as when a server adds a long prompt of its own.
    surprise_nanos: u64,
    time_used: Duration,
    /// While rows are being judged. Calls that overlap share their time.
    running_since: Option<Instant>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Spent {
    pub calls: u64,
    nanos: u64,
}

pub enum Room {
    Enough,
    /// The calls that are under way may leave enough.
    NotYet,
    /// With the limit that forbids it.
    None(String),
}

impl<'a> Budget<'a> {
    pub fn new(judge: &'a Judge) -> Self {
        Self {
            judge,
            spent: Spent::default(),
            reserved_nanos: Vec::new(),
            surprise_nanos: 0,
            time_used: Duration::ZERO,
            running_since: None,
        }
    }

    pub fn start_clock(&mut self) {
        self.running_since = Some(Instant::now());
    }

    pub fn stop_clock(&mut self) {
        self.time_used = self.elapsed();
        self.running_since = None;
    }

    /// For a call that may use `most` tokens.
    pub fn room_for(&self, most: Tokens) -> Room {
        if let Some(max) = self.judge.max_calls.filter(|max| self.spent.calls >= *max) {
            return Room::None(format!("the budget of calls ran out (max_calls = {max})"));
        }
        let Some(max) = self.judge.max_usd else { return Room::Enough };
        let forecasts = self.reserved_nanos.iter().copied().chain([self.price_nanos(most)]);
        let worst = forecasts.map(|nanos| nanos.saturating_add(self.surprise_nanos));
        if worst.fold(self.spent.nanos, u64::saturating_add) <= nanos(max) {
            Room::Enough
        } else if self.calls_under_way() > 0 {
            Room::NotYet
        } else {
            Room::None(format!("the budget of money would not cover another call (max_usd = {max})"))
        }
    }

    pub fn out_of_time(&self) -> Option<String> {
        let max = self.judge.max_time.filter(|max| self.elapsed() >= max.duration())?;
        Some(format!("the budget of time ran out (max_time = {max})"))
    }

    /// Rounded up, so that a call which uses it all leaves the budget empty.
    pub fn time_left(&self) -> Option<Span> {
        self.judge.max_time.map(|max| Span::millis((max.ms() - self.elapsed().as_millis() as i64).max(0)))
    }

    pub fn calls_under_way(&self) -> usize {
        self.reserved_nanos.len()
    }

    pub fn reserve(&mut self, forecast: Tokens) {
        self.spent.calls += 1;
        self.reserved_nanos.push(self.price_nanos(forecast));
    }

    /// Ends the call that was reserved with this forecast.
    pub fn charge(&mut self, billed: Option<Tokens>, forecast: Tokens) {
        let price_nanos = billed.map_or(0, |billed| self.price_nanos(billed));
        let forecast_nanos = self.price_nanos(forecast);
        if let Some(index) = self.reserved_nanos.iter().position(|reserved| *reserved == forecast_nanos) {
            self.reserved_nanos.swap_remove(index);
        }
        self.spent.nanos = self.spent.nanos.saturating_add(price_nanos);
        self.surprise_nanos = self.surprise_nanos.max(price_nanos.saturating_sub(forecast_nanos));
    }

    pub fn spent(&self) -> Spent {
        self.spent
    }

    fn elapsed(&self) -> Duration {
        self.time_used + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn price_nanos(&self, tokens: Tokens) -> u64 {
        let of = |tokens: u64, usd_per_million: Option<f64>| tokens as f64 * usd_per_million.unwrap_or(0.0) / 1e6;
        let usd =
            of(tokens.input, self.judge.usd_per_million_input) + of(tokens.output, self.judge.usd_per_million_output);
        nanos(usd + self.judge.usd_per_call.unwrap_or(0.0))
    }
}

impl Spent {
    pub fn since(self, earlier: Self) -> Self {
        Self { calls: self.calls - earlier.calls, nanos: self.nanos - earlier.nanos }
    }

    /// `None` unless the judge has prices.
    pub fn usd(self, judge: &Judge) -> Option<f64> {
        judge.usd_per_call.or(judge.usd_per_million_input).map(|_| self.nanos as f64 / NANOS_PER_USD)
    }
}

fn nanos(usd: f64) -> u64 {
    (usd * NANOS_PER_USD).round() as u64
}
