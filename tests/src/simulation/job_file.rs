//! A seeded job, as plain numbers for the oracle and as TOML for the product.

use std::fmt::Write;

use lantern_base::moment::from_ms;
use lantern_jobs::job::{CatchUp, Overlap};

use super::world::{START_MS, World};

/// Expressions whose due times are plain arithmetic: the text, the period and the first time after the epoch.
const CRONS: [(&str, i64, i64); 4] = [
    ("*/15 * * * * *", 15_000, 0),
    ("7,37 * * * * *", 30_000, 7000),
    ("3-59/20 * * * * *", 20_000, 3000),
    ("* * * * *", 60_000, 0),
];
const NOON: i64 = 12 * 60;

/// The `jobs` folder. Job `n` is named `jn`.
pub type Files = Vec<File>;

#[derive(Debug, Clone, PartialEq)]
pub enum File {
    Missing,
    Broken,
    Good(JobFile),
}

#[derive(Debug, Clone, PartialEq)]
pub struct JobFile {
    pub trigger: Trigger,
    pub host: Host,
    pub overlap: Overlap,
    pub catch_up: CatchUp,
    pub retries: u32,
    pub timeout_ms: i64,
    pub deadline_ms: Option<i64>,
    /// The minutes of the day on which it opens and closes.
    pub window: Option<(i64, i64)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Trigger {
    ByHand,
    Repeating { cron: Option<&'static str>, period_ms: i64, phase_ms: i64 },
    At(i64),
    After { leader: usize, delays_ms: Vec<i64>, at_ms: Option<i64> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Host {
    Bench,
    /// On the bench, with a store of the first agent. It runs no program, so it starts again by itself.
    Audit,
    Agent(usize),
    Group,
}

impl Trigger {
    /// One that follows no other job.
    pub fn draw(world: &mut World) -> Self {
        match world.rng.u32(..10) {
            0 => Self::ByHand,
            1 | 2 => Self::At(soon_ms(world)),
            3..6 => {
                let (text, period_ms, phase_ms) = world.pick(&CRONS);
                Self::Repeating { cron: Some(text), period_ms, phase_ms }
            }
            _ => Self::Repeating { cron: None, period_ms: world.pick(&[7500, 11_000, 15_000, 20_000]), phase_ms: 0 },
        }
    }

    pub fn draw_after(world: &mut World, leader: usize) -> Self {
        let at_ms = world.one_in(4).then(|| soon_ms(world));
        let delays: &[&[i64]] = &[&[0], &[4000], &[25_000], &[1000, 9000]];
        Self::After { leader, delays_ms: world.pick(&delays[..if at_ms.is_some() { 3 } else { 4 }]).to_vec(), at_ms }
    }
}

/// By the true time, so a wrong clock can make it past already.
fn soon_ms(world: &mut World) -> i64 {
    START_MS + world.now_ms + world.rng.i64(1000..50_000)
}

impl Host {
    pub fn draw(world: &mut World) -> Self {
        let agent = Self::Agent(world.any_agent());
        world.pick(&[Self::Bench, Self::Audit, Self::Group, Self::Group, agent, agent, agent, agent])
    }
}

impl JobFile {
    pub fn draw(world: &mut World, trigger: Trigger, host: Host) -> Self {
        Self {
            trigger,
            host,
            overlap: world.pick(&[Overlap::Skip, Overlap::Queue, Overlap::Replace, Overlap::Allow]),
            catch_up: world.pick(&[CatchUp::Last, CatchUp::All, CatchUp::None]),
            retries: world.pick(&[0, 0, 1, 2]),
            timeout_ms: world.pick(&[5000, 3_600_000]),
            deadline_ms: world.one_in(4).then(|| world.pick(&[2000, 20_000])),
            window: world.one_in(5).then(|| world.pick(&[(NOON + 1, NOON), (NOON, NOON + 1), (NOON + 1, NOON + 30)])),
        }
    }

    pub fn toml(&self) -> String {
        let mut text = match self.host {
            Host::Bench => "kind = 'command'\nargv = ['work']\n".to_owned(),
            Host::Audit => "kind = 'audit'\nsnapshot = ['fly-0/memory']\nqueries = { one = 'SELECT 1' }\n".to_owned(),
            Host::Agent(agent) => format!("kind = 'command'\nagent = 'fly-{agent}'\ncommand = 'work'\n"),
            Host::Group => "kind = 'command'\nagent = 'fly-*'\ncommand = 'work'\n".to_owned(),
        };
        let mut set = |key: &str, value: String| writeln!(text, "{key} = {value}").expect("a string takes any text");
        let span = |ms: &i64| format!("'{ms}ms'");
        match &self.trigger {
            Trigger::ByHand => {}
            Trigger::Repeating { cron: Some(cron), .. } => set("cron", format!("'{cron}'")),
            Trigger::Repeating { period_ms, .. } => set("every", span(period_ms)),
            Trigger::At(at_ms) => set("at", format!("'{}'", from_ms(*at_ms))),
            Trigger::After { leader, delays_ms, at_ms } => {
                set(
                    "after",
                    format!(
                        "{{ job = 'j{leader}', delay = [{}] }}",
                        delays_ms.iter().map(span).collect::<Vec<_>>().join(", ")
                    ),
                );
                at_ms.iter().for_each(|at_ms| set("at", format!("'{}'", from_ms(*at_ms))));
            }
        }
        set("overlap", format!("'{:?}'", self.overlap).to_lowercase());
        set("catch_up", format!("'{:?}'", self.catch_up).to_lowercase());
        set("retries", self.retries.to_string());
        set("timeout", span(&self.timeout_ms));
        self.deadline_ms.iter().for_each(|ms| set("deadline", span(ms)));
        let clock = |minute: i64| format!("{:02}:{:02}", minute / 60, minute % 60);
        self.window.iter().for_each(|(opens, closes)| set("window", format!("'{}-{}'", clock(*opens), clock(*closes))));
        text
    }
}

/// The number in the name of a job or an agent.
pub fn index_of(name: &str) -> usize {
    usize::from(name.as_bytes()[name.len() - 1] - b'0')
}
