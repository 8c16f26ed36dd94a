//! Giving an agent the files for the `$LANTERN_IN` of a dispatch that is running on it, and no others.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Context, ensure};
use lantern_base::names::PeerName;
use lantern_host::dispatch::Dispatch;
use lantern_host::run_folder::inside;
use lantern_proto::v1;
use tonic::Status;

use super::Coordinator;
use crate::chain::{self, Archive, LeftFiles};

/// Small, since on a slow link the answer to a keep-alive waits behind a whole piece.
const PIECE_BYTES: u64 = 256 << 10;

impl Coordinator {
    pub(crate) fn archive<T>(&self, read: impl FnOnce(&mut Archive<'_>) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.read_blocking(|ledger| read(&mut Archive { ledger, home: &self.home, coordinator: self.name.as_ref() }))
    }

    pub(crate) async fn list_inbox(
        self: &Arc<Self>,
        agent: PeerName,
        dispatch: v1::Dispatch,
    ) -> Result<v1::InboxListing, Status> {
        let listing = self.with_inbox(agent, Some(dispatch), |left, digest| {
            let files = left.all()?;
            ensure!(chain::joint_digest(&files).hash == digest, "the files of {} have changed", left.run.id);
            let listed = files.into_iter().map(|file| v1::InboxFile {
                name: file.name.as_os_str().as_bytes().to_vec().into(),
                bytes: file.digest.bytes,
                digest: file.digest.hash,
            });
            Ok(v1::InboxListing { files: listed.collect() })
        });
        listing.await
    }

    pub(crate) async fn read_inbox(
        self: &Arc<Self>,
        agent: PeerName,
        request: v1::InboxRequest,
    ) -> Result<v1::InboxPiece, Status> {
        let v1::InboxRequest { dispatch, name, offset } = request;
        let reading = self.with_inbox(agent, dispatch, move |left, _| {
            let name = inside(&name)?;
            let path = left.plain_file(&name);
            let mut file = File::open(path.with_context(|| format!("{} of {} is gone", name.display(), left.run.id))?)?;
            file.seek(SeekFrom::Start(offset))?;
            let mut data = Vec::new();
            file.take(PIECE_BYTES).read_to_end(&mut data)?;
            Ok(v1::InboxPiece { data: data.into() })
        });
        reading.await
    }

    /// `read` gets the files that the dispatch is on record as taking, and their digest.
    async fn with_inbox<T: Send + 'static>(
        self: &Arc<Self>,
        agent: PeerName,
        dispatch: Option<v1::Dispatch>,
        read: impl FnOnce(&LeftFiles, &str) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let dispatch = Dispatch::read(dispatch.as_ref()).ok_or_else(|| Status::invalid_argument("it names no run"))?;
        let finding = self.act(move |engine| {
            if !engine.is_running(&dispatch, Some(&agent)) {
                return Ok(None);
            }
            let provenance = engine.stored_run(&dispatch.run)?.detail.provenance;
            Ok(provenance.inbox().map(|(run, digest)| (run.clone(), digest.to_owned())))
        });
        let refusal = || Status::permission_denied("no such dispatch is running on this agent with files to take");
        let (id, digest) = finding.await?.ok_or_else(refusal)?;
        let run = self.read(move |ledger| ledger.run_without_result(&id)).await?.ok_or_else(refusal)?;
        let reading = self.blocking(move |coordinator| {
            let left = LeftFiles::of(run, &coordinator.home, coordinator.name.as_ref());
            read(&left, &digest).map_err(|cause| Status::failed_precondition(format!("{cause:#}")).into())
        });
        reading.await
    }
}
