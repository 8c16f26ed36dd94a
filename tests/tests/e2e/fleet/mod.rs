//! The ledger on PostgreSQL, a standby, and groups of agents.

mod connecting;
mod disks;
mod groups;
mod leases;
mod ledger;
mod moving;
mod pair;
mod takeover;
