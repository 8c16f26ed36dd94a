//! `lantern serve`: checking the home, starting every part, and stopping between two commits.

use std::path::Path;

use anyhow::Context;
use lantern_base::terminal::{Interrupts, Usage, usage};
use tokio::net::TcpListener;

use crate::api::Gate;
use crate::coordinator::{Coordinator, Watcher};
use crate::ledger::{Ledger, Location, Unreachable};
use crate::{grpc, home, settings, telegram, web};

/// A ledger up to this size has every page checked at each start. A larger one waits for the daily check.
const QUICK_CHECK_BYTES: u64 = 64 << 20;

pub fn serve(home: &Path) -> anyhow::Result<()> {
    let watcher = Watcher::new(home).usage()?;
    let _lock = lantern_base::home::lock(home, home::PROGRAM).usage()?;
    let settings = watcher.catalog().settings.clone();
    let location = settings.ledger_location(home).usage()?;
    let is_small = check_ledger(&location)?;
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let grpc_listener = runtime.block_on(bind("listen", &settings.listen))?;
    let web_listener = runtime.block_on(bind("web", &settings.web))?;
    let mut interrupts = runtime.block_on(async { Interrupts::listen() })?;
    let coordinator = Coordinator::start(home, watcher, location, web_listener.local_addr()?, runtime.handle())?;
    tracing::info!(listen = settings.listen, web = settings.web, home = %home.display(), "coordinator started");
    let health = runtime.block_on(grpc::Health::of(coordinator.clone()));
    let served = runtime.block_on(async {
        tokio::select! {
            failed = grpc::serve(coordinator.clone(), &health, grpc_listener) => failed,
            failed = web::serve(Gate::new(coordinator.clone()), web_listener) => failed,
            never = telegram::serve(Gate::new(coordinator.clone())) => never,
            failed = coordinator.run_background_tasks(is_small) => failed,
            () = interrupts.next() => Ok(()),
        }
    });
    // All that matters is committed. Agents carry on, and the supervisors end the bench's programs.
    coordinator.resign();
    runtime.block_on(health.end());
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
        return match checked {
            Err(cause) if !cause.is::<Unreachable>() => Err(cause),
            _ => Ok(false),
        };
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
