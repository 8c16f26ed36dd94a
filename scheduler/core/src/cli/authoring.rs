//! Help with writing job files: `check`, `next`, `new` and `schema`. None needs a coordinator.

use std::io::{ErrorKind, Write};

use anyhow::Context as _;
use lantern_base::config::Invalid;
use lantern_base::durable::{TEMPORARY_PREFIX, folder_of};
use lantern_base::moment;
use lantern_base::names::JobName;
use lantern_base::terminal::{BAD_USAGE, Usage, describe, print_json, usage};
use lantern_base::text::counted;
use lantern_jobs::job::{Followed, Job, Trigger, schema_of};
use lantern_proto::{dial, v1};
use serde_json::json;

use super::arguments::{JobKind, TomlFile};
use super::{Context, note};
use crate::catalog::{self, Catalog, JOBS_FOLDER, Scanner};
use crate::ledger::Ledger;
use crate::settings::{self, Settings};
use crate::{home, planner};

pub fn check(context: &Context) -> anyhow::Result<u8> {
    let catalog = Scanner::new(&context.home).usage()?.catalog;
    let errors =
        catalog.faults.iter().chain(catalog.jobs.values().filter_map(|job| job.as_ref().err())).cloned().collect();
    let mut findings = v1::Findings { errors, warnings: Vec::new() };
    let asked = context.connected(async |client| Ok(client.inspect_jobs(v1::Nothing {}).await?.into_inner()));
    let recorded = home::open_ledger(&context.home)
        .and_then(|mut ledger| against_the_record(context, &catalog, &mut ledger, asked.is_err(), &mut findings));
    findings.warnings.extend(recorded.err().map(|cause| format!("`at` times and freezes were not checked: {cause:#}")));
    let mut from_agents = Vec::new();
    match asked {
        Ok(remote) => {
            findings.warnings.extend(remote.warnings.into_iter().filter(|warning| !findings.errors.contains(warning)));
            findings.errors.extend(remote.errors.iter().cloned());
            from_agents = remote.errors;
        }
        Err(cause) if cause.downcast_ref().is_some_and(dial::is_unreachable) => {
            findings.warnings.push("no agent was asked, since the coordinator is not running".into());
        }
        Err(cause) => findings.warnings.push(format!("no agent was asked: {}", describe(&cause))),
    }
    for job in catalog.jobs.values().flatten() {
        for refusal in job.kind.sure_refusals() {
            // An agent that was asked has said the same, and more.
            let said = catalog::located(job, &Invalid::new("sql", ""));
            if !from_agents.iter().any(|error: &String| error.starts_with(&said)) {
                findings.errors.push(catalog::located(job, &refusal));
            }
        }
    }
    findings.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    findings.errors.iter().for_each(|error| note(format!("error: {error}")));
    context.say(&findings, || match findings.errors.len() {
        0 => format!("lantern.toml and {} are valid.", counted(catalog.jobs.len(), "job")),
        errors => format!("Found {}.", counted(errors, "error")),
    });
    Ok(if findings.errors.is_empty() { 0 } else { BAD_USAGE })
}

/// What only the ledger can tell: whether an `at` is new, and what was frozen.
fn against_the_record(
    context: &Context,
    catalog: &Catalog,
    ledger: &mut Ledger,
    freezes: bool,
    findings: &mut v1::Findings,
) -> anyhow::Result<()> {
    let memories: std::collections::BTreeMap<_, _> =
        ledger.jobs()?.into_iter().map(|(name, _, memory)| (name, memory)).collect();
    for job in catalog.jobs.values().flatten() {
        let mut memory = memories.get(&job.name).cloned().unwrap_or_default();
        let followed_at = match job.trigger.followed() {
            Some(Followed::Job(leader)) => memories.get(leader).and_then(|memory| memory.last_success),
            _ => None,
        };
        let adopted = planner::adopt(job, &mut memory, followed_at, moment::now());
        findings.errors.extend(adopted.err().map(|cause| catalog::located(job, &Invalid::new("at", cause))));
        if job.kind.needs_freeze() && (!memory.spent || !memory.pending.is_empty()) {
            let void = if freezes { job.unfrozen(&context.home, &ledger.freezes(&job.name)?) } else { None };
            findings.warnings.extend(void.map(|why| format!("the readout {} would be void: {why}", job.name)));
            let unready = job.kind.check_files(&context.home).err();
            findings.warnings.extend(unready.map(|cause| format!("the readout {} could not run: {cause:#}", job.name)));
        }
    }
    Ok(())
}

pub fn next(context: &Context, name: &str, from: Option<&str>, count: u32) -> anyhow::Result<u8> {
    let zone = Settings::load(&context.home).usage()?.zone();
    let path = context.home.join(JOBS_FOLDER).join(format!("{}.toml", name.parse::<JobName>().usage()?));
    if !path.exists() {
        return Err(usage(Scanner::new(&context.home).usage()?.catalog.no_such_job(name)));
    }
    let job = lantern_base::text::read(&path).and_then(|text| Job::parse(name.parse()?, &text, &zone)).usage()?;
    let from = from.map_or(Ok(moment::now()), |from| moment::parse(from, &job.zone)).usage()?;
    let times = job.trigger.known_after(from, count as usize);
    let none = match &job.trigger {
        Trigger::ByHand => format!("{name} has no trigger, so it runs only by `lantern run {name}`."),
        Trigger::After { .. } => format!("{name} runs {}; `lantern status` shows when that is.", job.trigger),
        _ => format!("{name} has no due time after {}.", moment::local(from, &job.zone)),
    };
    if job.trigger.followed().is_some() && (context.json || !times.is_empty()) {
        note(&none);
    }
    Ok(context.say(&times, || match times.is_empty() {
        true => none,
        false => times
            .iter()
            .map(|time| {
                format!("{}\n", time.to_zoned_datetime(job.zone.clone()).strftime("%a %Y-%m-%d %H:%M:%S%.f %Z"))
            })
            .collect(),
    }))
}

fn template(kind: JobKind) -> &'static str {
    match kind {
        JobKind::Command => include_str!("../../../../jobs/src/kinds/command/template.toml"),
        JobKind::Audit => include_str!("../../../../jobs/src/kinds/audit/template.toml"),
        JobKind::Readout => include_str!("../../../../jobs/src/kinds/readout/template.toml"),
        JobKind::Writeback => include_str!("../../../../jobs/src/kinds/writeback/template.toml"),
        JobKind::Report => include_str!("../../../../jobs/src/kinds/report/template.toml"),
    }
}

pub fn new(context: &Context, kind: JobKind, name: &str) -> anyhow::Result<u8> {
    Settings::load(&context.home).usage()?;
    let name: JobName = name.parse().usage()?;
    let path = context.home.join(JOBS_FOLDER).join(format!("{name}.toml"));
    // Written aside first, so that the coordinator never reads half a file.
    let write = || -> std::io::Result<()> {
        std::fs::create_dir_all(folder_of(&path))?;
        let mut draft = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder_of(&path))?;
        draft.write_all(template(kind).replace("{name}", &name).as_bytes())?;
        Ok(draft.into_temp_path().persist_noclobber(&path)?)
    };
    match write() {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(usage(format!("{} already exists; edit it, or choose another name", path.display())));
        }
        written => written.with_context(|| format!("cannot create {}", path.display()))?,
    }
    Ok(context.say(&json!({ "job": name, "path": path }), || {
        format!("Wrote {}. Edit it, then run `lantern check`.", path.display())
    }))
}

pub fn schema(context: &Context, file: TomlFile) -> u8 {
    print_json(&match file {
        TomlFile::Job => lantern_jobs::job::schema(),
        TomlFile::Agent => (context.agent_parts.schema)(),
        TomlFile::Lantern => schema_of::<Settings>(settings::FILE_NAME),
    });
    0
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn each_template_is_valid_as_written_and_with_its_options_switched_on() {
        for kind in JobKind::value_variants() {
            let is_option = |line: &&str| line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' '));
            let uncommented =
                template(*kind).lines().map(|line| line.strip_prefix("# ").filter(is_option).unwrap_or(line));
            for text in [template(*kind).to_owned(), uncommented.collect::<Vec<_>>().join("\n")] {
                let job = Job::parse("new".parse().unwrap(), &text, &jiff::tz::TimeZone::UTC).unwrap();
                assert_eq!(job.kind.name(), kind.to_possible_value().unwrap().get_name());
            }
        }
    }
}
