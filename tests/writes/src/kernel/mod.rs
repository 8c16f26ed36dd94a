//! The part of the operating system that a seed decides: which thread runs, what time it is, and what a disk keeps.
//!
//! The product is not told. [`calls`] replaces the C library's functions in this program, so its own threads, sleeps,
//! locks and syncs, and SQLite's, all arrive here. One thread runs at a time, and time passes only when all wait.

mod calls;
mod disk;
mod faults;
mod threads;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;

use disk::Disk;
pub use faults::{Crash, Faults};
pub use threads::Role;
use threads::Threads;

/// What the thread that waits for a crash waits on. No futex has this address.
const CRASH: usize = 1;

struct Kernel {
    rng: Rng,
    threads: Threads,
    disk: Disk,
    faults: Faults,
    /// The wall clock when no time had passed.
    wall_ns: i64,
    /// Each sync that worked, with the task that made it and when.
    syncs: Vec<Synced>,
}

pub struct Synced {
    pub at_ns: i64,
    pub task: usize,
    pub path: PathBuf,
}

static KERNEL: Mutex<Option<Kernel>> = Mutex::new(None);

thread_local! {
    /// This thread's number, while its calls are simulated. The kernel's own calls are real.
    static THREAD: Cell<Option<usize>> = const { Cell::new(None) };
    /// Above zero, no other thread comes between this one's calls, and no fault strikes them.
    static UNDISTURBED: Cell<u32> = const { Cell::new(0) };
}

/// `None` on a thread that is not simulated.
fn enter<T>(work: impl FnOnce(&mut Kernel, usize) -> T) -> Option<T> {
    let me = THREAD.take()?;
    let done = KERNEL.lock().ok()?.as_mut().map(|kernel| work(kernel, me));
    THREAD.set(Some(me));
    done
}

fn with<T>(work: impl FnOnce(&mut Kernel, usize) -> T) -> T {
    enter(work).expect("a simulated thread")
}

/// Simulates this thread from now on, with all that it starts. `root` holds the files that a crash affects.
pub fn boot(seed: u64, root: &Path) {
    let kernel = Kernel {
        rng: Rng::with_seed(seed),
        threads: Threads::of_the_first(),
        disk: Disk::new(root),
        faults: Faults::default(),
        // Near the true time, since files get their times from that.
        wall_ns: jiff::Timestamp::now().as_second() * 1_000_000_000,
        syncs: Vec::new(),
    };
    *KERNEL.lock().expect("no thread has panicked") = Some(kernel);
    THREAD.set(Some(threads::FIRST));
}

/// Makes this thread's calls real again. No other thread runs after that.
pub fn halt() -> Vec<Synced> {
    let syncs = with(|kernel, _| std::mem::take(&mut kernel.syncs));
    THREAD.set(None);
    syncs
}

/// The true time since the start.
pub fn now_ms() -> i64 {
    with(|kernel, _| kernel.threads.now_ns / 1_000_000)
}

/// The same, and never twice the same.
pub fn stamp_ns() -> i64 {
    with(|kernel, _| kernel.threads.stamp_ns())
}

pub fn sleep_ms(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

pub fn step_clock(ms: i64) {
    with(|kernel, _| kernel.wall_ns += ms * 1_000_000);
}

pub fn role() -> Role {
    with(|kernel, me| kernel.threads.role(me))
}

/// Gives the one before.
pub fn set_role(role: Role) -> Role {
    with(|kernel, me| kernel.threads.set_role(me, role))
}

/// Starts a thread in this role. The threads that it starts have the role too.
pub fn spawn(role: Role, work: impl FnOnce() + Send + 'static) {
    let own = set_role(role);
    std::thread::spawn(work);
    set_role(own);
}

/// Whether every task of this number or higher has ended.
pub fn is_idle_from(task: usize) -> bool {
    with(|kernel, _| kernel.threads.living().all(|(_, thread)| thread.role.task < task))
}

/// As one step, which must not wait for anything.
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    UNDISTURBED.set(UNDISTURBED.get() + 1);
    let done = work();
    UNDISTURBED.set(UNDISTURBED.get() - 1);
    done
}

pub fn faults<T>(change: impl FnOnce(&mut Faults) -> T) -> T {
    with(|kernel, _| change(&mut kernel.faults))
}

/// As `sync` does.
pub fn sync_all() -> std::io::Result<()> {
    with(|kernel, _| kernel.disk.sync_all())
}

/// Waits for the next crash. No thread of that life runs again, and the files are as the crash leaves them.
pub fn await_crash() -> std::io::Result<Crash> {
    loop {
        let crashed = with(|kernel, _| {
            let crash = kernel.faults.struck.take()?;
            calls::end_leases();
            let rng = (crash == Crash::PowerCut).then_some(&mut kernel.rng);
            Some(kernel.disk.remake(rng).map(|()| crash))
        });
        if let Some(crashed) = crashed {
            return crashed;
        }
        threads::wait(Some(CRASH), None);
    }
}

/// Ends this life and all before it.
pub fn crash(life: u32, how: Crash) {
    let next = with(|kernel, me| {
        kernel.faults.struck = Some(how);
        kernel.threads.end_lives_through(life);
        kernel.threads.hand_to_waiter(me, CRASH)
    });
    threads::switch(next);
}
