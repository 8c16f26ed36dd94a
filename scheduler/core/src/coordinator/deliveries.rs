//! Storing the logs and files that agents send. Names, offsets and sizes are all untrusted.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use lantern_base::names::PeerName;
use lantern_base::{disk, durable};
use lantern_host::dispatch::Dispatch;
use lantern_host::log;
use lantern_host::run_folder::{OUTPUT_BYTES, OUTPUT_FILES, RunFolder, inside};
use lantern_proto::v1::Piece;
use tonic::Status;

use super::Coordinator;
use super::links::{Session, Usage};
use crate::chain::digests;

impl Coordinator {
    /// False if that dispatch is not running on this agent, in which case nothing is stored.
    pub(crate) async fn deliver(self: &Arc<Self>, agent: PeerName, piece: Piece) -> Result<bool, Status> {
        let session = self.links.session(&agent).ok_or_else(|| Status::unavailable("the agent is not attached"))?;
        let dispatch = Dispatch::read(piece.dispatch.as_ref())
            .ok_or_else(|| Status::invalid_argument("the piece names no run"))?;
        let asked = dispatch.clone();
        let is_file = !piece.name.is_empty();
        if !self.act(move |engine| Ok(engine.piece_arrived(&agent, &asked, is_file))).await? {
            return Ok(false);
        }
        self.blocking(move |coordinator| {
            let stored = store(&session, &dispatch, &coordinator.home, &piece);
            stored.map_err(|cause| {
                Status::failed_precondition(format!("the bench could not keep its files: {cause:#}")).into()
            })
        })
        .await?;
        Ok(true)
    }

    /// A dispatch that is handed back never started, and is sent again. Files kept for it would give an
    /// agent a fresh allowance each time.
    pub(super) async fn discard_handed_back(self: &Arc<Self>, agent: PeerName, dispatch: Dispatch) {
        let folder = RunFolder::of(&self.home, &dispatch);
        let asked = dispatch;
        if folder.exists() && self.act(move |engine| Ok(engine.is_running(&asked, Some(&agent)))).await.unwrap_or(false)
        {
            let _ = self.blocking(move |_| folder.discard()).await;
        }
    }
}

fn store(session: &Session, dispatch: &Dispatch, home: &Path, piece: &Piece) -> anyhow::Result<()> {
    let folder = RunFolder::of(home, dispatch);
    let is_log = piece.name.is_empty();
    let path = if is_log { folder.log() } else { folder.out().join(inside(&piece.name)?) };
    // Held throughout, so that two pieces at once cannot both fit under a limit.
    let mut delivered = session.delivered.lock();
    if let Some(overflow) = &piece.overflow {
        ensure!(overflow.data.len() <= log::LATEST_BYTES, "the end of the log is over its limit");
        let latest = log::Overflow { start: overflow.start, bytes: overflow.data.to_vec() };
        return latest.save(&folder.log()).context("cannot keep the end of the log");
    }
    let length = path.metadata().ok().map(|found| found.len());
    ensure!(piece.offset <= length.unwrap_or(0), "a piece starts beyond the end of its file");
    let end = piece.offset + piece.data.len() as u64;
    if is_log {
        ensure!(end <= log::LARGEST_BYTES, "the log is over its limit");
    } else {
        let counted = || {
            folder.files().map(|files| Usage { files: files.len(), bytes: files.iter().map(|(_, bytes)| bytes).sum() })
        };
        let mut usage = delivered.get(dispatch).copied().map_or_else(counted, Ok)?;
        usage.files += usize::from(length.is_none());
        usage.bytes += end.saturating_sub(length.unwrap_or(0));
        ensure!(
            usage.files <= OUTPUT_FILES && usage.bytes <= OUTPUT_BYTES,
            "they are over {OUTPUT_FILES} files or 1 GiB"
        );
        delivered.insert(dispatch.clone(), usage);
    }
    let write = || {
        ensure!(disk::has_room(home, piece.data.len() as u64), "the disk is full; free some space on the bench");
        durable::private_folder(durable::folder_of(&path))?;
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        file.write_all_at(&piece.data, piece.offset)?;
        if piece.last {
            if is_log {
                log::Overflow::discard(&path);
            }
            file.sync_all()?;
            durable::sync_folder(durable::folder_of(&path))?;
        }
        if piece.last && !is_log {
            digests::record(&folder, &inside(&piece.name)?)?;
        }
        Ok(())
    };
    // Half a file is of no use, and the ledger needs the room to record the failure. The start of a
    // log is of use, and its next piece counts on it.
    write()
        .inspect_err(|_| drop((!is_log).then(|| std::fs::remove_file(&path))))
        .with_context(|| format!("cannot write {}", path.display()))
}
