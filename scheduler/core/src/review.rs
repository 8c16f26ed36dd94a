//! A run that waits for the operator's labels. The ledger has how far the review has come. The rows, and the work
//! that was set aside, lie in the run's folder, where `purge`, retention and `backup` reach them.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use lantern_base::durable;
use lantern_base::names::RunId;
use lantern_host::dispatch::Dispatch;
use lantern_host::run_folder::RunFolder;
use lantern_jobs::review::{Dispute, Held, Labels, Reviewed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const DISPUTES_FILE: &str = "disputes.json";
const WORK_FILE: &str = "held.json";
const CAVEATS_FILE: &str = "caveats.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Review {
    /// The dispatch whose folder has the rows.
    pub dispatch: u32,
    /// How many disputes there are.
    pub rows: u32,
    pub labels: Labels,
}

impl Review {
    pub fn rows_left(&self) -> usize {
        (self.rows as usize).saturating_sub(self.labels.len())
    }

    pub fn disputes(&self, home: &Path, run: &RunId) -> anyhow::Result<Vec<Dispute>> {
        read(&self.folder(home, run).record(DISPUTES_FILE))
    }

    /// What the tables of its snapshots lacked. The dispatch that finishes it takes none of its own.
    pub fn caveats(&self, home: &Path, run: &RunId) -> anyhow::Result<Vec<String>> {
        read(&self.folder(home, run).record(CAVEATS_FILE))
    }

    /// Whether its rows are in this home.
    pub fn is_in(&self, home: &Path, run: &RunId) -> bool {
        self.folder(home, run).record(DISPUTES_FILE).exists()
    }

    /// Gives a new dispatch the files of the one that was held, which stays whole in case this one is lost.
    pub fn reopen(&self, home: &Path, run: &RunId, into: &RunFolder) -> anyhow::Result<Reviewed> {
        let held = self.folder(home, run);
        let work = read(&held.record(WORK_FILE))?;
        for (name, _) in held.files()? {
            let from = held.out().join(&name);
            let to = into.out().join(&name);
            durable::private_folder(durable::folder_of(&to))?;
            let linked = fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop));
            linked.with_context(|| format!("cannot copy {}", from.display()))?;
        }
        Ok(Reviewed { work, labels: self.labels.clone() })
    }

    fn folder(&self, home: &Path, run: &RunId) -> RunFolder {
        RunFolder::of(home, &Dispatch { run: run.clone(), number: self.dispatch })
    }
}

pub fn set_aside(held: &Held, caveats: &[String], folder: &RunFolder) -> anyhow::Result<()> {
    write(&folder.record(CAVEATS_FILE), &caveats)?;
    write(&folder.record(WORK_FILE), &held.work)?;
    write(&folder.record(DISPUTES_FILE), &held.disputes)
}

fn write(path: &Path, value: &impl Serialize) -> anyhow::Result<()> {
    durable::write_with(path, durable::PRIVATE, |file| {
        let mut file = BufWriter::new(file);
        serde_json::to_writer(&mut file, value)?;
        Ok(file.flush()?)
    })
}

fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let parse = || anyhow::Ok(serde_json::from_reader(BufReader::new(File::open(path)?))?);
    parse().with_context(|| format!("cannot read {}, which was set aside for the review", path.display()))
}
