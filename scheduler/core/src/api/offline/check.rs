//! Finding all that is wrong with the operator's files.

use std::collections::BTreeMap;
use std::path::Path;

use lantern_base::config::Invalid;
use lantern_base::moment;
use lantern_base::stop::Stop;
use lantern_base::terminal::{Usage, describe};
use lantern_jobs::job::Followed;
use lantern_jobs::stores;
use lantern_proto::{dial, v1};

use crate::catalog::{self, Catalog, Scanner};
use crate::{home, planner};

pub struct Checked {
    /// How many job files there are.
    pub jobs: usize,
    pub findings: v1::Findings,
}

/// `ask_coordinator` gives what the agents found, if there is a coordinator to ask them.
pub fn check(home: &Path, ask_coordinator: impl FnOnce() -> anyhow::Result<v1::Findings>) -> anyhow::Result<Checked> {
    let catalog = Scanner::new(home).usage()?.catalog;
    let mut findings = v1::Findings::default();
    findings.errors.extend(catalog.faults.iter().cloned());
    findings.errors.extend(catalog.jobs.values().filter_map(|job| job.as_ref().err().cloned()));
    if let Err(cause) = try_extensions(home, &catalog) {
        findings.errors.push(format!("{cause:#}"));
    }
    let asked = ask_coordinator();
    // A coordinator that answered has looked at the freezes itself.
    let with_freezes = asked.is_err();
    if let Err(cause) = against_the_record(home, &catalog, with_freezes, &mut findings) {
        findings.warnings.push(format!("`at` times and freezes were not checked: {cause:#}"));
    }
    match asked {
        Ok(remote) => {
            findings.warnings.extend(remote.warnings.into_iter().filter(|warning| !findings.errors.contains(warning)));
            findings.errors.extend(remote.errors);
            findings.faulty_keys = remote.faulty_keys;
        }
        Err(cause) if cause.downcast_ref().is_some_and(dial::is_unreachable) => {
            findings.warnings.push("no agent was asked, since the coordinator is not running".into());
        }
        Err(cause) => findings.warnings.push(format!("no agent was asked: {}", describe(&cause))),
    }
    add_sure_refusals(&catalog, &mut findings);
    Ok(Checked { jobs: catalog.jobs.len(), findings })
}

pub(crate) fn add_sure_refusals(catalog: &Catalog, findings: &mut v1::Findings) {
    for job in catalog.jobs.values().flatten() {
        for refusal in job.kind.sure_refusals() {
            // An agent that found fault with this key has said the same, and more.
            let is_said =
                findings.faulty_keys.iter().any(|faulty| faulty.job == *job.name && faulty.key == refusal.key);
            if !is_said {
                findings.errors.push(catalog::located(job, &refusal));
            }
        }
    }
}

fn try_extensions(home: &Path, catalog: &Catalog) -> anyhow::Result<()> {
    stores::open_with_tables(&[], &[], &catalog.settings.extensions(home)?, &Stop::never()).map(drop)
}

/// What only the ledger can tell: whether an `at` is new, and what was frozen.
fn against_the_record(
    home: &Path,
    catalog: &Catalog,
    with_freezes: bool,
    findings: &mut v1::Findings,
) -> anyhow::Result<()> {
    let mut ledger = home::open_ledger(home)?;
    let memories: BTreeMap<_, _> = ledger.jobs()?.into_iter().map(|(name, _, memory)| (name, memory)).collect();
    for job in catalog.jobs.values().flatten() {
        let mut memory = memories.get(&job.name).cloned().unwrap_or_default();
        let followed_at = match job.trigger.followed() {
            Some(Followed::Job(leader, on)) => memories.get(leader).and_then(|memory| memory.last_end(*on)),
            _ => None,
        };
        if let Err(cause) = planner::adopt(job, &mut memory, followed_at, moment::now()) {
            findings.errors.push(catalog::located(job, &Invalid::new("at", cause)));
        }
        let may_yet_run = !memory.spent || !memory.pending.is_empty();
        if !may_yet_run {
            continue;
        }
        if with_freezes
            && job.kind.needs_freeze()
            && let Some(why) =
                job.unfrozen(home, &ledger.freezes(&job.name)?, &catalog.settings.judge_digests(home, job))
        {
            findings.warnings.push(format!("the {} {} would be void: {why}", job.kind.name(), job.name));
        }
        if let Err(cause) = job.kind.check_files(home) {
            findings.warnings.push(format!("the {} {} could not run: {cause:#}", job.kind.name(), job.name));
        }
    }
    Ok(())
}
