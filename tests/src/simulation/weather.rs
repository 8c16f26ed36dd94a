//! Which faults a seed brings, and when. Each kind is absent from half of the seeds, so that no fault
//! is always there to hide another.

use fastrand::Rng;

use super::history::Fact;
use super::world::{Event, STORM_MS, World};
use super::{agent, coordinator};

const HOUR_MS: i64 = 3_600_000;
const TO_2098_MS: i64 = 72 * 365 * 24 * HOUR_MS;

/// A defect in the modelled parts, put there on purpose to show that the oracle notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// An agent starts again with an empty journal.
    ForgetfulJournal,
    /// An agent does not look at its switches before it starts work.
    UnreadSwitch,
    /// An agent does not look at its switches while work runs.
    UnwatchedSwitch,
    /// The engine's clock is a second ahead of the one that the oracle knows.
    FastClock,
    /// The engine is woken a second late.
    LateAlarm,
    /// The engine is told that every job allows overlap.
    IgnoredOverlap,
    /// A message is lost and the stream carries on.
    LeakyStream,
    /// An event in the ledger stands for a run that is not there.
    ForgedEvent,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    CoordinatorCrash,
    AgentCrash,
    /// Events pile up, and are then handled as one batch.
    Stall,
    Loss,
    Repeat,
    Delay,
}

/// For each fault, one chance in how many it strikes. Zero is never.
#[derive(Default)]
pub struct Weather([u32; 6]);

pub enum Change {
    ClockStep(i64),
    Partition,
    Calm,
}

impl Weather {
    pub fn draw(rng: &mut Rng) -> Self {
        Self([8..40, 5..25, 2..6, 6..30, 2..6, 3..12].map(|odds| if rng.bool() { rng.u32(odds) } else { 0 }))
    }
}

impl World {
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let odds = self.weather.0[fault as usize];
        odds > 0 && self.one_in(odds)
    }

    /// Queues the faults that come at a time of their own, rather than with a step or a message.
    pub fn forecast(&mut self) {
        self.now_and_then(|_| Event::Weather(Change::Partition));
        self.now_and_then(|_| Event::Coordinator(coordinator::Event::Kill));
        self.now_and_then(|world| {
            Event::Agent(world.any_agent(), if world.rng.bool() { agent::Event::Kill } else { agent::Event::Drain })
        });
        self.now_and_then(|world| {
            let step_ms = world.pick(&[-HOUR_MS, -40_000, -15_000, -3000, -20, 20, 3000, 15_000, 70_000]);
            Event::Weather(Change::ClockStep(step_ms))
        });
        // Rare, since each makes a thousand rows for every repeating job.
        if self.one_in(250) {
            let step_ms = self.pick(&[6 * HOUR_MS, TO_2098_MS]);
            let at_ms = self.rng.i64(0..STORM_MS / 2);
            self.at(at_ms, Event::Weather(Change::ClockStep(step_ms)));
            self.after(at_ms..STORM_MS, Event::Weather(Change::ClockStep(-step_ms)));
        }
        self.at(STORM_MS, Event::Weather(Change::Calm));
    }

    /// In half of the seeds never, and otherwise up to three times.
    pub fn now_and_then(&mut self, mut event: impl FnMut(&mut Self) -> Event) {
        for _ in 0..self.pick(&[0, 0, 0, 1, 2, 3]) {
            let event = event(self);
            self.after(0..STORM_MS, event);
        }
    }

    pub fn change_weather(&mut self, change: Change) {
        match change {
            Change::ClockStep(step_ms) => {
                self.clock_error_ms += step_ms;
                self.record(Fact::ClockStepped(step_ms));
                // The real coordinator never sleeps for longer than this.
                self.after(0..1000, Event::Coordinator(coordinator::Event::Batch));
            }
            Change::Partition => self.partition(),
            Change::Calm => {
                self.weather = Weather::default();
                self.record(Fact::Note("calm", "the faults stop".into()));
            }
        }
    }
}
