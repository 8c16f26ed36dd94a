//! Telling those who wait for runs how they stand. A change wakes only its own run's watchers, and
//! brings the run with it, so a result costs no second trip to the ledger.

use std::collections::HashMap;
use std::sync::Arc;

use lantern_base::names::RunId;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::run::Run;

/// The latest state of each run of one watch. A slow reader misses only the states in between.
type Board = watch::Sender<Vec<Arc<Run>>>;

#[derive(Default)]
pub struct Watches(Mutex<HashMap<RunId, Vec<Board>>>);

pub struct Watch {
    board: watch::Receiver<Vec<Arc<Run>>>,
    told: Vec<Arc<Run>>,
}

impl Watches {
    /// Call it on the engine's thread, with the runs as they are there, so that no change falls in between.
    pub fn add(&self, runs: Vec<Arc<Run>>) -> Watch {
        let (board, reader) = watch::channel(runs.clone());
        let mut watched = self.0.lock();
        for run in runs.iter().filter(|run| !run.state.has_ended()) {
            let boards = watched.entry(run.id.clone()).or_default();
            boards.retain(|board| !board.is_closed());
            boards.push(board.clone());
        }
        Watch { board: reader, told: Vec::new() }
    }

    /// The run has been committed like this.
    pub fn tell(&self, run: &Arc<Run>) {
        let mut watched = self.0.lock();
        for board in watched.get(&run.id).into_iter().flatten() {
            board.send_modify(|runs| runs.iter_mut().filter(|old| old.id == run.id).for_each(|old| *old = run.clone()));
        }
        if run.state.has_ended() {
            watched.remove(&run.id);
        }
    }

    /// For when the engine has stopped, and the ledger may move on unseen.
    pub fn end_all(&self) {
        self.0.lock().clear();
    }
}

impl Watch {
    /// Every run at first, and then those that have changed. `None` once no more news can come.
    pub async fn news(&mut self) -> Option<Vec<Arc<Run>>> {
        if !self.told.is_empty() {
            self.board.changed().await.ok()?;
        }
        let latest = self.board.borrow_and_update().clone();
        let news = latest.iter().enumerate().filter(|(index, run)| self.told.get(*index) != Some(run));
        let news = news.map(|(_, run)| run.clone()).collect();
        self.told = latest;
        Some(news)
    }

    /// Whether `news` has given the end of every run.
    pub fn is_over(&self) -> bool {
        self.told.iter().all(|run| run.state.has_ended())
    }
}

#[cfg(test)]
mod tests {
    use lantern_base::state::State;

    use super::*;

    fn run(id: &str, state: State) -> Arc<Run> {
        let run =
            Run::new(id.parse().unwrap(), &"job".parse().unwrap(), jiff::Timestamp::UNIX_EPOCH, Default::default());
        Arc::new(Run { state, ..run })
    }

    #[tokio::test]
    async fn a_slow_watcher_hears_the_latest_of_its_own_runs_and_never_misses_an_end() {
        let watches = Watches::default();
        let mut watch = watches.add(vec![run("a", State::Waiting), run("b", State::Running)]);
        assert_eq!(watch.news().await.unwrap().len(), 2);
        [run("a", State::Running), run("other", State::Failed), run("a", State::Failed)]
            .iter()
            .for_each(|run| watches.tell(run));
        assert_eq!(watch.news().await.unwrap(), [run("a", State::Failed)]);
        assert!(!watch.is_over());
        watches.tell(&run("b", State::Succeeded));
        assert_eq!(watch.news().await.unwrap(), [run("b", State::Succeeded)]);
        assert!(watch.is_over() && watches.0.lock().is_empty());
    }

    #[tokio::test]
    async fn a_watcher_is_let_go_when_the_engine_stops() {
        let watches = Watches::default();
        let mut watch = watches.add(vec![run("a", State::Running)]);
        watch.news().await.unwrap();
        watches.end_all();
        assert!(watch.news().await.is_none() && !watch.is_over());
    }
}
