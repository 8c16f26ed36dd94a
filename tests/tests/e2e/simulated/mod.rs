//! Seeded simulations of the schedule.
