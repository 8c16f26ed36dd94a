//! The memory and the temporary files that one job's SQL may take.
//!
//! SQLite's own heap limit is for the whole process, so one greedy job would fail the others and the ledger. A job's
//! connection stays on one thread, and so both are counted by thread here. A thread without a [`Budget`] has no limit.

use std::cell::Cell;
use std::marker::PhantomData;

use rusqlite::ErrorCode;

/// Each value has a limit, but a view could hold thousands at once.
const MEMORY_BYTES: i64 = 512 << 20;
/// For temporary files, with a multiple of the size of the job's stores on top.
const BASE_SPILL_BYTES: u64 = 512 << 20;
const TIMES_THE_STORES: u64 = 4;

thread_local! {
    /// How many budgets are alive. They are one job's, so they share its memory.
    static BUDGETS: Cell<usize> = const { Cell::new(0) };
    /// Taken less freed, since the first budget began.
    static MEMORY_USED: Cell<i64> = const { Cell::new(0) };
    static SPILL_USED: Cell<u64> = const { Cell::new(0) };
    static SPILL_LIMIT: Cell<u64> = const { Cell::new(0) };
    /// Which limit was met. SQLite itself says only that memory or the disk has run out.
    static OVERRUN: Cell<Option<String>> = const { Cell::new(None) };
}

/// Holds the thread that made it to the limits, until it is dropped.
pub struct Budget {
    spill_bytes: u64,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Budget {
    pub fn for_stores_of(store_bytes: u64) -> Self {
        if BUDGETS.get() == 0 {
            MEMORY_USED.set(0);
        }
        BUDGETS.set(BUDGETS.get() + 1);
        let spill_bytes = BASE_SPILL_BYTES + TIMES_THE_STORES * store_bytes;
        SPILL_LIMIT.set(SPILL_LIMIT.get() + spill_bytes);
        Self { spill_bytes, stays_on_its_thread: PhantomData }
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        BUDGETS.set(BUDGETS.get() - 1);
        SPILL_LIMIT.set(SPILL_LIMIT.get() - self.spill_bytes);
        OVERRUN.set(None);
    }
}

/// Whether this thread runs SQL on the bench, since no other has a budget.
pub fn applies() -> bool {
    BUDGETS.get() > 0
}

/// Whether this thread may take so much more memory.
pub fn allows_memory(bytes: i64) -> bool {
    if BUDGETS.get() == 0 || bytes <= 0 || MEMORY_USED.get() + bytes <= MEMORY_BYTES {
        return true;
    }
    blame(format!("it needs over {} MiB of memory; select less, and check the store's views", MEMORY_BYTES >> 20));
    false
}

/// Memory that is freed counts as less than nothing.
pub fn count_memory(bytes: i64) {
    MEMORY_USED.set(MEMORY_USED.get().wrapping_add(bytes));
}

/// Counts the growth of a temporary file, unless it is too much.
pub fn take_spill(bytes: u64) -> bool {
    let used = SPILL_USED.get() + bytes;
    if BUDGETS.get() > 0 && used > SPILL_LIMIT.get() {
        let limit = SPILL_LIMIT.get() >> 20;
        blame(format!("it needs over {limit} MiB of temporary files; sort fewer rows, and check the store's views"));
        return false;
    }
    SPILL_USED.set(used);
    true
}

pub fn return_spill(bytes: u64) {
    SPILL_USED.set(SPILL_USED.get().saturating_sub(bytes));
}

/// Gives the words for the failure that SQLite is about to report.
pub fn blame(cause: String) {
    OVERRUN.set(Some(cause));
}

/// The words for a statement that a limit ended.
pub fn overrun(error: &rusqlite::Error) -> Option<String> {
    match error.sqlite_error_code()? {
        ErrorCode::OutOfMemory | ErrorCode::DiskFull => OVERRUN.take(),
        _ => None,
    }
}
