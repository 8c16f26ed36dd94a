//! The snapshots that a run has taken, and how its reason and its result name them.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_base::stop::Stop;
use lantern_proto::v1::Outcome;

use super::ending::Ending;
use crate::period::Period;
use crate::rows::Table;
use crate::sources::{Source, Sources};
use crate::sql::Extension;
use crate::stores::{self, Database, Store};

pub struct Snapshots {
    stores: Vec<Store>,
    sources: Vec<Source>,
    tables: Vec<Table>,
    extensions: Vec<Extension>,
    /// `None` if the run looks at all time.
    period: Option<Period>,
    job_zone: TimeZone,
}

impl Snapshots {
    pub fn new(period: Period, job_zone: TimeZone) -> Self {
        let period = (period.since != Timestamp::UNIX_EPOCH).then_some(period);
        Self { stores: Vec::new(), sources: Vec::new(), tables: Vec::new(), extensions: Vec::new(), period, job_zone }
    }

    pub fn add(&mut self, store: Store, source: Source) {
        self.stores.push(store);
        self.sources.push(source);
    }

    pub fn add_table(&mut self, table: Table) {
        self.tables.push(table);
    }

    pub fn use_extensions(&mut self, extensions: Vec<Extension>) {
        self.extensions = extensions;
    }

    pub fn is_empty(&self) -> bool {
        self.stores.is_empty()
    }

    /// All of them on one connection, which can only read.
    pub fn open(&self, stop: &Stop) -> anyhow::Result<Database> {
        stores::open_with_tables(&self.stores, &self.tables, &self.extensions, stop)
    }

    /// The zone of the first store's timestamps.
    pub fn store_zone(&self) -> TimeZone {
        self.stores.first().map_or(TimeZone::UTC, |first| first.zone.clone())
    }

    /// Where and when the run looked, which "nothing found" must always say.
    pub fn in_words(&self) -> String {
        let each: Vec<String> = self.sources.iter().map(|source| self.source_in_words(source)).collect();
        let mut words = each.join(" and ");
        if self.is_empty() {
            let tables: Vec<String> = self.tables.iter().map(|table| format!("the table {}", table.name)).collect();
            words = tables.join(" and ");
        }
        if let Some(period) = self.period {
            words += &format!(", for {} to {}", self.local(period.since), self.local(period.until));
        }
        words
    }

    fn source_in_words(&self, source: &Source) -> String {
        format!("{} as of {}", source.store, self.local(source.taken_at))
    }

    /// What the stores' tables lack, such as bad lines. Every run's reason ends with these.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        self.stores.iter().filter_map(Store::caveat)
    }

    fn local(&self, time: Timestamp) -> String {
        moment::local(time, &self.job_zone)
    }

    /// For the run's result.
    pub fn sources(&self) -> Sources {
        let period = if self.is_empty() && self.tables.is_empty() { None } else { self.period };
        Sources { snapshots: self.sources.clone(), period }
    }

    /// For a run that ends before it has found anything. Its result names the snapshots that it took, if any.
    pub fn unfinished(&self, outcome: Outcome) -> Ending {
        if self.is_empty() { outcome.into() } else { Ending::with_result(outcome, &self.sources()) }
    }
}
