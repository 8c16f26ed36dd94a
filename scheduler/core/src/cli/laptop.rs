//! What differs in a home that has an operator's identity and no coordinator. Its `jobs/` holds drafts, which no
//! coordinator runs, and all else is asked for.

use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_base::terminal::Usage;
use lantern_base::text::counted;
use lantern_jobs::job::Job;
use lantern_proto::v1;

use super::{Context, named, note};
use crate::api::offline;
use crate::client::Client;

pub async fn zone(client: &mut Client) -> anyhow::Result<TimeZone> {
    moment::zone(&client.get_zone(v1::Nothing {}).await?.into_inner().name)
}

/// The findings, and in words what was checked.
pub fn check(context: &Context) -> anyhow::Result<(v1::Findings, String)> {
    let drafts = offline::drafts(&context.home)?;
    let count = drafts.len();
    let checked =
        context.connected(async |client| Ok(client.check(v1::CheckRequest { drafts }).await?.into_inner()))?;
    let mut what = format!("The coordinator's lantern.toml and {}", counted(checked.jobs, "job"));
    if count > 0 {
        what += &format!(", and {} here,", counted(count, "draft"));
    }
    Ok((checked.findings.unwrap_or_default(), what))
}

/// The draft of this name, or else the coordinator's job.
pub fn job(context: &Context, name: &str) -> anyhow::Result<Job> {
    let draft = offline::drafts(&context.home)?.remove(name);
    context.connected(async |client| {
        let text = match draft {
            Some(text) => {
                note(format!("These are the times of your draft of {name}, in {}.", context.home.display()));
                text
            }
            None => client.get_job_file(named(name)).await?.into_inner().text,
        };
        Job::parse(name.parse().usage()?, &text, &zone(client).await?).usage()
    })
}
