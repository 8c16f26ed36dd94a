//! Ending a connection's statements once their work has been told to stop.
//!
//! A progress handler is called only every so many steps, and one step can take a large part of a second. An interrupt
//! from another thread is seen at the next turn of any loop, and costs the statement nothing until then.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;
use lantern_base::stop::Stop;
use rusqlite::Connection;

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Its thread ends when it is dropped.
pub struct Interrupter {
    _alive: mpsc::SyncSender<()>,
}

impl Interrupter {
    pub fn start(connection: &Connection, stop: &Stop) -> anyhow::Result<Self> {
        let handle = connection.get_interrupt_handle();
        let stop = stop.clone();
        let (alive, dropped) = mpsc::sync_channel(0);
        let watch = move || {
            // Again and again, since SQLite forgets an interrupt that comes between two statements.
            while dropped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if stop.check().is_err() {
                    handle.interrupt();
                }
            }
        };
        std::thread::Builder::new().name("interrupter".into()).spawn(watch).context("cannot start a thread")?;
        Ok(Self { _alive: alive })
    }
}

#[cfg(test)]
mod tests {
    use lantern_base::stop::Stop;

    #[test]
    fn a_query_of_a_few_costly_steps_is_interrupted() {
        let stop = Stop::never();
        let database = crate::stores::open(&[], &stop).unwrap();
        stop.cancel("enough");
        let sizes = format!("{:?}", [30_000_000; 60]);
        let costly = "SELECT sum(length(randomblob(value))) FROM json_each(?1)";
        let error = database.query_row(costly, [sizes], |row| row.get::<_, i64>(0)).unwrap_err();
        assert_eq!(error.sqlite_error_code(), Some(rusqlite::ErrorCode::OperationInterrupted));
    }
}
