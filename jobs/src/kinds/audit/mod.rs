//! The audit kind: queries, checks and seeded samples over snapshots.

mod needs;
mod result;
mod sample;
mod size;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod work;

pub use result::AuditResult;
pub use spec::Spec;
