//! Asking the engine for something from another thread, through a queue that is bounded in bytes.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::Status;

use super::{Coordinator, NotServing};
use crate::engine::{Engine, Refusal};
use crate::ledger::{LEASE, Unreachable};

/// The mailbox holds this much, and each request counts for at least `REQUEST_KIB`.
const MAILBOX_KIB: usize = 32 << 10;
const REQUEST_KIB: usize = 16;

/// Sends the answer. Dropped instead if the commit fails.
pub(super) type Reply = Box<dyn FnOnce() + Send>;
type Request = Box<dyn FnOnce(&mut Engine) -> (anyhow::Result<()>, Reply) + Send>;

pub enum Letter {
    Request(Request, #[expect(dead_code, reason = "held until the letter has been dealt with")] OwnedSemaphorePermit),
    Resign(SyncSender<()>),
}

pub struct Mailbox {
    letters: SyncSender<Letter>,
    room: Arc<Semaphore>,
}

pub fn mailbox() -> (Mailbox, Receiver<Letter>) {
    let (letters, inbox) = mpsc::sync_channel(MAILBOX_KIB / REQUEST_KIB + 1);
    (Mailbox { letters, room: Arc::new(Semaphore::new(MAILBOX_KIB)) }, inbox)
}

pub fn status_of(error: anyhow::Error) -> Status {
    match error.downcast::<Refusal>() {
        Ok(Refusal::Invalid(cause)) => Status::invalid_argument(cause),
        Ok(Refusal::NotFound(cause)) => Status::not_found(cause),
        Ok(Refusal::NotNow(cause)) => Status::failed_precondition(cause),
        Err(error) if error.is::<Unreachable>() => Status::unavailable(format!("{error:#}")),
        Err(error) => error.downcast().unwrap_or_else(|error| Status::internal(format!("{error:#}"))),
    }
}

impl Coordinator {
    /// Has the engine do something, and answers once that is committed.
    pub async fn act<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let answer = self.post(0, work).await.await;
        answer.unwrap_or_else(|_| Err(self.unavailable()))
    }

    pub fn act_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        self.runtime.block_on(self.act(work))
    }

    /// Shows in `status` for a day, in place of any earlier warning of this kind.
    pub(crate) async fn warn(&self, kind: impl Into<String>, warning: String) -> Result<(), Status> {
        let kind = kind.into();
        let warned = self.act(move |engine| {
            engine.warn(&kind, warning);
            Ok(())
        });
        warned.await
    }

    /// Waits only for room in the mailbox. `bytes` is how much the request holds.
    pub(super) async fn post<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&mut Engine) -> anyhow::Result<T> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, Status>> {
        let (reply, answer) = oneshot::channel();
        let request: Request = Box::new(move |engine| match work(engine) {
            Err(error) if !error.is::<Refusal>() => (Err(error), Box::new(move || drop(reply))),
            done => (Ok(()), Box::new(move || drop(reply.send(done.map_err(status_of))))),
        });
        let kib = (bytes / 1024).clamp(REQUEST_KIB, MAILBOX_KIB) as u32;
        if let Ok(permit) = self.mailbox.room.clone().acquire_many_owned(kib).await {
            // The permits keep the channel from filling.
            let _ = self.mailbox.letters.try_send(Letter::Request(request, permit));
        }
        answer
    }

    pub(crate) fn unavailable(&self) -> Status {
        match &*self.callers.borrow() {
            Err(cause) => cause.status(),
            Ok(_) => NotServing::Fault("its ledger was briefly out of reach; try again".into()).status(),
        }
    }

    /// Ends the engine between two commits, and hands the lead on.
    pub(crate) fn resign(&self) {
        let (done, resigned) = mpsc::sync_channel(1);
        if self.mailbox.letters.try_send(Letter::Resign(done)).is_ok() {
            let _ = resigned.recv_timeout(LEASE);
        }
    }
}
