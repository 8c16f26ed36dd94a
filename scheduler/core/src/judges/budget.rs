//! A run's limits on calls, money and time. A call starts only if the worst it can cost still fits.

use std::time::Duration;

use lantern_base::span::Span;

use super::Judge;
use super::call::Tokens;

/// Money is counted in whole billionths of a dollar, so that three calls at 0.1 fit in 0.3.
const NANOS_PER_USD: f64 = 1e9;

pub struct Budget<'a> {
    judge: &'a Judge,
    pub calls: u64,
    pub spent_nanos: u64,
    pub time_used: Duration,
    /// The most that a bill has exceeded its forecast, as when a server adds a long prompt of its own.
    surprise_nanos: u64,
}

impl<'a> Budget<'a> {
    pub fn new(judge: &'a Judge) -> Self {
        Self { judge, calls: 0, spent_nanos: 0, time_used: Duration::ZERO, surprise_nanos: 0 }
    }

    /// Which limit forbids a call that may use `most` tokens, if any does.
    pub fn refusal(&self, most: Tokens) -> Option<String> {
        let worst_nanos = self.spent_nanos.saturating_add(self.price_nanos(most)).saturating_add(self.surprise_nanos);
        if let Some(max) = self.judge.max_calls.filter(|max| self.calls >= *max) {
            return Some(format!("the budget of calls ran out (max_calls = {max})"));
        }
        if let Some(max) = self.judge.max_usd.filter(|max| worst_nanos > nanos(*max)) {
            return Some(format!("the budget of money would not cover another call (max_usd = {max})"));
        }
        self.out_of_time()
    }

    pub fn out_of_time(&self) -> Option<String> {
        let max = self.judge.max_time.filter(|max| self.time_used >= max.duration())?;
        Some(format!("the budget of time ran out (max_time = {max})"))
    }

    /// Rounded up, so that a call which uses it all leaves the budget empty.
    pub fn time_left(&self) -> Option<Span> {
        self.judge.max_time.map(|max| Span::millis((max.ms() - self.time_used.as_millis() as i64).max(0)))
    }

    pub fn charge(&mut self, billed: Tokens, forecast: Tokens) {
        let price_nanos = self.price_nanos(billed);
        self.calls += 1;
        self.spent_nanos = self.spent_nanos.saturating_add(price_nanos);
        self.surprise_nanos = self.surprise_nanos.max(price_nanos.saturating_sub(self.price_nanos(forecast)));
    }

    /// Dollars spent since `spent_nanos` was `earlier_nanos`, if the judge has prices.
    pub fn usd_since(&self, earlier_nanos: u64) -> Option<f64> {
        let priced = self.judge.usd_per_call.or(self.judge.usd_per_million_input);
        priced.map(|_| (self.spent_nanos - earlier_nanos) as f64 / NANOS_PER_USD)
    }

    fn price_nanos(&self, tokens: Tokens) -> u64 {
        let of = |tokens: u64, usd_per_million: Option<f64>| tokens as f64 * usd_per_million.unwrap_or(0.0) / 1e6;
        let usd =
            of(tokens.input, self.judge.usd_per_million_input) + of(tokens.output, self.judge.usd_per_million_output);
        nanos(usd + self.judge.usd_per_call.unwrap_or(0.0))
    }
}

fn nanos(usd: f64) -> u64 {
    (usd * NANOS_PER_USD).round() as u64
}
