//! A blocking connection on which every wait has a limit, and writes travel with the next question.

use std::collections::HashMap;
use std::error::Error as _;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::anyhow;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, NoTls, Statement};

use super::target::{PATIENCE, Target};
use crate::ledger::Unreachable;
use crate::ledger::database::Cell;

const QUEUED_WRITES: usize = 256;
const QUEUED_BYTES: usize = 1 << 20;

pub struct Session {
    /// `None` once a wait has run out, which closes the socket and so frees the server's locks.
    open: Option<(Runtime, Client)>,
    statements: HashMap<String, Statement>,
    queue: Vec<(Statement, Vec<Cell>)>,
    queued_bytes: usize,
    pub patience: Duration,
}

impl Session {
    pub fn connect(target: &Target) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connecting = async {
            match (dial(target, target.mode).await, target.fallback) {
                (Err(first), Some(mode)) if is_about_tls(&first) => {
                    dial(target, mode).await.map_err(|second| if is_about_tls(&second) { first } else { second })
                }
                (dialled, _) => dialled,
            }
        };
        match within(&runtime, target.patience(), connecting).unwrap_or_else(Err) {
            Ok(client) => Ok(Self {
                open: Some((runtime, client)),
                statements: HashMap::new(),
                queue: Vec::new(),
                queued_bytes: 0,
                patience: PATIENCE,
            }),
            Err(error) => {
                // A look-up of the host's name may still be hanging.
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    pub fn prepared(&mut self, sql: &str) -> anyhow::Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.ask(async |client| client.prepare(&sql.replace('?', "$")).await)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Its failure shows at the next `ask`.
    pub fn queue(&mut self, sql: &str, params: &[Cell]) -> anyhow::Result<()> {
        let statement = self.prepared(sql)?;
        self.queue.push((statement, params.to_vec()));
        self.queued_bytes +=
            params.iter().map(|cell| if let Cell::Text(text) = cell { text.len() } else { 8 }).sum::<usize>();
        if self.queue.len() >= QUEUED_WRITES || self.queued_bytes >= QUEUED_BYTES {
            self.ask(async |_| Ok(()))?;
        }
        Ok(())
    }

    pub fn take_queue(&mut self) -> Vec<(Statement, Vec<Cell>)> {
        self.queued_bytes = 0;
        std::mem::take(&mut self.queue)
    }

    /// Sends the queue and then the call, in one round trip, and fails with the first of them that does.
    pub fn ask<T>(&mut self, call: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> anyhow::Result<T> {
        let queue = self.take_queue();
        let (runtime, client) =
            self.open.as_ref().ok_or_else(|| Unreachable("the database stopped answering".into()))?;
        let asking = async {
            let mut sent = Vec::with_capacity(queue.len());
            for (statement, params) in &queue {
                // A request joins the connection's line when it is first polled.
                let mut write = Box::pin(client.execute_raw(statement, params));
                match write.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(done) => _ = done?,
                    Poll::Pending => sent.push(write),
                }
            }
            let writes = async {
                for write in sent {
                    write.await?;
                }
                Ok(())
            };
            let (written, answer) = tokio::join!(writes, call(client));
            written.and(answer)
        };
        within(runtime, self.patience, asking).inspect_err(|_| self.close())?
    }

    fn close(&mut self) {
        if let Some((runtime, _)) = self.open.take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

/// The outer error is for a wait that ran out.
fn within<T>(
    runtime: &Runtime,
    patience: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> anyhow::Result<anyhow::Result<T>> {
    let done = runtime.block_on(async { tokio::time::timeout(patience, work).await });
    let done = done.map_err(|_| Unreachable(format!("the database did not answer within {} s", patience.as_secs())))?;
    Ok(done.map_err(explain))
}

async fn dial(target: &Target, mode: SslMode) -> Result<Client, Error> {
    let mut config = target.config.clone();
    config.ssl_mode(mode);
    if mode == SslMode::Disable {
        let (client, connection) = config.connect(NoTls).await?;
        tokio::spawn(connection);
        return Ok(client);
    }
    let (client, connection) = config.connect(target.tls.clone()).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// The handshake failed, or the server's rules want the other kind of connection.
fn is_about_tls(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) || error.to_string().contains("TLS")
}

/// The server's own words, where it spoke, marked if the trouble may pass by itself.
fn explain(error: Error) -> anyhow::Error {
    let (passing, words) = match error.as_db_error() {
        // A broken connection, a shutdown or start, too many clients, or an idle transaction that was ended.
        Some(said) => {
            let code = said.code().code();
            (["08", "57P", "53300", "25P03"].iter().any(|class| code.starts_with(class)), said.message().to_owned())
        }
        None => {
            use std::io::ErrorKind::{InvalidData, InvalidInput};
            let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
            let passing = error.is_closed() || io.is_some_and(|io| !matches!(io.kind(), InvalidData | InvalidInput));
            (passing, format!("{:#}", anyhow::Error::from(error)))
        }
    };
    if passing { Unreachable(words).into() } else { anyhow!(words) }
}
