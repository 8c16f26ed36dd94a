//! `lantern-agent serve`: the threads and state around the lifecycle.

pub mod active;
mod dispatches;
mod upkeep;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use lantern_base::names::random_hex;
use lantern_base::stop::Stop;
use lantern_base::terminal::{Interrupts, Usage, usage};
use lantern_base::{home, identity};
use lantern_host::outcome;
use lantern_host::process::Supervisors;
use lantern_host::run_folder::RunFolder;
use lantern_proto::v1::{self, Obstacle, Outcome};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::changes::Changes;
use crate::gate::Gate;
use crate::interlock::Interlock;
use crate::journal::{self, Attempts, Records};
use crate::lifecycle::Lifecycle;
use crate::policy::{self, Policy, Section};
use crate::writeback::{Workers, Writebacks};
use crate::{link, offer, work};
use active::Active;
pub use dispatches::Event;

/// The reason given to work that outlasts the drain.
const SHUT_DOWN: &str = "the agent was shut down while this was running";

pub struct Agent {
    pub home: PathBuf,
    pub instance: String,
    pub started: Instant,
    pub supervisors: Supervisors,
    pub records: Records,
    pub changes: Changes,
    pub writebacks: Writebacks,
    pub active: Active,
    pub events: mpsc::Sender<Event>,
    pub offer: watch::Sender<v1::Offer>,
    /// The link, while there is one.
    pub uploader: Mutex<Option<link::Uploader>>,
    /// How many dispatches the coordinator has yet to acknowledge.
    unsettled: watch::Sender<usize>,
    draining: AtomicBool,
    /// The last good policy, with the bytes that it was read from.
    policy: Mutex<Option<(Vec<u8>, Arc<Policy>)>>,
}

impl Agent {
    /// `agent.toml` as it is now. It is only parsed when its bytes have changed.
    pub fn policy(&self) -> Result<Arc<Policy>, String> {
        let bytes = std::fs::read(self.home.join(policy::FILE_NAME));
        let mut cached = self.policy.lock();
        if let Some((_, policy)) = cached.as_ref().filter(|(known, _)| bytes.as_ref().is_ok_and(|bytes| bytes == known))
        {
            return Ok(policy.clone());
        }
        let text = bytes.as_ref().ok().and_then(|bytes| lantern_base::text::decode_lines(bytes).ok());
        let policy = text.map_or_else(|| Policy::load(&self.home), |text| Policy::with_faults(&self.home, &text));
        let policy =
            Arc::new(policy.map_err(|cause| format!("the agent refuses new work until this is fixed: {cause:#}"))?);
        policy.faults.iter().for_each(|fault| tracing::error!("{fault}"));
        *cached = Some((bytes.unwrap_or_default(), policy.clone()));
        Ok(policy)
    }

    /// For work that is already under way, which a broken file must not free from its switches.
    fn last_good_policy(&self) -> Arc<Policy> {
        let empty = || Arc::new(Policy { home: self.home.clone(), ..Policy::default() });
        self.policy.lock().as_ref().map_or_else(empty, |(_, policy)| policy.clone())
    }

    /// The policy for a new piece of work, or why it may not start.
    pub fn admit(&self, job: Option<&str>, writes: Option<&str>) -> Result<Arc<Policy>, Outcome> {
        let policy = self.policy().map_err(|cause| outcome::held(Obstacle::BrokenPolicy, cause))?;
        if let Some(fault) = writes.and_then(|store| policy.fault(Section::Store, store)) {
            return Err(outcome::held(Obstacle::BrokenPolicy, fault.to_string()));
        }
        Gate::new(&policy, job, writes).read().map_err(work::held_by)?;
        Ok(policy)
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    /// Reads the policy and the switches, and tells the coordinator if they differ.
    pub fn refresh_offer(&self) {
        self.offer.send_if_modified(|known| {
            let policy = self.policy();
            let mut offer = offer::read(&self.home, policy.as_deref().map_err(String::as_str), self.is_draining());
            offer.low_disk = lantern_base::disk::is_nearly_full(&self.home);
            offer.bound();
            if let Some(cause) = offer.error.as_ref().filter(|_| offer.error != known.error) {
                tracing::error!("{cause}");
            }
            std::mem::replace(known, offer) != *known
        });
    }
}

pub async fn serve(home: &Path) -> anyhow::Result<()> {
    if !identity::exists(home) {
        return Err(usage(format!(
            "{} has not joined a coordinator; run `lantern-agent join TOKEN` first",
            home.display()
        )));
    }
    let _lock = home::lock(home, crate::cli::PROGRAM).usage()?;
    let credentials = identity::load(home).usage()?;
    let mut interrupts = Interrupts::listen()?;
    // Before recovery, which opens stores too.
    crate::snapshot::guard_sqlite()?;
    RunFolder::clean_up_after_crash(home)?;
    let agent = start(home)?;
    tracing::info!(name = credentials.name, home = %home.display(), "agent started");
    tokio::spawn(link::stay_connected(agent.clone(), credentials));
    interrupts.next().await;
    drain(&agent, &mut interrupts).await;
    Ok(())
}

fn start(home: &Path) -> anyhow::Result<Arc<Agent>> {
    let attempts = Attempts::open(home)?;
    let path = home.join(journal::FILE_NAME);
    attempts.check().with_context(|| {
        format!("the journal {} is damaged, and was left as it is; {}", path.display(), journal::REMEDY)
    })?;
    let instance = random_hex(8);
    let lifecycle = Lifecycle::open(attempts, &instance)?;
    let unsettled: Vec<_> = lifecycle.unsettled().collect();
    RunFolder::all(home)
        .filter(|dispatch| !unsettled.contains(&dispatch))
        .try_for_each(|dispatch| RunFolder::of(home, &dispatch).discard())?;

    let records = Records::open(home)?;
    let supervisors = Supervisors::of_this_program();
    let interlock = Interlock::default();
    let (events, inbox) = mpsc::channel(1024);
    let agent = Arc::new(Agent {
        home: home.to_owned(),
        instance,
        started: Instant::now(),
        changes: Changes::new(home, records.clone(), supervisors.clone(), interlock.clone()),
        writebacks: Writebacks::new(home, records.clone(), interlock, Workers::of_this_program()),
        supervisors,
        records,
        active: Active::default(),
        events,
        offer: watch::Sender::default(),
        uploader: Mutex::default(),
        unsettled: watch::Sender::new(unsettled.len()),
        draining: AtomicBool::new(false),
        policy: Mutex::default(),
    });
    agent.refresh_offer();
    let runtime = tokio::runtime::Handle::current();
    spawn(&agent, move |agent| dispatches::drive(agent, lifecycle, inbox, &runtime));
    spawn(&agent, |agent| upkeep::watch_switches(agent));
    spawn(&agent, |agent| upkeep::recover_write_backs(agent));
    spawn(&agent, |agent| upkeep::recover_then_prune(agent));
    spawn(&agent, |agent| agent.changes.run_timers(&Stop::never()));
    Ok(agent)
}

/// An agent without one of these threads would look alive and break its promises, so it exits.
fn spawn(agent: &Arc<Agent>, work: impl FnOnce(&Arc<Agent>) + Send + 'static) {
    let agent = agent.clone();
    std::thread::spawn(move || {
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&agent))).is_err() {
            std::process::exit(1);
        }
    });
}

/// Lets running work finish for the policy's `drain`, or until a second signal.
async fn drain(agent: &Agent, interrupts: &mut Interrupts) {
    agent.draining.store(true, Ordering::Relaxed);
    agent.refresh_offer();
    let patience = agent.last_good_policy().drain;
    tracing::info!("stopping: running work has {patience} to finish");
    tokio::select! {
        _ = tokio::time::timeout(patience.duration(), agent.active.until_empty()) => {}
        () = interrupts.next() => {}
    }
    agent.active.halt_all(SHUT_DOWN);
    let _ = tokio::time::timeout(Duration::from_secs(5), agent.active.until_empty()).await;
    let (done, flushed) = tokio::sync::oneshot::channel();
    let _ = agent.events.send(Event::Flush(done)).await;
    let _ = flushed.await;
    if agent.uploader.lock().is_some() {
        let _ = tokio::time::timeout(Duration::from_secs(2), agent.unsettled.subscribe().wait_for(|count| *count == 0))
            .await;
    }
}
