//! The operator, who gives orders, edits job files and turns switches.

use super::job_file::{File, Files, Host, JobFile, Trigger};
use super::switches::Switch;
use super::world::{Event, STORM_MS, World};
use super::{agent, coordinator};

pub enum Act {
    Order,
    Edit,
    /// Takes the repeating schedules out, so that the history can end.
    Retire,
}

#[derive(Debug, Clone)]
pub enum Order {
    Run {
        job: usize,
        attended: bool,
        dry_run: bool,
    },
    /// Of the runs that are waiting or running then, the one at this index, counting round.
    Cancel(usize),
    Pause {
        job: usize,
        lasting_ms: Option<i64>,
    },
    Resume {
        job: usize,
    },
    Backfill {
        job: usize,
        from_ms: i64,
        to_ms: i64,
    },
}

pub struct Operator {
    jobs: Vec<Draft>,
}

struct Draft {
    file: File,
    last_good: JobFile,
    has_repeated: bool,
}

impl Operator {
    pub fn new(world: &mut World) -> Self {
        let draft = |index| {
            let leader = (index > 0 && world.one_in(3)).then(|| world.rng.usize(..index));
            let trigger =
                if let Some(leader) = leader { Trigger::draw_after(world, leader) } else { Trigger::draw(world) };
            let host = Host::draw(world);
            let job = JobFile::draw(world, trigger, host);
            Draft {
                file: File::Good(job.clone()),
                has_repeated: matches!(job.trigger, Trigger::Repeating { .. }),
                last_good: job,
            }
        };
        let jobs = (0..3).map(draft).collect::<Vec<_>>();
        let mut operator = Self { jobs };
        operator.jobs.truncate(world.pick(&[1, 2, 2, 3]));
        for _ in 0..2 {
            world.now_and_then(|_| Event::Operator(Act::Order));
            world.now_and_then(|world| {
                Event::Agent(world.any_agent(), agent::Event::Dispatch(world.pick(&Switch::ALL)))
            });
        }
        world.now_and_then(|_| Event::Operator(Act::Edit));
        world.at(STORM_MS, Event::Operator(Act::Retire));
        operator
    }

    pub fn files(&self) -> Files {
        self.jobs.iter().map(|draft| draft.file.clone()).collect()
    }

    pub fn act(&mut self, world: &mut World, act: Act) {
        let job = world.rng.usize(..self.jobs.len());
        match act {
            Act::Order => {
                // Several at once share a commit.
                for _ in 0..world.pick(&[1, 1, 1, 3]) {
                    let order = draw_order(world, job);
                    world.now(Event::Coordinator(coordinator::Event::Input(coordinator::Input::Order(order))));
                }
                return;
            }
            Act::Edit => self.jobs[job].edit(world),
            Act::Retire => {
                for draft in self.jobs.iter_mut().filter(|draft| draft.has_repeated) {
                    draft.file = File::Good(JobFile { trigger: Trigger::ByHand, ..draft.last_good.clone() });
                }
            }
        }
        world.now(Event::Coordinator(coordinator::Event::Edited(self.files())));
    }
}

fn draw_order(world: &mut World, job: usize) -> Order {
    match world.rng.u32(..10) {
        0..3 => Order::Run { job, attended: world.rng.bool(), dry_run: world.one_in(5) },
        3..6 => Order::Cancel(world.rng.usize(..100)),
        6 => Order::Pause { job, lasting_ms: world.pick(&[None, Some(5000), Some(20_000)]) },
        7 => Order::Resume { job },
        _ => {
            let from_ms = world.wall_ms() - world.rng.i64(0..50_000);
            Order::Backfill { job, from_ms, to_ms: from_ms + world.rng.i64(1..40_000) }
        }
    }
}

impl Draft {
    fn edit(&mut self, world: &mut World) {
        let JobFile { mut trigger, mut host, .. } = self.last_good.clone();
        match world.rng.u32(..8) {
            0 => return self.file = File::Broken,
            1 if !matches!(trigger, Trigger::After { at_ms: Some(_), .. }) => return self.file = File::Missing,
            2 | 3 => host = Host::draw(world),
            _ => {}
        }
        let comes_back = !matches!(self.file, File::Good(_));
        if !matches!(trigger, Trigger::After { .. }) && (comes_back || world.rng.bool()) {
            trigger = Trigger::draw(world);
        }
        self.has_repeated |= matches!(trigger, Trigger::Repeating { .. });
        self.last_good = JobFile::draw(world, trigger, host);
        self.file = File::Good(self.last_good.clone());
    }
}
