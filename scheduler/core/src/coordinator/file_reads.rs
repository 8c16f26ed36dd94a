//! Reading the files that the engine asks about, on other threads, so that a slow one holds up only its own run.
//! An answer that the engine cannot take is dropped, since an engine that is opened afresh asks again.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use lantern_base::config;
use lantern_base::names::RunId;
use lantern_base::span::Span;
use lantern_host::dispatch::Dispatch;
use lantern_host::run_folder::RunFolder;
use tokio::sync::Semaphore;

use super::Coordinator;
use crate::input;

/// An input is held whole in memory, and a group of agents asks for many at once.
const INPUTS_AT_ONCE: usize = 4;

pub struct FileReads {
    coordinator: Arc<Coordinator>,
    room_for_inputs: Arc<Semaphore>,
}

impl FileReads {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, room_for_inputs: Arc::new(Semaphore::new(INPUTS_AT_ONCE)) }
    }

    pub fn read_input(&self, dispatch: Dispatch, declared: PathBuf, timeout: Span) {
        let coordinator = self.coordinator.clone();
        let room = self.room_for_inputs.clone();
        self.coordinator.runtime.spawn(async move {
            let too_slow = anyhow!("{} could not be read within the job's timeout of {timeout}", declared.display());
            let waiting = dispatch.clone();
            let read = async {
                let _permit = room.acquire().await;
                coordinator.blocking(move |coordinator| pass_on_input(coordinator, dispatch, declared)).await
            };
            // A read that hangs cannot be ended, but it gives up its room.
            if tokio::time::timeout(timeout.duration(), read).await.is_err() {
                let _ = coordinator.act(move |engine| engine.input_read(&waiting, Err(too_slow))).await;
            }
        });
    }

    pub fn check_sealed_files(&self, run: RunId, files: Vec<String>) {
        let coordinator = self.coordinator.clone();
        self.coordinator.runtime.spawn_blocking(move || {
            let is_absent = |file: &String| config::resolve(&coordinator.home, file).symlink_metadata().is_err();
            let first_absent = files.into_iter().find(is_absent);
            let _ = coordinator.act_blocking(move |engine| {
                engine.sealed_files_checked(&run, first_absent);
                Ok(())
            });
        });
    }
}

fn pass_on_input(coordinator: &Coordinator, dispatch: Dispatch, declared: PathBuf) -> anyhow::Result<()> {
    let folder = RunFolder::of(&coordinator.home, &dispatch);
    let read = AssertUnwindSafe(|| input::encode_and_keep(&coordinator.home, &declared, &folder));
    let input_json = std::panic::catch_unwind(read)
        .unwrap_or_else(|_| Err(anyhow!("the coordinator hit a bug; its log has the details")));
    let was_awaited = coordinator.act_blocking(move |engine| engine.input_read(&dispatch, input_json))?;
    if !was_awaited {
        // Nothing was sent, and the run may have been purged before the copy was made.
        folder.erase().inspect_err(|cause| tracing::warn!("{cause:#}"))?;
    }
    Ok(())
}
