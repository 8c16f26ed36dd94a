//! `lantern serve`: checking the home, starting every part, and stopping between two commits.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use lantern_base::terminal::{Interrupts, Usage, usage};
use lantern_host::process::Supervisors;
use lantern_host::run_folder::RunFolder;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, broadcast, watch};

use super::{
    Coordinator, READERS, drift, driver, files, grpc, housekeeping, leadership, links, mailbox, outbox, precedence,
    watches,
};
use crate::bench::Bench;
use crate::ledger::{Ledger, Location, Unreachable};
use crate::vault::Vault;
use crate::{home, settings};

/// A ledger up to this size has every page checked at each start. A larger one waits for the daily check.
const QUICK_CHECK_BYTES: u64 = 64 << 20;

pub fn serve(home: &Path) -> anyhow::Result<()> {
    let watcher = files::Watcher::new(home).usage()?;
    let catalog = watcher.catalog();
    let _lock = lantern_base::home::lock(home, home::PROGRAM).usage()?;
    let settings = catalog.settings.clone();
    let location = settings.ledger_location(home).usage()?;
    let is_small = check_ledger(&location)?;
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let (grpc, web) = runtime
        .block_on(async { anyhow::Ok((bind("listen", &settings.listen).await?, bind("web", &settings.web).await?)) })?;
    RunFolder::clean_up_after_crash(home)?;
    let (mailbox, inbox) = mailbox::mailbox();
    let coordinator = Arc::new(Coordinator {
        home: home.to_owned(),
        name: settings.ledger.as_ref().map(|_| settings.coordinator_name()),
        web: web.local_addr()?,
        runtime: runtime.handle().clone(),
        supervisors: Supervisors::of_this_program(),
        bench: Bench::default(),
        authority: home::authority(home)?,
        vault: Vault::open(home.join(home::VAULT_FOLDER))?,
        precedence: precedence::Precedence::default(),
        location,
        mailbox,
        standing: watch::Sender::new(Err("it is starting".into())),
        topics: broadcast::Sender::new(1024),
        watches: watches::Watches::default(),
        links: links::Links::default(),
        watcher: Mutex::new(watcher),
        catalog: RwLock::new(catalog),
        readers: Mutex::default(),
        reading: Semaphore::new(READERS),
        pruning: Mutex::default(),
    });
    let mut interrupts = runtime.block_on(async { Interrupts::listen() })?;
    driver::start(coordinator.clone(), inbox)?;
    tracing::info!(listen = settings.listen, web = settings.web, home = %home.display(), "coordinator started");
    let served = runtime.block_on(async {
        tokio::select! {
            failed = grpc::serve(coordinator.clone(), grpc) => failed,
            failed = crate::web::serve(coordinator.clone(), web) => failed,
            never = outbox::deliver(coordinator.clone()) => never,
            never = outbox::heartbeat(coordinator.clone()) => never,
            never = leadership::watch_engine(coordinator.clone()) => never,
            never = files::watch(coordinator.clone()) => never,
            never = drift::publish(coordinator.clone()) => never,
            failed = housekeeping::keep(coordinator.clone(), is_small) => failed,
            () = interrupts.next() => Ok(()),
        }
    });
    // All that matters is committed. Agents carry on, and the supervisors end the bench's programs.
    coordinator.resign();
    runtime.shutdown_background();
    std::mem::forget(coordinator);
    tracing::info!("coordinator stopped");
    served
}

/// Refuses a ledger that cannot be used, and says whether it is small. PostgreSQL may only be away for now.
fn check_ledger(location: &Location) -> anyhow::Result<bool> {
    let Location::Sqlite(path) = location else {
        let checked = home::connect(Ledger::open, location).and_then(|mut ledger| {
            ledger.verify_head(false).context("the ledger is damaged, and was left as it is; restore it from a backup")
        });
        return checked.map(|()| false).or_else(|cause| if cause.is::<Unreachable>() { Ok(false) } else { Err(cause) });
    };
    let is_small = path.metadata().is_ok_and(|found| found.len() <= QUICK_CHECK_BYTES);
    let mut ledger = Ledger::open(location)?;
    // Closing it would fold the write-ahead log into the damaged file.
    let checked = ledger.verify_head(is_small).inspect_err(|_| std::mem::forget(ledger));
    checked.with_context(|| {
        format!("the ledger {} is damaged, and was left as it is; restore it from a backup", path.display())
    })?;
    Ok(is_small)
}

async fn bind(key: &str, address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|cause| {
        usage(format!(
            "cannot listen on {address}: {cause}; free the port, or change `{key}` in {}",
            settings::FILE_NAME
        ))
    })
}
