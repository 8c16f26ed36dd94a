//! Fetching the files of a command's `$LANTERN_IN`, a piece at a time, over the connection for bulk.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use lantern_base::stop::Stop;
use lantern_base::{disk, durable};
use lantern_host::dispatch::Dispatch;
use lantern_host::run_folder::inside;
use lantern_proto::v1::link_client::LinkClient;
use lantern_proto::v1::{self, Inbox};
use lantern_proto::{LARGEST_MESSAGE_BYTES, dial};
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::agent::Agent;

const STOP_POLL: Duration = Duration::from_millis(50);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

pub(super) struct Fetch<'a> {
    pub agent: &'a Agent,
    pub dispatch: &'a Dispatch,
    pub stop: &'a Stop,
}

impl Fetch<'_> {
    /// Gives the files that it wrote. It waits for a link that is down, and goes on where it was.
    pub fn fill(&self, inbox: Inbox, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
        durable::private_folder(folder)?;
        if inbox != Inbox::Filled {
            return Ok(Vec::new());
        }
        let fetch_all = || {
            let listing = self.call(async |mut bulk| bulk.list_inbox(self.dispatch.message()).await)?;
            let bytes = listing.files.iter().map(|file| file.bytes).sum();
            ensure!(disk::has_room(folder, bytes), "the disk has no room for them; free some space on the agent");
            listing.files.iter().map(|file| self.file(file, folder)).collect::<anyhow::Result<_>>()
        };
        fetch_all().context("the files for $LANTERN_IN could not be fetched")
    }

    fn file(&self, listed: &v1::InboxFile, folder: &Path) -> anyhow::Result<PathBuf> {
        let name = inside(&listed.name)?;
        let path = folder.join(&name);
        durable::private_folder(durable::folder_of(&path))?;
        let unwritable = || format!("cannot write {}", path.display());
        let mut file = File::create_new(&path).with_context(unwritable)?;
        let mut hasher = blake3::Hasher::new();
        while hasher.count() < listed.bytes {
            let dispatch = Some(self.dispatch.message());
            let request = v1::InboxRequest { dispatch, name: listed.name.clone(), offset: hasher.count() };
            let piece = self.call(async |mut bulk| bulk.read_inbox(request.clone()).await)?;
            if piece.data.is_empty() {
                break;
            }
            hasher.update(&piece.data);
            file.write_all(&piece.data).with_context(unwritable)?;
        }
        ensure!(hasher.finalize().to_string() == listed.digest, "{} changed while it was being sent", name.display());
        Ok(path)
    }

    /// Asks until the coordinator answers or the run is stopped.
    fn call<T>(&self, ask: impl AsyncFn(LinkClient<Channel>) -> Result<Response<T>, Status>) -> anyhow::Result<T> {
        loop {
            match tokio::runtime::Handle::current().block_on(self.ask_once(&ask)) {
                Some(Ok(answer)) => return Ok(answer.into_inner()),
                Some(Err(status)) if !dial::is_unreachable(&status) => return Err(anyhow!("{}", status.message())),
                _ => self.stop.sleep(BETWEEN_TRIES)?,
            }
        }
    }

    /// `None` if there is no link, or the link or the run ends first.
    async fn ask_once<T>(&self, ask: &impl AsyncFn(LinkClient<Channel>) -> T) -> Option<T> {
        let uploader = self.agent.uploader.lock().clone()?;
        let mut alive = uploader.alive();
        let answered = async {
            let _call = uploader.call().await;
            ask(uploader.bulk().max_decoding_message_size(LARGEST_MESSAGE_BYTES)).await
        };
        let stopped = async {
            while self.stop.check().is_ok() {
                tokio::time::sleep(STOP_POLL).await;
            }
        };
        tokio::select! {
            answer = answered => Some(answer),
            _ = alive.changed() => None,
            () = stopped => None,
        }
    }
}
