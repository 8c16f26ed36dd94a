//! `scores`, `scores add`, `experiments` and `void`.

use lantern_jobs::markdown;
use lantern_jobs::result::RunResult;
use lantern_proto::v1;

use super::Context;
use super::arguments::AddedScore;
use super::layout::table;
use crate::client::Client;

pub async fn scores(context: &Context, client: &mut Client, as_markdown: bool) -> anyhow::Result<u8> {
    let v1::Scores { series, without_headline } = client.list_scores(v1::Nothing {}).await?.into_inner();
    let all = series.iter().chain(&without_headline);
    Ok(context.say(&series, || {
        if as_markdown {
            let rows = all.flat_map(|line| {
                let names = [line.series.clone(), line.suite.clone().unwrap_or_default()];
                score_rows(context, line).map(move |row| [names.as_slice(), &row].concat())
            });
            markdown_table(&["Series", "Suite", "Standing", "Score (95% interval)", "Date", "Source"], rows)
        } else if series.is_empty() && without_headline.is_empty() {
            "No readout has a valid result yet.".into()
        } else {
            all.map(|line| block(context, line)).collect()
        }
    }))
}

fn block(context: &Context, line: &v1::Series) -> String {
    let suite = line.suite.as_ref().map(|suite| format!(", suite {suite}")).unwrap_or_default();
    let rows =
        score_rows(context, line).map(|[standing, score, at, source]| [format!("  {standing}"), score, at, source]);
    format!("{}{suite}\n{}\n", line.series, table([""; 4], rows))
}

fn score_rows(context: &Context, line: &v1::Series) -> impl Iterator<Item = [String; 4]> {
    let standings = [("headline", line.headline.as_slice()), ("earlier", &line.history), ("void", &line.void)];
    standings.into_iter().flat_map(move |(standing, scores)| {
        scores
            .iter()
            .map(move |score| [standing.to_owned(), score.text.clone(), context.time(&score.at), source(score)])
    })
}

fn source(score: &v1::Score) -> String {
    let mut source = score.id.clone();
    if let Some((by, reason)) = score.by.as_ref().zip(score.reason.as_ref()) {
        source += &format!(", measured elsewhere and added by {by}: {reason}");
    }
    if let Some(v1::Withdrawal { by, reason, .. }) = &score.withdrawn {
        source += &format!("; withdrawn by {by}: {reason}");
    }
    source
}

pub async fn add_score(context: &Context, client: &mut Client, added: AddedScore) -> anyhow::Result<u8> {
    let AddedScore { series, score, suite, low, high, at, reason } = added;
    let request = v1::AddScoreRequest { series, score, suite, low, high, at, reason };
    let score = client.add_score(request).await?.into_inner();
    let standing = if context.json { String::new() } else { standing(client, &score.id).await? };
    Ok(context.say(&score, || format!("Added {} as {}, marked as measured elsewhere.{standing}", score.text, score.id)))
}

pub async fn void(context: &Context, client: &mut Client, order: v1::NamedOrder) -> anyhow::Result<u8> {
    let id = order.name.clone();
    let v1::Voided { run, score } = client.void(order).await?.into_inner();
    let standing = if context.json { String::new() } else { standing(client, &id).await? };
    let words = format!("{id} is now void, and stays on record.{standing}");
    let Some(run) = run else { return Ok(context.say(&score, || words)) };
    Ok(context.say(&run, || {
        match run.result.as_deref().and_then(RunResult::read).as_ref().and_then(RunResult::change) {
            Some(change) => format!(
                "{words}\nIt acted on its result, as the change {change}. `lantern undo {change}` takes that back."
            ),
            None => words,
        }
    }))
}

/// A sentence on the headline of the series that this score is in, if it is in one.
async fn standing(client: &mut Client, id: &str) -> anyhow::Result<String> {
    let v1::Scores { series, without_headline } = client.list_scores(v1::Nothing {}).await?.into_inner();
    let has_it =
        |line: &&v1::Series| line.headline.iter().chain(&line.history).chain(&line.void).any(|score| score.id == id);
    let Some(line) = series.iter().chain(&without_headline).find(has_it) else { return Ok(String::new()) };
    let suite = line.suite.as_ref().map(|suite| format!(" on suite {suite}")).unwrap_or_default();
    Ok(match &line.headline {
        Some(headline) => {
            format!(" The headline of {}{suite} is {}, from {}.", line.series, headline.text, headline.id)
        }
        None => format!(" {}{suite} has no headline now.", line.series),
    })
}

pub async fn experiments(context: &Context, client: &mut Client, as_markdown: bool) -> anyhow::Result<u8> {
    let mut feed = client.list_experiments(v1::Nothing {}).await?.into_inner();
    let mut entries = Vec::new();
    while let Some(entry) = feed.message().await? {
        entries.push(entry);
    }
    Ok(context.say(&entries, || {
        if as_markdown {
            let columns = ["Date", "Job", "State", "Decision", "Criteria", "Result", "Changes", "Run"];
            markdown_table(&columns, entries.iter().map(|entry| experiment_row(context, entry)))
        } else if entries.is_empty() {
            "No experiment, and no readout with criteria, has run yet.".into()
        } else {
            entries.iter().map(|entry| experiment_block(context, entry)).collect()
        }
    }))
}

fn experiment_row(context: &Context, entry: &v1::Experiment) -> Vec<String> {
    vec![
        context.time(&entry.at),
        entry.job.clone(),
        entry.state.clone(),
        entry.decision.clone().unwrap_or_else(|| "none".into()),
        entry.criteria.iter().map(criterion).collect::<Vec<_>>().join("; "),
        entry.reason.clone(),
        entry.changes.join(", "),
        entry.run.clone(),
    ]
}

fn experiment_block(context: &Context, entry: &v1::Experiment) -> String {
    let mut rows = vec![["  run".to_owned(), entry.run.clone()], ["  result".to_owned(), entry.reason.clone()]];
    rows.extend(entry.criteria.iter().map(|each| ["  criterion".to_owned(), criterion(each)]));
    rows.extend(entry.changes.iter().map(|change| ["  change".to_owned(), change.clone()]));
    let outcome = entry.decision.as_ref().unwrap_or(&entry.state);
    format!("{}, {}: {outcome}\n{}\n", entry.job, context.time(&entry.at), table([""; 2], rows))
}

fn criterion(v1::Criterion { rule, criterion, holds }: &v1::Criterion) -> String {
    let outcome = holds.map_or("not tested", |holds| if holds { "met" } else { "not met" });
    format!("{rule} {criterion} ({outcome})")
}

fn markdown_table(columns: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let names: Vec<String> = columns.iter().map(ToString::to_string).collect();
    markdown::table(&names, &rows.collect::<Vec<_>>(), &vec![false; names.len()])
}
