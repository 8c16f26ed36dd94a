//! Help with writing job files: `check`, `next`, `new` and `schema`. Only a laptop needs a coordinator for any.

use anyhow::Context as _;
use jiff::Timestamp;
use lantern_base::moment;
use lantern_base::terminal::{BAD_USAGE, Usage, print_json};
use lantern_base::text::counted;
use lantern_jobs::job::Trigger;
use lantern_jobs::kinds;
use lantern_proto::v1;
use serde_json::json;

use super::arguments::TomlFile;
use super::{Context, laptop, note};
use crate::api::offline::{self, Checked};

pub fn check(context: &Context) -> anyhow::Result<u8> {
    let (findings, what) = if offline::is_laptops(&context.home) {
        laptop::check(context)?
    } else {
        let ask = || context.connected(async |client| Ok(client.inspect_jobs(v1::Nothing {}).await?.into_inner()));
        let Checked { jobs, findings } = offline::check(&context.home, ask)?;
        (findings, format!("lantern.toml and {}", counted(jobs, "job")))
    };
    for warning in &findings.warnings {
        note(format!("warning: {warning}"));
    }
    for error in &findings.errors {
        note(format!("error: {error}"));
    }
    context.say(&findings, || match findings.errors.len() {
        0 => format!("{what} are valid."),
        errors => format!("Found {}.", counted(errors, "error")),
    });
    Ok(if findings.errors.is_empty() { 0 } else { BAD_USAGE })
}

pub fn next(context: &Context, name: &str, from: Option<&str>, count: u32) -> anyhow::Result<u8> {
    let home = &context.home;
    let job = if offline::is_laptops(home) { laptop::job(context, name)? } else { offline::read_job(home, name)? };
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
    let line = |time: &Timestamp| {
        format!("{}\n", time.to_zoned_datetime(job.zone.clone()).strftime("%a %Y-%m-%d %H:%M:%S%.f %Z"))
    };
    Ok(context.say(&times, || if times.is_empty() { none } else { times.iter().map(line).collect() }))
}

pub fn new(context: &Context, kind: &str, name: &str) -> anyhow::Result<u8> {
    let kind = kinds::named(kind).with_context(|| format!("there is no kind of job {kind:?}")).usage()?;
    let path = offline::write_job(&context.home, name, kind.template)?;
    let is_draft = offline::is_laptops(&context.home);
    let then = if is_draft { " It is a draft, and runs once you copy it to jobs/ on the coordinator." } else { "" };
    Ok(context.say(&json!({ "job": name, "path": path }), || {
        format!("Wrote {}. Edit it, then run `lantern check`.{then}", path.display())
    }))
}

pub fn schema(context: &Context, file: TomlFile) -> u8 {
    print_json(&match file {
        TomlFile::Job => lantern_jobs::job::schema(),
        TomlFile::Agent => (context.agent_parts.schema)(),
        TomlFile::Lantern => offline::settings_schema(),
    });
    0
}
