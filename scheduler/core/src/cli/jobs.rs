//! `pause`, `resume`, `backfill` and `freeze`.

use lantern_base::text::counted;
use lantern_proto::v1;

use super::Context;
use super::layout::table;
use crate::client::Client;

pub async fn pause(context: &Context, client: &mut Client, request: v1::PauseRequest) -> anyhow::Result<u8> {
    let job = client.pause(request).await?.into_inner();
    let until =
        job.paused_until.as_ref().map_or_else(|| format!("`lantern resume {}`", job.name), |until| context.time(until));
    Ok(context.say(&job, || format!("Paused {} until {until}. Its due times are recorded as skipped.", job.name)))
}

pub async fn resume(context: &Context, client: &mut Client, order: v1::NamedOrder) -> anyhow::Result<u8> {
    let job = client.resume(order).await?.into_inner();
    let next = job.next_at.as_ref().map(|next| format!(" It is next due at {}.", context.time(next)));
    Ok(context.say(&job, || format!("Resumed {}.{}", job.name, next.unwrap_or_default())))
}

pub async fn backfill(context: &Context, client: &mut Client, request: v1::BackfillRequest) -> anyhow::Result<u8> {
    let job = request.job.clone();
    let made = client.backfill(request).await?.into_inner();
    Ok(context.say(&made, || {
        let queued = counted(made.runs.len(), "run");
        let left = counted(made.already_run, "due time");
        format!("Queued {queued}, and left {left} that had run already. `lantern runs {job}` shows how they go.")
    }))
}

pub async fn freeze(context: &Context, client: &mut Client, order: v1::NamedOrder) -> anyhow::Result<u8> {
    let frozen = client.freeze(order).await?.into_inner();
    let files: indexmap::IndexMap<String, String> = serde_json::from_str(frozen.seal.as_deref().unwrap_or("{}"))?;
    Ok(context.say(&frozen, || {
        let count = files.len();
        let again =
            if frozen.times > 1 { format!(" again (freeze {} is on record)", frozen.times) } else { String::new() };
        let rows =
            files.into_iter().map(|(file, hash)| [format!("  {}", hash.chars().take(16).collect::<String>()), file]);
        format!(
            "Froze the definition of {}{}{again} at {}, as {}.\n{}",
            frozen.job,
            if count > 0 { format!(" and {}", counted(count, "file")) } else { String::new() },
            context.time(&frozen.at),
            frozen.digest,
            table(["", ""], rows)
        )
    }))
}
