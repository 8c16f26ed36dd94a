//! `history`.

use lantern_base::text::excerpt;
use lantern_proto::v1::{self, HistoryEntry};
use tokio_stream::StreamExt;

use super::Context;
use super::layout::table;
use crate::client::Client;

pub async fn list(context: &Context, client: &mut Client, request: v1::LookBack) -> anyhow::Result<u8> {
    let about = request.subject.as_ref().map(|subject| format!(" about {subject}")).unwrap_or_default();
    let when = if request.since.is_some() || request.until.is_some() { " in that time" } else { "" };
    let entries = client.list_history(request).await?.into_inner().collect::<Result<Vec<_>, _>>().await?;
    let row = |entry: &HistoryEntry| {
        let why = entry.reason.as_ref().map(|reason| format!("\"{}\"", excerpt(reason, 300)));
        let made = entry.id.as_ref().map(|id| format!("{id} {}", entry.state.as_deref().unwrap_or_default()));
        let detail = entry.detail.as_ref().map(|detail| excerpt(detail, 160));
        let notes: Vec<String> = [why, made, detail].into_iter().flatten().collect();
        [context.time(&entry.at), entry.by.clone(), format!("{} {}", entry.kind, entry.subject), notes.join("; ")]
    };
    Ok(context.say(&entries, || match entries.is_empty() {
        true => format!("The record has nothing{about}{when}."),
        false => table(["WHEN", "WHO", "WHAT", "WHY AND HOW"], entries.iter().map(row)),
    }))
}
