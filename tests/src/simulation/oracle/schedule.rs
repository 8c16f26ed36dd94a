//! Which definitions and pauses are in force, going by the files and orders alone.

use crate::simulation::history::Commit;
use crate::simulation::job_file::{File, Host, JobFile, Trigger};
use crate::simulation::operator::Order;

pub const MOST_JOBS: usize = 3;

#[derive(Clone)]
pub struct Schedule<'h> {
    agents: usize,
    pub jobs: [Option<&'h JobFile>; MOST_JOBS],
    /// Due times before this are paused.
    pub paused_until_ms: [i64; MOST_JOBS],
}

impl<'h> Schedule<'h> {
    pub fn new(agents: usize) -> Self {
        Self { agents, jobs: [None; MOST_JOBS], paused_until_ms: [i64::MIN; MOST_JOBS] }
    }

    pub fn after(&self, commit: &'h Commit) -> Self {
        let mut next = self.clone();
        if let Some(files) = &commit.loaded {
            for (index, file) in files.iter().enumerate() {
                let refused = |job: &JobFile| match job.trigger {
                    Trigger::At(at_ms) => at_ms <= commit.wall_ms && self.trigger(index) != Some(&job.trigger),
                    Trigger::After { leader, .. } => files[leader] == File::Missing,
                    _ => false,
                };
                match file {
                    File::Missing => next.jobs[index] = None,
                    File::Good(job) if !refused(job) => next.jobs[index] = Some(job),
                    // The last good definition stays.
                    File::Good(_) | File::Broken => {}
                }
            }
        }
        for order in &commit.orders {
            match *order {
                Order::Pause { job, lasting_ms } => {
                    next.paused_until_ms[job] = lasting_ms.map_or(i64::MAX, |ms| commit.wall_ms + ms)
                }
                Order::Resume { job } => next.paused_until_ms[job] = i64::MIN,
                _ => {}
            }
        }
        next
    }

    pub fn trigger(&self, job: usize) -> Option<&'h Trigger> {
        self.jobs[job].map(|job| &job.trigger)
    }

    /// Who gets a run for each due time: each agent of a group, or else nobody in particular.
    pub fn members(&self, job: usize) -> Option<Vec<Option<usize>>> {
        self.jobs[job]
            .map(|job| if job.host == Host::Group { (0..self.agents).map(Some).collect() } else { vec![None] })
    }
}
