//! Which jobs need a look now, and which at a later time, so that a commit costs nothing for the rest.

use std::collections::BTreeSet;

use jiff::Timestamp;
use lantern_base::names::JobName;

#[derive(Default)]
pub struct Agenda {
    /// The jobs to look at before the next commit.
    touched: BTreeSet<JobName>,
    wakes: BTreeSet<(Timestamp, JobName)>,
}

impl Agenda {
    pub fn touch(&mut self, name: &JobName) {
        self.touched.insert(name.clone());
    }

    pub fn untouch(&mut self, name: &JobName) {
        self.touched.remove(name);
    }

    pub fn touch_those_due(&mut self, now: Timestamp) {
        while self.next_wake().is_some_and(|at| at <= now) {
            self.touched.extend(self.wakes.pop_first().map(|(_, name)| name));
        }
    }

    pub fn next_touched(&mut self) -> Option<JobName> {
        self.touched.pop_first()
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        self.wakes.first().map(|(at, _)| *at)
    }

    pub fn move_wake(&mut self, name: &JobName, from: Option<Timestamp>, to: Option<Timestamp>) {
        if let Some(from) = from {
            self.wakes.remove(&(from, name.clone()));
        }
        if let Some(to) = to {
            self.wakes.insert((to, name.clone()));
        }
    }
}
