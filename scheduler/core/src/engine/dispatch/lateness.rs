//! How long after their time scheduled runs started.

#[derive(Debug, Clone, Default)]
pub struct Histogram {
    /// How many were at most each of `BOUNDS_MS`.
    pub within: [u64; Self::BOUNDS_MS.len()],
    pub count: u64,
    pub sum_ms: i64,
}

impl Histogram {
    pub const BOUNDS_MS: [i64; 9] = [1, 5, 10, 50, 100, 1000, 10_000, 60_000, 3_600_000];

    pub(super) fn observe(&mut self, ms: i64) {
        for (count, bound) in self.within.iter_mut().zip(Self::BOUNDS_MS) {
            *count += u64::from(ms <= bound);
        }
        self.count += 1;
        self.sum_ms = self.sum_ms.saturating_add(ms);
    }
}
