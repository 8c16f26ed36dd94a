//! The scores that readouts keep.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use lantern_base::names::{JobName, RunId};
use lantern_jobs::headline::Plotted;
use lantern_proto::v1;
use tonic::Status;

use super::Api;
use crate::ledger::{Ledger, Score};

/// The results of one series on one suite, since versions of a suite are never mixed.
pub struct Trend {
    pub series: String,
    pub suite: Option<String>,
    /// Newest first.
    pub scores: Vec<PlottedScore>,
}

pub struct PlottedScore {
    pub run: RunId,
    pub job: JobName,
    pub at: Timestamp,
    pub plotted: Plotted,
}

impl Api {
    /// One entry for each series and suite.
    pub async fn scores(&self) -> Result<Vec<v1::Series>, Status> {
        let series = self.scores_by_suite().await?.into_iter().map(|(series, suite, scores)| {
            let mut scores = scores.iter().map(view);
            v1::Series { series, suite, headline: scores.next(), history: scores.collect() }
        });
        Ok(series.collect())
    }

    /// The same, for drawing.
    pub async fn trends(&self) -> Result<Vec<Trend>, Status> {
        let plot =
            |Score { run, job, at, headline, .. }| Some(PlottedScore { run, job, at, plotted: headline.plotted()? });
        let trends = self.scores_by_suite().await?.into_iter().map(|(series, suite, scores)| Trend {
            series,
            suite,
            scores: scores.into_iter().filter_map(plot).collect(),
        });
        Ok(trends.collect())
    }

    /// Series in the order of their names, and the suite with the newest score first in each.
    async fn scores_by_suite(&self) -> Result<Vec<(String, Option<String>, Vec<Score>)>, Status> {
        let mut series: BTreeMap<String, IndexMap<Option<String>, Vec<Score>>> = BTreeMap::new();
        for score in self.coordinator.read(Ledger::scores).await? {
            let suites = series.entry(score.series.clone()).or_default();
            suites.entry(score.suite.clone()).or_default().push(score);
        }
        let mut listed = Vec::new();
        for (name, suites) in series {
            listed.extend(suites.into_iter().map(|(suite, scores)| (name.clone(), suite, scores)));
        }
        Ok(listed)
    }
}

fn view(Score { job, run, at, headline, .. }: &Score) -> v1::Score {
    let plotted = headline.plotted();
    v1::Score {
        run: run.to_string(),
        job: job.to_string(),
        at: at.to_string(),
        score: headline.score,
        estimate: headline.estimate,
        value: plotted.map(|plotted| plotted.value),
        low: plotted.and_then(|plotted| plotted.low),
        high: plotted.and_then(|plotted| plotted.high),
        baseline: plotted.and_then(|plotted| plotted.baseline),
        scale: plotted.map_or("", |plotted| plotted.scale.as_str()).to_owned(),
        text: plotted.map(|plotted| plotted.to_string()).unwrap_or_default(),
    }
}
