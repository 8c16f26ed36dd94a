//! `review`: the rows that the raters differ on, one at a time.

use std::io::IsTerminal;

use lantern_base::terminal::{self, note};
use lantern_base::text::counted;
use lantern_jobs::review::{fields, keyed_labels};
use lantern_proto::v1::{Dispute, LabelRequest};

use super::{Context, named};
use crate::client::Client;

pub async fn show(context: &Context, client: &mut Client, run: Option<String>) -> anyhow::Result<u8> {
    let mut listed = client.list_disputes(named(run.unwrap_or_default())).await?.into_inner();
    let mut disputes = Vec::new();
    while let Some(dispute) = listed.message().await? {
        disputes.push(dispute);
    }
    if !context.json && !disputes.is_empty() && std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        return go_through(client, &disputes).await.map(|()| 0);
    }
    Ok(context.say(&disputes, || match disputes.first() {
        None => "No row waits for your review.".to_owned(),
        Some(first) => {
            let labels: Vec<&str> = keyed_labels(&first.choices).map(|(_, label)| label).collect();
            let how = format!("lantern review {} {} LABEL", first.run, first.row);
            format!("{}\nLabel it with `{how}`, as one of: {}", page(first, disputes.len()), labels.join(", "))
        }
    }))
}

pub async fn label(context: &Context, client: &mut Client, request: LabelRequest) -> anyhow::Result<u8> {
    let run = client.give_label(request).await?.into_inner();
    Ok(context.say(&run, || format!("{}: {}", run.id, run.reason)))
}

async fn go_through(client: &mut Client, disputes: &[Dispute]) -> anyhow::Result<()> {
    let mut index = 0;
    // Only a label that was given in this sitting is changed without a word.
    let mut labelled = vec![false; disputes.len()];
    while let Some(dispute) = disputes.get(index) {
        terminal::print(format!("\n{}", page(dispute, disputes.len() - index)));
        let keys: Vec<String> = keyed_labels(&dispute.choices).map(|(key, label)| format!("{key} {label}")).collect();
        terminal::print(format!("{}   (s skip, b back, q quit; then Enter)", keys.join("   ")));
        let typed = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??;
        let Some(typed) = typed.as_deref().map(str::trim) else { break };
        let keyed = keyed_labels(&dispute.choices).find(|(key, _)| key.to_string() == typed);
        match keyed.map_or(typed, |(_, label)| label) {
            "q" if keyed.is_none() => break,
            "s" if keyed.is_none() => index += 1,
            "b" if keyed.is_none() => index = index.saturating_sub(1),
            "" => {}
            label => {
                let run = dispute.run.clone();
                let request = LabelRequest { run, row: dispute.row, label: label.to_owned(), replace: labelled[index] };
                match client.give_label(request).await {
                    Ok(run) => {
                        note(format!("{}: {}", dispute.run, run.into_inner().reason));
                        labelled[index] = true;
                        index += 1;
                    }
                    Err(status) if lantern_proto::dial::is_unreachable(&status) => return Err(status.into()),
                    Err(status) => note(format!("error: {}", status.message())),
                }
            }
        }
    }
    Ok(())
}

/// A row in full, since it is to be judged.
fn page(dispute: &Dispute, left: usize) -> String {
    let sample = dispute.sample.as_ref().map(|name| format!(", sample {name}")).unwrap_or_default();
    let mut text = format!("{}{sample}, row {} ({} to review)\n", dispute.run, dispute.row, counted(left, "row"));
    if let Some(question) = &dispute.question {
        text += &format!("The raters were asked: {}\n", question.trim());
    }
    for (name, value) in fields(dispute.values()) {
        text += &format!("\n{name}\n  {}\n", value.replace("\r\n", "\n").replace('\n', "\n  "));
    }
    text
}
