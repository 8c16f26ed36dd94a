//! A seeded simulation of a coordinator and its agents under faults. The engine, ledger, lifecycle,
//! journal and switches are the product's; time, the link and the work itself are modelled.

mod agent;
mod coordinator;
mod history;
mod job_file;
mod link;
mod operator;
mod oracle;
mod switches;
mod weather;
mod work;
mod world;

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use agent::Agent;
use coordinator::Coordinator;
use history::Fact;
pub use history::{History, Tally};
use operator::Operator;
pub use oracle::{Rule, Violation};
pub use weather::Flaw;
use world::{Event, World};

/// The longest that work may rightly wait once the faults have stopped is a day, for its window.
const LONGEST_LULL_MS: i64 = 2 * 86_400_000;
const MOST_EVENTS: usize = 1_000_000;
/// A sweep stops early once it has found this many.
const MOST_FAILURES: usize = 20;

/// What many seeds came to.
#[derive(Debug, Default)]
pub struct Sweep {
    pub tally: Tally,
    /// The first violation of each failing seed, lowest seed first.
    pub failures: Vec<(u64, Violation)>,
}

/// Plays one seed. The same seed always gives the same history.
pub fn replay(seed: u64, flaw: Option<Flaw>) -> anyhow::Result<(History, Vec<Violation>)> {
    Ok(simulate(seed, flaw, tempfile::tempdir()?.path()))
}

/// Plays each seed, on all cores, and calls `played` after each.
pub fn sweep(seeds: std::ops::Range<u64>, played: impl Fn() + Sync) -> anyhow::Result<Sweep> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let folder = tempfile::tempdir()?;
        let mut found = Sweep::default();
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < seeds.end)
        {
            let (history, violations) = simulate(seed, None, folder.path());
            found.tally.add(history.tally());
            found.failures.extend(violations.into_iter().next().map(|violation| (seed, violation)));
            played();
            if found.failures.len() >= MOST_FAILURES {
                next.fetch_max(seeds.end, Ordering::Relaxed);
            }
        }
        anyhow::Ok(found)
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..std::thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        let mut all = Sweep::default();
        for worker in workers {
            let found = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            all.tally.add(found.tally);
            all.failures.extend(found.failures);
        }
        all.failures.sort_by_key(|(seed, _)| *seed);
        Ok(all)
    })
}

/// `folder` holds the agents' switch files.
fn simulate(seed: u64, flaw: Option<Flaw>, folder: &Path) -> (History, Vec<Violation>) {
    let mut world = World::new(seed, flaw, folder);
    match std::panic::catch_unwind(AssertUnwindSafe(|| play(&mut world, folder))) {
        Ok(Ok(())) => {}
        Ok(Err(cause)) => world.record(Fact::Broke(format!("{cause:#}"))),
        Err(_) => world.record(Fact::Broke("a panic".into())),
    }
    let violations = oracle::judge(&world.history);
    (world.history, violations)
}

fn play(world: &mut World, folder: &Path) -> anyhow::Result<()> {
    let mut agents =
        (0..world.history.agents).map(|index| Agent::new(world, index, folder)).collect::<anyhow::Result<Vec<_>>>()?;
    let mut operator = Operator::new(world);
    let mut coordinator = Coordinator::new(world, operator.files())?;
    world.forecast();
    for _ in 0..MOST_EVENTS {
        match world.next_event(LONGEST_LULL_MS) {
            Some(Event::Coordinator(event)) => coordinator.handle(world, event)?,
            Some(Event::Agent(index, event)) => agents[index].handle(world, event)?,
            Some(Event::Operator(act)) => operator.act(world, act),
            Some(Event::Arrival(arrival)) => world.arrive(arrival),
            Some(Event::Weather(change)) => world.change_weather(change),
            None => {
                let (runs, ledger_fault) = coordinator.close()?;
                world.record(Fact::Settled {
                    runs,
                    ledger_fault,
                    unsettled: agents.iter().flat_map(Agent::unsettled).collect(),
                });
                return Ok(());
            }
        }
    }
    anyhow::bail!("it was still busy after {MOST_EVENTS} events")
}
