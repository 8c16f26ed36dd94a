//! The link, scheduling, commands, switches, snapshots, audits and the ledger.
