//! `lantern-agent serve`: the threads around the lifecycle.

mod dispatches;
mod upkeep;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use lantern_base::names::random_hex;
use lantern_base::stop::Stop;
use lantern_base::terminal::{Interrupts, Usage, usage};
use lantern_base::{home, identity};
use lantern_host::run_folder::RunFolder;
use tokio::sync::mpsc;

use crate::agent::{Agent, Event};
use crate::journal::{self, Attempts};
use crate::lifecycle::Lifecycle;
use crate::link;

pub async fn serve(home: &Path) -> anyhow::Result<()> {
    if !identity::exists(home) {
        return Err(usage(format!(
            "{} has not joined a coordinator; run `lantern-agent join TOKEN` first",
            home.display()
        )));
    }
    let _lock = home::lock(home, home::AGENT_PROGRAM).usage()?;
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

    let (events, inbox) = mpsc::channel(1024);
    let agent = Arc::new(Agent::open(home, instance, events, unsettled.len())?);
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
    agent.start_draining();
    agent.changes.end_holds("the agent was shut down while it held the flag");
    let patience = agent.last_good_policy().drain;
    tracing::info!("stopping: running work has {patience} to finish");
    tokio::select! {
        _ = tokio::time::timeout(patience.duration(), agent.active.until_empty()) => {}
        () = interrupts.next() => {}
    }
    agent.active.shut_down();
    let _ = tokio::time::timeout(Duration::from_secs(5), agent.active.until_empty()).await;
    let (done, flushed) = tokio::sync::oneshot::channel();
    let _ = agent.events.send(Event::Flush(done)).await;
    let _ = flushed.await;
    if agent.uploader.lock().is_some() {
        let _ = tokio::time::timeout(Duration::from_secs(2), agent.unsettled.subscribe().wait_for(|count| *count == 0))
            .await;
    }
}
