//! All that an operator can do, for the gRPC service and the dashboard alike.

mod agents;
mod changes;
mod channels;
mod inspect;
mod jobs;
mod logs;
mod peers;
mod runs;
mod snapshots;
mod status;

use std::str::FromStr;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Coordinator;
pub use peers::token;

/// Items, and then perhaps an error.
pub type Feed<T> = ReceiverStream<Result<T, Status>>;
type Outlet<T> = mpsc::Sender<Result<T, Status>>;

const CHUNK_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Api {
    pub coordinator: Arc<Coordinator>,
    /// The operator, as the record names them.
    pub by: String,
    /// Their certificate's key, whose revocation ends their streams.
    pub key: Option<String>,
}

impl Api {
    /// Runs `fill` until it ends, the reader goes, or the operator is revoked.
    fn feed<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
        &self,
        fill: impl FnOnce(Self, Outlet<T>) -> F,
    ) -> Feed<T> {
        let (outlet, items) = mpsc::channel(2);
        let api = self.clone();
        let filling = fill(self.clone(), outlet.clone());
        tokio::spawn(async move {
            let withdrawn = async {
                match &api.key {
                    Some(key) => api.coordinator.until_withdrawn(key).await,
                    None => std::future::pending().await,
                }
            };
            let ended = tokio::select! {
                ended = filling => ended,
                status = withdrawn => Err(status),
                () = outlet.closed() => Ok(()),
            };
            if let Err(status) = ended {
                let _ = outlet.send(Err(status)).await;
            }
        });
        ReceiverStream::new(items)
    }

    /// So that a job file saved a moment ago counts.
    async fn notice_edits(&self) -> Result<(), Status> {
        if self.coordinator.catalog_is_fresh() {
            return Ok(());
        }
        self.coordinator.blocking(|coordinator| Ok(coordinator.refresh_catalog())).await.map(drop)
    }
}

async fn emit<T>(outlet: &Outlet<T>, item: T) -> Result<(), Status> {
    outlet.send(Ok(item)).await.map_err(|_| Status::cancelled("the caller has gone"))
}

fn parse<T: FromStr<Err = anyhow::Error>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(|cause| Status::invalid_argument(format!("{cause:#}")))
}
