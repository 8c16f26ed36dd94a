//! Streaming a run's log and files.

use std::path::Path;
use std::time::Duration;

use lantern_agent::lifecycle::Turn;
use lantern_agent::work::place::Place;
use lantern_proto::v1;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tonic::Status;

use super::{Api, CHUNK_BYTES, Feed, Outlet, emit};

const FOLLOW_POLL: Duration = Duration::from_millis(50);

impl Api {
    /// The logs of all its attempts, in order, with a line between them.
    pub async fn read_log(&self, request: v1::LogRequest) -> Result<Feed<v1::Chunk>, Status> {
        let mut run = self.stored_run(&request.run).await?;
        Ok(self.feed(move |api, outlet| async move {
            let (mut turn, mut offset, mut any_earlier) = (Turn { run: run.id.clone(), number: 1 }, 0, false);
            loop {
                // The run was read first, so a log that belongs to an ended turn is whole by now.
                let log = Place::of(&api.coordinator.home, &turn).log();
                if log.exists() {
                    if std::mem::take(&mut any_earlier) {
                        emit(&outlet, v1::Chunk { data: "\n[lantern: the next attempt]\n".into() }).await?;
                    }
                    offset = send(&log, offset, &outlet).await?;
                }
                if turn.number < run.detail.turn {
                    (turn.number, any_earlier, offset) = (turn.number + 1, any_earlier || offset > 0, 0);
                } else if request.follow && !run.state.has_ended() {
                    tokio::time::sleep(FOLLOW_POLL).await;
                    run = api.stored_run(&request.run).await?;
                } else {
                    return Ok(());
                }
            }
        }))
    }

    /// Only a name from the run's own listing is opened, so no path leads anywhere else.
    pub async fn read_file(&self, request: v1::FileRequest) -> Result<Feed<v1::Chunk>, Status> {
        let run = self.stored_run(&request.run).await?;
        let found = self.coordinator.blocking(move |coordinator| {
            let place = run.turns().rev().map(|turn| Place::of(&coordinator.home, &turn)).find(Place::exists);
            let listed = |place: &Place| {
                place.files().ok()?.into_iter().find(|(name, _)| name.to_string_lossy() == request.name)
            };
            if let Some(path) = place.and_then(|place| Some(place.out().join(listed(&place)?.0))) {
                return Ok(path);
            }
            let why = coordinator.read_blocking(|ledger| super::runs::absence(coordinator, ledger, &run))?;
            let why = why.unwrap_or_else(|| "`lantern show` lists its files".into());
            Err(Status::not_found(format!("the run {} has no file {:?}; {why}", run.id, request.name)).into())
        });
        let path = found.await?;
        Ok(self.feed(move |_, outlet| async move { send(&path, 0, &outlet).await.map(drop) }))
    }
}

/// Sends the file from `offset` to its present end, which it gives.
async fn send(path: &Path, mut offset: u64, outlet: &Outlet<v1::Chunk>) -> Result<u64, Status> {
    let unreadable = |cause: std::io::Error| Status::internal(format!("cannot read {}: {cause}", path.display()));
    let mut file = tokio::fs::File::open(path).await.map_err(unreadable)?;
    file.seek(std::io::SeekFrom::Start(offset)).await.map_err(unreadable)?;
    loop {
        let mut data = Vec::new();
        match (&mut file).take(CHUNK_BYTES as u64).read_to_end(&mut data).await.map_err(unreadable)? {
            0 => return Ok(offset),
            length => offset += length as u64,
        }
        emit(outlet, v1::Chunk { data: data.into() }).await?;
    }
}
