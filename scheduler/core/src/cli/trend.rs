//! `trend`: a sparkline for each of an audit's numbers, and its latest runs.

use indexmap::IndexSet;
use lantern_base::text::counted;
use lantern_jobs::outline::rounded;
use lantern_jobs::sql::Row;
use lantern_proto::v1::{self, TrendPoint};
use tokio_stream::StreamExt;

use super::Context;
use super::layout::{self, table};
use crate::client::Client;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDEST_SPARKLINE: usize = 40;
const LISTED_RUNS: usize = 20;

pub async fn show(context: &Context, client: &mut Client, request: v1::LookBack) -> anyhow::Result<u8> {
    let job = request.subject.clone().unwrap_or_default();
    let points = client.read_trend(request).await?.into_inner().collect::<Result<Vec<_>, _>>().await?;
    let values = points.iter().map(|point| serde_json::from_str(point.values.as_deref().unwrap_or("{}")));
    let values: Vec<Row> = values.collect::<Result<_, _>>()?;
    Ok(context.say(&points, || words(context, &job, &points, &values)))
}

fn words(context: &Context, job: &str, points: &[TrendPoint], values: &[Row]) -> String {
    let names: IndexSet<&String> = values.iter().rev().flat_map(Row::keys).collect();
    let (Some(first), Some(last), false) = (points.first(), points.last(), names.is_empty()) else {
        return format!("No data: no such run of {job} has a check, or a query of one row with a number in it.");
    };
    let summary = names.iter().map(|name| {
        let series: Vec<Option<f64>> = values.iter().map(|row| number(row, name)).collect();
        let known = || series.iter().flatten().copied();
        let latest = series.last().copied().flatten();
        let [latest, least, most] = [latest, known().reduce(f64::min), known().reduce(f64::max)].map(figure);
        [(*name).clone(), sparkline(&series), latest, least, most]
    });
    let mut text = format!(
        "{job}: {}, as of {} to {}\n\n{}\n",
        counted(points.len(), "run"),
        context.time(&first.at),
        context.time(&last.at),
        table(["NUMBER", "TREND", "LATEST", "LEAST", "MOST"], summary)
    );
    let unlisted = points.len().saturating_sub(LISTED_RUNS);
    let heading = ["AS OF"].into_iter().chain(names.iter().map(|name| name.as_str())).chain(["RUN"]);
    let mut rows = vec![heading.map(String::from).collect()];
    for (point, row) in points.iter().zip(values).skip(unlisted) {
        let figures = names.iter().map(|name| figure(number(row, name)));
        rows.push([context.time(&point.at)].into_iter().chain(figures).chain([point.run.clone()]).collect());
    }
    text += &layout::align(rows, "");
    if unlisted > 0 {
        text += &format!("and {unlisted} earlier; --json has them\n");
    }
    text
}

fn number(row: &Row, name: &str) -> Option<f64> {
    row.get(name)?.as_f64()
}

fn figure(number: Option<f64>) -> String {
    number.map_or_else(|| "-".to_owned(), |number| rounded(number, 4))
}

/// A bar for each value, or for the mean of a few where there are too many. No data is a gap.
fn sparkline(series: &[Option<f64>]) -> String {
    let mean = |values: &[Option<f64>]| {
        let count = values.iter().flatten().count() as f64;
        values.iter().flatten().map(|value| value / count).reduce(|sum, share| sum + share)
    };
    let means: Vec<Option<f64>> = series.chunks(series.len().div_ceil(WIDEST_SPARKLINE).max(1)).map(mean).collect();
    let least = series.iter().flatten().copied().fold(f64::INFINITY, f64::min);
    let most = series.iter().flatten().copied().fold(f64::NEG_INFINITY, f64::max);
    let bar = |value: f64| {
        let share = if most > least { (value - least) / (most - least) } else { 0.0 };
        BARS[(share.clamp(0.0, 1.0) * (BARS.len() - 1) as f64).round() as usize]
    };
    means.into_iter().map(|mean| mean.map_or(' ', bar)).collect()
}

#[cfg(test)]
mod tests {
    use super::sparkline;

    #[test]
    fn a_sparkline_spans_the_values_leaves_gaps_and_stays_narrow() {
        assert_eq!(sparkline(&[Some(-7.0), None, Some(-4.0), Some(0.0)]), "▁ ▄█");
        assert_eq!(sparkline(&[Some(0.1); 3]), "▁▁▁");
        let long = sparkline(&(0..1000).map(|value| Some(value.into())).collect::<Vec<_>>());
        assert!(long.chars().count() == 40 && long.chars().is_sorted() && long.ends_with('█'), "{long}");
    }
}
