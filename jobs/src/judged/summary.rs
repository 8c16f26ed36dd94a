//! What a result says of rows that were judged.

use indexmap::IndexMap;
use lantern_base::text::counted;
use serde::{Deserialize, Serialize};

use super::{Agreement, Usage};
use crate::outline::Outline;
use crate::purge::{self, Purge};

/// A judge with no `labels` list may give every row a label of its own.
const LABELS_COUNTED: usize = 12;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    /// The judges' models, or the names of their commands.
    pub model: String,
    /// For each row, in order, its label if it got one.
    pub labels: Vec<Option<String>>,
    /// How many rows were to be judged.
    pub asked: usize,
    /// How many were read by every judge that had to.
    pub judged: usize,
    /// Calls made for these rows, failed ones included.
    pub calls: u64,
    /// What they cost, if a judge has prices.
    pub cost_usd: Option<f64>,
    /// Why `judged` is less than `asked`, if it is.
    pub incomplete: Option<String>,
    /// A result from before there could be several raters has none.
    #[serde(flatten)]
    pub rated: Option<Rated>,
    /// The commonest labels. A void run has none, since part of the labels would pass for a score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<IndexMap<String, u64>>,
}

/// How the labels came about.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rated {
    /// Answers that needed no call.
    pub reused: u64,
    /// `None` with one rater.
    pub agreement: Option<Agreement>,
    /// Disputes that nobody settled.
    pub unscorable: usize,
    /// Rows whose label is the operator's. Every other label is a model's.
    pub reviewed: usize,
    pub judges: IndexMap<String, Usage>,
    /// The columns that no judge saw.
    pub hidden: Vec<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    judge: &'a str,
    #[serde(flatten)]
    usage: &'a Usage,
}

impl Judged {
    /// Fills in `counts`, and gives them in words, with whose labels they are. `rows` names what was judged.
    pub fn count(&mut self, rows: &str) -> String {
        let mut counts = IndexMap::<String, u64>::new();
        for label in self.labels.iter().flatten() {
            *counts.entry(label.clone()).or_default() += 1;
        }
        counts.sort_by(|a, of_a, b, of_b| of_b.cmp(of_a).then(a.cmp(b)));
        counts.truncate(LABELS_COUNTED);
        let each: Vec<String> = counts.iter().map(|(label, count)| format!("{count} {label}")).collect();
        let each = if each.is_empty() { "no data".to_owned() } else { each.join(", ") };
        self.counts = Some(counts);
        let whose = match self.rated.as_ref().map_or(0, |rated| rated.reviewed) {
            0 => "model-labelled".to_owned(),
            reviewed => format!("model-labelled but for {reviewed} that the operator decided"),
        };
        let disputes = self.rated.as_ref().and_then(Rated::disputes).map(|words| format!("; {words}"));
        format!("of {}{rows}, {whose}: {each}{}", counted(self.judged, "row"), disputes.unwrap_or_default())
    }

    pub fn outline(&self, title: &str, outline: &mut Outline<'_>) {
        outline.section(title).fact("model", &self.model).fact("asked", self.asked).fact("judged", self.judged);
        outline.fact("calls", self.calls).fact("cost_usd", self.cost_usd).fact("incomplete", &self.incomplete);
        if let Some(rated) = &self.rated {
            rated.outline(title, outline);
        }
        outline.section(format!("{title} counts")).facts(&self.counts);
    }

    pub fn purged(self, purge: &Purge<'_>) -> Self {
        Self {
            model: self.model,
            labels: Vec::new(),
            asked: self.asked,
            judged: self.judged,
            calls: self.calls,
            cost_usd: self.cost_usd,
            incomplete: purge::blank(self.incomplete),
            rated: self.rated.map(Rated::purged),
            counts: self.counts.map(|counts| purge.counts(counts)),
        }
    }
}

impl Rated {
    /// It goes on in the section `title`, which has been begun.
    pub fn outline(&self, title: &str, outline: &mut Outline<'_>) {
        outline.fact("reused", self.reused).fact("hidden", &self.hidden);
        if let Some(agreement) = self.agreement {
            outline.figures(self.judges.iter().map(|(judge, usage)| Line { judge, usage }));
            outline.section(format!("{title} agreement")).facts(agreement);
            outline.fact("unscorable", self.unscorable).fact("decided by the operator", self.reviewed);
        }
    }

    /// How far the raters agreed, in words, if there are several.
    pub fn disputes(&self) -> Option<String> {
        let Agreement { rows, agreed, kappa } = self.agreement?;
        let mut words = format!("the raters agreed on {agreed} of {rows}");
        if let Some(kappa) = kappa {
            words += &format!(" (kappa {kappa:.2})");
        }
        if self.unscorable > 0 {
            words += &format!(", which leaves {} unscorable", self.unscorable);
        }
        Some(words)
    }

    pub fn purged(self) -> Self {
        let Self { reused, agreement, unscorable, reviewed, judges, hidden: _ } = self;
        Self { reused, agreement, unscorable, reviewed, judges, hidden: Vec::new() }
    }
}
