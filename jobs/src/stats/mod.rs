//! Rates, differences and their intervals.
