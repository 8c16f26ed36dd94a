//! The kinds of job, each in a folder of its own, and the one list of them.
//!
//! A folder has a `Spec`, the keys of its job file, which implements [`crate::kind::Kind`]; a `template.toml` for
//! `lantern new`; and, if its runs have a result, a type that implements [`crate::kind::TypedResult`].

mod list;

pub mod audit;
pub mod command;
pub mod experiment;
pub mod readout;
pub mod report;
pub mod writeback;

pub use list::Listed;

// A stored result does not name its kind, and is read as the first of these whose required keys it has. So a result
// must require a key that those below it lack, and must come above any whose required keys it shares.
list::kinds! {
    command,
    audit => Audit(audit::AuditResult),
    experiment => Experiment(Box<experiment::ExperimentResult>),
    readout => Readout(Box<readout::ReadoutResult>),
    writeback => Writeback(Box<writeback::WritebackResult>),
    report => Report(report::ReportResult),
}

/// The kind that the key `kind` names.
pub fn named(name: &str) -> Option<&'static Listed> {
    ALL.iter().find(|kind| kind.name == name)
}
