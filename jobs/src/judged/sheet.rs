//! A list of rows with every answer about each, from the raters' first labels to the file that keeps them.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::ensure;
use indexmap::{IndexMap, IndexSet};
use lantern_base::durable;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::blind::{self, Conclusions};
use super::panel::{Ask, OPERATOR, Panel};
use super::{ADDED, Agreement, Answer, Judged, Rated, UNSCORABLE, Usage};
use crate::review::{Dispute, Given, Labels};
use crate::sql::Row;

/// The `decided_by` of a label that all of several raters gave.
const AGREEMENT: &str = "agreement";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sheet {
    raters: Vec<String>,
    entries: Vec<Entry>,
    usage: IndexMap<String, Usage>,
    hidden: Vec<String>,
    /// The rows had no evidence but the record's own reason.
    pub saw_only_why: bool,
    /// What the operator is offered: the judges' `labels`, or else those that they gave.
    choices: IndexSet<String>,
    question: Option<String>,
    asks_operator: bool,
    /// Why a judge left rows unread, for each that did.
    faults: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Entry {
    row: Row,
    answers: IndexMap<String, Answer>,
    verdict: Verdict,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Verdict {
    /// A judge that was to label it did not.
    Unread,
    Agreed(String),
    /// The raters differ, and nobody has settled it.
    Disputed,
    Adjudicated {
        judge: String,
        label: String,
    },
    /// It waits for the operator, under this number.
    Queued(u32),
    Reviewed(Given),
}

impl Sheet {
    /// Asks each rater about every row, and then an adjudicator that is a judge about those in dispute.
    pub fn rate(rows: Vec<Row>, panel: Panel<'_>, conclusions: Conclusions<'_>, ask: Ask<'_>) -> anyhow::Result<Self> {
        let blinds = conclusions.find(&rows);
        ensure!(
            rows.iter().all(|row| row.keys().any(|column| !blinds.hidden.contains(column))),
            "a judge is not shown {}, which leaves it nothing to judge; select the evidence under another name",
            blinds.hidden.join(", ")
        );
        let unread = |row| Entry { row, answers: IndexMap::new(), verdict: Verdict::Unread };
        let mut sheet = Self {
            raters: panel.raters.to_vec(),
            entries: rows.into_iter().map(unread).collect(),
            hidden: blinds.hidden,
            saw_only_why: blinds.only_why,
            asks_operator: panel.adjudicator == Some(OPERATOR),
            ..Self::default()
        };
        for rater in panel.raters {
            sheet.consult(rater, &Verdict::Unread, ask)?;
        }
        for entry in &mut sheet.entries {
            entry.verdict = match entry.labels_of(panel.raters) {
                None => Verdict::Unread,
                Some(labels) if labels.iter().any(|label| *label != labels[0]) => Verdict::Disputed,
                Some(_) => Verdict::Agreed(entry.answers[0].label.clone()),
            };
        }
        if let Some(judge) = panel.adjudicator.filter(|_| !sheet.asks_operator) {
            sheet.consult(judge, &Verdict::Disputed, ask)?;
            for entry in sheet.entries.iter_mut().filter(|entry| entry.verdict == Verdict::Disputed) {
                entry.verdict = match entry.answers.get(judge) {
                    Some(answer) => Verdict::Adjudicated { judge: judge.to_owned(), label: answer.label.clone() },
                    None => Verdict::Unread,
                };
            }
        }
        Ok(sheet)
    }

    /// Asks a judge about the rows that stand at this verdict. It sees nothing of any other's answer.
    fn consult(&mut self, judge: &str, about: &Verdict, ask: Ask<'_>) -> anyhow::Result<()> {
        let entries: Vec<&mut Entry> = self.entries.iter_mut().filter(|entry| entry.verdict == *about).collect();
        let shown: Vec<Row> = entries.iter().map(|entry| blind::without(&self.hidden, &entry.row)).collect();
        let rating = ask(judge, &shown)?;
        for (entry, answer) in entries.into_iter().zip(rating.answers) {
            entry.answers.extend(answer.map(|answer| (judge.to_owned(), answer)));
        }
        self.usage.insert(judge.to_owned(), rating.usage);
        self.choices.extend(rating.choices);
        self.question = self.question.take().or(rating.question);
        let whose = if self.raters.len() > 1 { format!("{judge}: ") } else { String::new() };
        self.faults.extend(rating.incomplete.map(|cause| format!("{whose}{cause}")));
        Ok(())
    }

    /// Adds the rows that are the operator's to settle. Their order is a shuffle, since the rows' own can give the arm.
    pub fn queue(&mut self, sample: Option<&str>, disputes: &mut Vec<Dispute>) {
        if !self.asks_operator {
            return;
        }
        let choices = self.choices_for_operator();
        let disputed = self.entries.iter_mut().filter(|entry| entry.verdict == Verdict::Disputed);
        let mut disputed: Vec<_> = disputed.map(|entry| (blind::without(&self.hidden, &entry.row), entry)).collect();
        disputed.sort_by_cached_key(|(values, _)| *blake3::hash(json!(values).to_string().as_bytes()).as_bytes());
        for (values, entry) in disputed {
            let row = disputes.len() as u32 + 1;
            entry.verdict = Verdict::Queued(row);
            disputes.push(Dispute {
                row,
                sample: sample.map(str::to_owned),
                question: self.question.clone(),
                values,
                choices: choices.clone(),
            });
        }
    }

    fn choices_for_operator(&self) -> Vec<String> {
        let given = self.entries.iter().flat_map(|entry| entry.answers.values()).map(|answer| &answer.label);
        let mut unlisted: Vec<&String> = given.filter(|label| !self.choices.contains(*label)).collect();
        unlisted.sort();
        unlisted.dedup();
        self.choices.iter().chain(unlisted).cloned().collect()
    }

    /// Takes in the operator's labels.
    pub fn settle(&mut self, labels: &Labels) {
        for entry in &mut self.entries {
            if let Verdict::Queued(row) = entry.verdict
                && let Some(given) = labels.get(&row)
            {
                entry.verdict = Verdict::Reviewed(given.clone());
            }
        }
    }

    /// For each row, its label and who decided that.
    pub fn decisions(&self) -> impl Iterator<Item = Option<(&str, &str)>> {
        self.entries.iter().map(|entry| match (&entry.verdict, &self.raters[..]) {
            (Verdict::Agreed(label), [only]) => Some((label.as_str(), only.as_str())),
            (Verdict::Agreed(label), _) => Some((label.as_str(), AGREEMENT)),
            (Verdict::Adjudicated { judge, label }, _) => Some((label.as_str(), judge.as_str())),
            (Verdict::Reviewed(given), _) => Some((given.label.as_str(), OPERATOR)),
            (Verdict::Unread | Verdict::Disputed | Verdict::Queued(_), _) => None,
        })
    }

    /// The same labels alone, with "unscorable" for a dispute that nobody settled. Only an unread row has none.
    pub fn labels_or_unscorable(&self) -> impl Iterator<Item = Option<&str>> {
        self.decisions().zip(&self.entries).map(|(decision, entry)| {
            (entry.verdict != Verdict::Unread).then(|| decision.map_or(UNSCORABLE, |(label, _)| label))
        })
    }

    /// Without `counts`, which only a valid run has.
    pub fn summary(&self) -> Judged {
        let having = |wanted: fn(&Verdict) -> bool| self.entries.iter().filter(|entry| wanted(&entry.verdict)).count();
        let rated: Vec<Vec<String>> = self.entries.iter().filter_map(|entry| entry.labels_of(&self.raters)).collect();
        let agreement = (self.raters.len() > 1).then(|| Agreement::of(&rated));
        let usage = self.usage.values();
        let models: IndexSet<&str> = usage.clone().map(|usage| usage.model.as_str()).collect();
        Judged {
            model: Vec::from_iter(models).join(", "),
            labels: self.decisions().map(|decision| decision.map(|(label, _)| label.to_owned())).collect(),
            asked: self.entries.len(),
            judged: having(|verdict| *verdict != Verdict::Unread),
            calls: usage.clone().map(|usage| usage.calls).sum(),
            cost_usd: usage.clone().filter_map(|usage| usage.cost_usd).reduce(|sum, usd| sum + usd),
            incomplete: (!self.faults.is_empty()).then(|| self.faults.join("; ")),
            rated: Some(Rated {
                reused: usage.map(|usage| usage.reused).sum(),
                agreement,
                unscorable: having(|verdict| matches!(verdict, Verdict::Disputed | Verdict::Queued(_))),
                reviewed: having(|verdict| matches!(verdict, Verdict::Reviewed(_))),
                judges: self.usage.clone(),
                hidden: self.hidden.clone(),
            }),
            counts: None,
        }
    }

    /// As JSON Lines: each row's own columns, and then its labels.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        durable::write_with(path, durable::PRIVATE, |file| {
            let mut file = BufWriter::new(file);
            for (entry, decision) in self.entries.iter().zip(self.decisions()) {
                serde_json::to_writer(&mut file, &entry.line(decision))?;
                file.write_all(b"\n")?;
            }
            Ok(file.flush()?)
        })
    }
}

impl Entry {
    /// In lower case, to compare. `None` unless each of these judges gave one.
    fn labels_of(&self, raters: &[String]) -> Option<Vec<String>> {
        raters.iter().map(|rater| Some(self.answers.get(rater)?.label.to_lowercase())).collect()
    }

    fn line(&self, decision: Option<(&str, &str)>) -> Row {
        let mut line: Row = self.row.iter().map(|(column, value)| (self.free_name(column), value.clone())).collect();
        let by_judge = |part: fn(&Answer) -> &str| {
            Value::Object(self.answers.iter().map(|(judge, answer)| (judge.clone(), part(answer).into())).collect())
        };
        let reviewed_by = match &self.verdict {
            Verdict::Reviewed(given) => Some(given.by.as_str()),
            _ => None,
        };
        let added = [
            decision.map(|(label, _)| label).into(),
            by_judge(|answer| &answer.label),
            by_judge(|answer| answer.reason.as_deref().unwrap_or_default()),
            decision.map(|(_, by)| by).into(),
            reviewed_by.into(),
        ];
        line.extend(ADDED.map(str::to_owned).into_iter().zip(added));
        line
    }

    /// A column of the row's own that is named as an added one is numbered, as in a query's rows.
    fn free_name(&self, column: &str) -> String {
        if !ADDED.iter().any(|added| added.eq_ignore_ascii_case(column.trim())) {
            return column.to_owned();
        }
        (2..).map(|number| format!("{column}:{number}")).find(|name| !self.row.contains_key(name)).unwrap_or_default()
    }
}
