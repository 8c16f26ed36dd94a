//! Getting a dispatch's log, files and outcome to the coordinator, in that order, over one session.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use lantern_base::outcome;
use lantern_base::terminal;
use lantern_host::dispatch::Dispatch;
use lantern_host::log::{HEAD_BYTES, Overflow};
use lantern_host::run_folder::RunFolder;
use lantern_proto::v1::link_client::LinkClient;
use lantern_proto::v1::{self, Outcome, from_agent};
use lantern_proto::{bounds, dial};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};
use tonic::transport::Channel;

use crate::active::Active;

const PIECE_BYTES: u64 = 1 << 20;
/// Well under the coordinator's limit, which calls on a link that has died count against for a while.
const CALLS: usize = bounds::CALLS / 4;

pub type Outbound = mpsc::Sender<from_agent::Message>;

#[derive(Clone)]
pub struct Uploader(Arc<Inner>);

struct Inner {
    home: PathBuf,
    runtime: tokio::runtime::Handle,
    outbound: Outbound,
    bulk: Mutex<Channel>,
    calls: Semaphore,
    alive: watch::Receiver<()>,
    /// How much of each running dispatch's log has been sent.
    log_offsets: Mutex<HashMap<Dispatch, u64>>,
    delivering: Mutex<HashSet<Dispatch>>,
}

impl Uploader {
    pub(crate) fn new(home: PathBuf, outbound: Outbound, bulk: Channel, alive: watch::Receiver<()>) -> Self {
        let runtime = tokio::runtime::Handle::current();
        let bulk = Mutex::new(bulk);
        Self(Arc::new(Inner {
            home,
            runtime,
            outbound,
            bulk,
            calls: Semaphore::new(CALLS),
            alive,
            log_offsets: Mutex::default(),
            delivering: Mutex::default(),
        }))
    }

    pub(crate) fn use_channel(&self, bulk: Channel) {
        *self.0.bulk.lock() = bulk;
    }

    pub(crate) fn bulk(&self) -> LinkClient<Channel> {
        LinkClient::new(self.0.bulk.lock().clone())
    }

    /// To hold from before a call on the bulk connection until its answer.
    pub(crate) async fn call(&self) -> Option<SemaphorePermit<'_>> {
        self.0.calls.acquire().await.ok()
    }

    pub(crate) fn alive(&self) -> watch::Receiver<()> {
        self.0.alive.clone()
    }

    /// A message for a link that has gone is dropped: whatever matters is sent again on the next.
    pub(crate) async fn send(&self, message: from_agent::Message) {
        let _ = self.0.outbound.send(message).await;
    }

    /// Runs until it is done or the session ends.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut alive = self.alive();
        self.0.runtime.spawn(async move {
            tokio::select! {
                () = task => {}
                _ = alive.changed() => {}
            }
        });
    }

    pub fn report(&self, dispatch: Dispatch, mut outcome: Outcome) {
        if !self.0.delivering.lock().insert(dispatch.clone()) {
            return;
        }
        let uploader = self.clone();
        self.spawn(async move {
            if let Err(cause) = uploader.deliver_patiently(&dispatch).await {
                outcome::spoil(&mut outcome, &terminal::describe(&cause));
            }
            if outcome.result_json.take_if(|result| !bounds::json_fits(result)).is_some() {
                outcome::spoil(&mut outcome, "its result was too large to send");
            }
            outcome.reason = lantern_base::text::excerpt(&outcome.reason, 4000);
            uploader.0.delivering.lock().remove(&dispatch);
            uploader
                .send(from_agent::Message::Finished(v1::Finished {
                    dispatch: Some(dispatch.message()),
                    outcome: Some(outcome),
                }))
                .await;
        });
    }

    /// Sends what running dispatches have logged, as they log it.
    pub(crate) async fn follow_logs(self, active: Active) {
        let mut overflow_ends: HashMap<Dispatch, u64> = HashMap::new();
        loop {
            active.until_busy().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            let running = active.runs();
            self.0.log_offsets.lock().retain(|dispatch, _| running.contains(dispatch));
            overflow_ends.retain(|dispatch, _| running.contains(dispatch));
            for dispatch in running {
                let log = RunFolder::of(&self.0.home, &dispatch).log();
                let offset = self.log_offset(&dispatch);
                if log.metadata().is_ok_and(|found| found.len() > offset)
                    && let Ok(Some(sent)) = self.send_file(&dispatch, &log, Path::new(""), offset, false).await
                {
                    self.0.log_offsets.lock().insert(dispatch, sent);
                } else if offset == HEAD_BYTES as u64
                    && let Some(latest) = Overflow::latest(&log)
                    && overflow_ends.get(&dispatch) != Some(&latest.end())
                    && self.send_overflow(&dispatch, &latest).await.is_ok()
                {
                    overflow_ends.insert(dispatch, latest.end());
                }
            }
        }
    }

    async fn send_overflow(&self, dispatch: &Dispatch, latest: &Overflow) -> Result<(), tonic::Status> {
        let _call = self.call().await;
        let overflow = Some(v1::LogOverflow { start: latest.start, data: latest.bytes.clone().into() });
        let piece = v1::Piece { dispatch: Some(dispatch.message()), overflow, ..Default::default() };
        self.bulk().deliver(piece).await.map(drop)
    }

    fn log_offset(&self, dispatch: &Dispatch) -> u64 {
        self.0.log_offsets.lock().get(dispatch).copied().unwrap_or(0)
    }

    /// The bulk connection can fail while the session lives, and is then dialled again.
    async fn deliver_patiently(&self, dispatch: &Dispatch) -> anyhow::Result<()> {
        loop {
            match self.deliver(dispatch).await {
                // An earlier report was acknowledged meanwhile. Losing its files now is no fault of the run's.
                Err(_) if !RunFolder::of(&self.0.home, dispatch).exists() => return Ok(()),
                Err(error) if error.downcast_ref().is_some_and(dial::is_unreachable) => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                other => return other,
            }
        }
    }

    async fn deliver(&self, dispatch: &Dispatch) -> anyhow::Result<()> {
        let folder = RunFolder::of(&self.0.home, dispatch);
        if !folder.exists() {
            return Ok(());
        }
        if folder.log().exists()
            && self.send_file(dispatch, &folder.log(), Path::new(""), self.log_offset(dispatch), true).await?.is_none()
        {
            return Ok(());
        }
        for (name, _) in folder.files_to_send()? {
            if self.send_file(dispatch, &folder.out().join(&name), &name, 0, true).await?.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// The length sent, or `None` if the coordinator no longer wants it.
    async fn send_file(
        &self,
        dispatch: &Dispatch,
        path: &Path,
        name: &Path,
        mut offset: u64,
        complete: bool,
    ) -> anyhow::Result<Option<u64>> {
        let unreadable = || format!("{} could not be read", path.display());
        let mut file = tokio::fs::File::open(path).await.with_context(unreadable)?;
        file.seek(std::io::SeekFrom::Start(offset)).await.with_context(unreadable)?;
        loop {
            let _call = self.call().await;
            let mut data = Vec::new();
            let length = (&mut file).take(PIECE_BYTES).read_to_end(&mut data).await.with_context(unreadable)? as u64;
            let at_end = length < PIECE_BYTES;
            let name = name.as_os_str().as_bytes().to_vec().into();
            let piece = v1::Piece {
                dispatch: Some(dispatch.message()),
                name,
                offset,
                data: data.into(),
                last: at_end && complete,
                overflow: None,
            };
            offset += length;
            let wanted = self.bulk().deliver(piece).await?.into_inner().wanted;
            if at_end || !wanted {
                return Ok(wanted.then_some(offset));
            }
        }
    }
}
