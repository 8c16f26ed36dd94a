//! A seeded simulation of months of schedule, with crashes and lost messages.
