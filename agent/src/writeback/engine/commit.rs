//! Getting a transaction committed, with the journal told first, however long readers hold it up.

use std::time::Duration;

use anyhow::Context;
use lantern_jobs::sql;
use serde::{Deserialize, Serialize};

use super::locks;
use super::record::Changes;
use super::session::{Access, Session};
use super::target::Target;
use super::watch::Watch;

/// What the journal must know of a transaction before it goes on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Step {
    /// The undo record is on disk, and the commit comes next.
    Committing(Changes),
    /// That commit was held up by a reader, and has been given up. The work will be done again.
    RolledBack,
}

/// An error from it rolls everything back.
pub type Journal<'a> = &'a mut dyn FnMut(Step) -> anyhow::Result<()>;

/// The undo record must be on disk by now.
pub fn commit(session: &Session, watch: &Watch, changes: &Changes, journal: Journal<'_>) -> anyhow::Result<()> {
    session.sync_folder().context("cannot sync the store's folder")?;
    journal(Step::Committing(changes.clone()))?;
    watch.check()?;
    session.execute("COMMIT").context("cannot commit")
}

/// Gives `work` a connection, and a new one each time that it had to give way to a reader. See [`locks`].
pub fn repeat_if_blocked<T>(
    target: &Target,
    watch: &Watch,
    journal: Journal<'_>,
    mut work: impl FnMut(&Session, Journal<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    loop {
        let session = Session::open(target, watch)?;
        let done = work(&session, journal);
        if done.is_ok() || !session.patience.has_run_out() {
            return done;
        }
        drop(session);
        journal(Step::RolledBack)?;
        wait_for_readers(target, watch)?;
    }
}

fn wait_for_readers(target: &Target, watch: &Watch) -> anyhow::Result<()> {
    let busy = || format!("the store {} stayed busy, so nothing was written", target.store.name);
    for probe_ms in locks::PROBES_MS.into_iter().cycle() {
        watch.sleep(locks::BETWEEN_PROBES).with_context(busy)?;
        let patience = locks::Patience::default();
        let connection = target.store.connect(Access::Write, watch, &patience)?;
        patience.limit(Some(Duration::from_millis(probe_ms)));
        match connection.execute_batch("BEGIN EXCLUSIVE; ROLLBACK") {
            Ok(()) => break,
            Err(_) if patience.has_run_out() => {}
            Err(error) => return Err(sql::explain(error)),
        }
    }
    Ok(())
}
