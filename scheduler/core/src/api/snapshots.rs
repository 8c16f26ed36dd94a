//! Taking, listing and exporting snapshots.

use std::io::{BufWriter, Write};

use lantern_base::names::Target;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_proto::v1::{self, Obstacle};
use tonic::Status;

use super::{Api, CHUNK_BYTES, Feed, Outlet, emit, parse};
use crate::bench::Unfetched;
use crate::coordinator::Purpose;
use crate::ledger::{KeptSnapshot, Ledger};

const BY_HAND_TIMEOUT: Span = Span::hours(12);
const SHORTEST_PREFIX: usize = 6;

/// Stops the work when the caller goes.
pub(super) struct StopOnDrop(pub Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.cancel("the operator gave up");
    }
}

impl Api {
    pub async fn take_snapshot(&self, store: &str) -> Result<Feed<v1::SnapshotProgress>, Status> {
        let store: Target = parse(store)?;
        self.reach(&store.agent).await?;
        Ok(self.feed(move |api, outlet| async move {
            let guard = StopOnDrop(Stop::after(BY_HAND_TIMEOUT));
            let stop = guard.0.clone();
            let progress = outlet.clone();
            let fetching = api.coordinator.blocking(move |coordinator| {
                let mut report = |done_bytes, total_bytes| {
                    drop(progress.try_send(Ok(v1::SnapshotProgress { done_bytes, total_bytes, snapshot: None })))
                };
                coordinator
                    .fetch(&store, Purpose::ByHand, &stop, &mut report)
                    .map(|fetched| KeptSnapshot { files: fetched.contents.files().unwrap_or_default(), ..fetched.kept })
                    .map_err(classify)
            });
            let kept = fetching.await?;
            emit(
                &outlet,
                v1::SnapshotProgress { done_bytes: kept.bytes, total_bytes: kept.bytes, snapshot: Some(view(kept)) },
            )
            .await
        }))
    }

    /// Those on this coordinator's disk, newest first.
    pub async fn snapshots(&self) -> Result<Vec<v1::Snapshot>, Status> {
        let vault = self.coordinator.vault.clone();
        let held = move |ledger: &mut Ledger| {
            Ok(ledger
                .snapshots()?
                .into_iter()
                .filter(|(_, kept)| vault.holds(&kept.digest))
                .map(|(_, kept)| view(kept))
                .collect())
        };
        self.coordinator.read(held).await
    }

    /// The newest that has this digest, or one that starts so.
    pub(super) async fn kept_snapshot(&self, digest: &str) -> Result<KeptSnapshot, Status> {
        let prefix = digest.trim().to_lowercase();
        if prefix.len() < SHORTEST_PREFIX {
            let why =
                format!("give at least {SHORTEST_PREFIX} characters of the digest; `lantern snapshots` lists them");
            return Err(Status::invalid_argument(why));
        }
        let all = self.coordinator.read(Ledger::snapshots).await?.into_iter().map(|(_, kept)| kept);
        let mut matching = all.filter(|kept| kept.digest.starts_with(&prefix));
        let Some(newest) = matching.next() else {
            let why = format!("no kept snapshot has the digest {digest:?}; `lantern snapshots` lists them");
            return Err(Status::not_found(why));
        };
        if matching.any(|other| other.digest != newest.digest) {
            return Err(Status::invalid_argument(format!("several digests start with {prefix}; give more of it")));
        }
        if !self.coordinator.vault.holds(&newest.digest) {
            let why = "that snapshot is not on this coordinator's disk; it stays on the one that took it";
            return Err(Status::failed_precondition(why));
        }
        Ok(newest)
    }

    pub async fn export(&self, digest: &str) -> Result<Feed<v1::Chunk>, Status> {
        let digest = self.kept_snapshot(digest).await?.digest;
        Ok(self.feed(move |api, outlet| async move {
            let exporting = api.coordinator.blocking(move |coordinator| {
                let mut chunks = BufWriter::with_capacity(CHUNK_BYTES, Chunks(outlet));
                coordinator.vault.get(&digest)?.export(&mut chunks)?;
                Ok(chunks.flush()?)
            });
            exporting.await
        }))
    }
}

pub(super) fn classify(error: anyhow::Error) -> anyhow::Error {
    match error.downcast::<Unfetched>() {
        Ok(Unfetched(outcome)) => match (lantern_base::outcome::state(&outcome), outcome.obstacle()) {
            (State::Lost | State::Waiting, Obstacle::None) => Status::unavailable(outcome.reason).into(),
            _ => Status::failed_precondition(outcome.reason).into(),
        },
        Err(error) => error,
    }
}

pub(super) fn view(kept: KeptSnapshot) -> v1::Snapshot {
    let KeptSnapshot {
        store,
        taken_at,
        digest,
        bytes,
        bytes_sent,
        run,
        pinned,
        lines,
        bad_lines,
        file_count,
        files,
        ..
    } = kept;
    let store = store.to_string();
    let taken_at = taken_at.to_string();
    let run = run.map(|run| run.to_string());
    v1::Snapshot { store, taken_at, digest, bytes, bytes_sent, run, pinned, lines, bad_lines, file_count, files }
}

struct Chunks(Outlet<v1::Chunk>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent = self.0.blocking_send(Ok(v1::Chunk { data: bytes.to_vec().into() }));
        sent.map(|()| bytes.len()).map_err(|_| std::io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
