//! `lantern serve`: the threads, sockets and timers around the engine.

pub mod api;
mod deliveries;
mod driver;
mod fetch;
mod files;
mod grpc;
mod housekeeping;
mod leadership;
mod links;
mod listener;
mod outbox;
mod precedence;
mod retention;
mod watches;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use lantern_agent::process::Keepers;
use lantern_agent::terminal::{Interrupts, Usage, usage};
use lantern_agent::work::place::Place;
use lantern_proto::authority::Authority;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, broadcast, watch};
use tonic::Status;

use crate::bench::Bench;
use crate::catalog::Catalog;
use crate::engine::Topic;
use crate::home;
use crate::ledger::{Ledger, Location, Peer, Unreachable};
use crate::settings::{self, Settings};
use crate::vault::Vault;
pub use fetch::{Fetched, Purpose, Unfetched};

/// Connections for reading the ledger beside the engine.
const READERS: usize = 4;
/// One that has been idle for longer is tried before it is used, since the server may have dropped it.
const READER_TRUSTED: Duration = Duration::from_millis(250);
/// A ledger up to this size has every page checked at each start. A larger one waits for the daily check.
const QUICK_CHECK_BYTES: u64 = 64 << 20;

/// Who may call, by key, while this coordinator leads. Otherwise, why it does not.
type Standing = Result<Arc<HashMap<String, Peer>>, String>;

pub struct Coordinator {
    pub home: PathBuf,
    /// Tells it from a standby. `None` with the built-in ledger.
    pub name: Option<String>,
    /// The dashboard's address, as it was when it was bound.
    pub web: std::net::SocketAddr,
    pub runtime: tokio::runtime::Handle,
    pub keepers: Keepers,
    pub(crate) bench: Bench,
    authority: Authority,
    vault: Vault,
    precedence: precedence::Precedence,
    location: Location,
    mailbox: driver::Mailbox,
    standing: watch::Sender<Standing>,
    topics: broadcast::Sender<Topic>,
    watches: watches::Watches,
    links: links::Links,
    watcher: Mutex<files::Watcher>,
    catalog: RwLock<Arc<Catalog>>,
    /// Each with when it was last used.
    readers: Mutex<Vec<(Ledger, Instant)>>,
    reading: Semaphore,
    /// Held while the list of kept snapshots and the vault are brought into step.
    pruning: Mutex<()>,
}

impl Coordinator {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.catalog.read().settings.clone()
    }

    /// Hears of each change and message as it is committed.
    pub fn subscribe(&self) -> broadcast::Receiver<Topic> {
        self.topics.subscribe()
    }

    /// Whether a certificate of this name is in force.
    pub fn admits(&self, name: &str) -> bool {
        self.standing
            .borrow()
            .as_ref()
            .is_ok_and(|peers| peers.values().any(|peer| *peer.name == *name && !peer.revoked))
    }

    /// Reads what has been committed, without holding up the engine.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&mut Ledger) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let _turn = self.reading.acquire().await;
        self.blocking(move |coordinator| {
            coordinator.read_blocking(read).map_err(|cause| Status::unavailable(format!("{cause:#}")).into())
        })
        .await
    }

    pub fn read_blocking<T>(&self, read: impl FnOnce(&mut Ledger) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let idle = self.readers.lock().pop();
        let idle = idle.and_then(|(mut ledger, used)| {
            (used.elapsed() < READER_TRUSTED || ledger.is_connected()).then_some(ledger)
        });
        let mut ledger = idle.map_or_else(|| Ledger::open(&self.location), Ok)?;
        let value = read(&mut ledger)?;
        // A connection that failed is dropped, in case it is the connection that is broken.
        let mut readers = self.readers.lock();
        if readers.len() < READERS {
            readers.push((ledger, Instant::now()));
        }
        Ok(value)
    }

    /// Runs work that blocks on a thread of its own.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let coordinator = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&coordinator)).await;
        done.map_err(|_| Status::internal("the coordinator hit a bug; its log has the details"))?
            .map_err(driver::status_of)
    }
}

pub fn serve(home: &Path) -> anyhow::Result<()> {
    let watcher = files::Watcher::new(home).usage()?;
    let catalog = watcher.catalog();
    let _lock = lantern_agent::home::lock(home, home::PROGRAM).usage()?;
    let settings = catalog.settings.clone();
    let location = settings.ledger_location(home).usage()?;
    let is_small = check_ledger(&location)?;
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let (grpc, web) = runtime
        .block_on(async { anyhow::Ok((bind("listen", &settings.listen).await?, bind("web", &settings.web).await?)) })?;
    Place::clean_up_after_crash(home)?;
    let (mailbox, inbox) = driver::mailbox();
    let coordinator = Arc::new(Coordinator {
        home: home.to_owned(),
        name: settings.ledger.as_ref().map(|_| settings.coordinator_name()),
        web: web.local_addr()?,
        runtime: runtime.handle().clone(),
        keepers: Keepers::of_this_program(),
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
            failed = housekeeping::keep(coordinator.clone(), is_small) => failed,
            () = interrupts.next() => Ok(()),
        }
    });
    // All that matters is committed. Agents carry on, and the keepers end the bench's programs.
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
