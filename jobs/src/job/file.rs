//! Reading `jobs/NAME.toml`.

use std::sync::Arc;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use lantern_base::config::{Invalid, Scalar, Source, one_or_many};
use lantern_base::moment;
use lantern_base::names::{JobName, Target};
use lantern_base::span::Span;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toml::de::DeTable;

use super::{CatchUp, Followed, Host, Job, On, Overlap, Trigger};
use crate::calendar::Calendar;
use crate::chain::RowsFile;
use crate::kind::Kind;
use crate::kinds::{self, Listed};

/// The keys of `Shared`. Every other key belongs to the job's kind.
#[rustfmt::skip]
const SHARED_KEYS: [&str; 20] = [
    "kind", "agent", "cron", "every", "at", "after", "timezone", "window", "overlap", "catch_up", "deadline",
    "timeout", "grace", "retries", "alert", "alert_after", "send", "period", "since", "tables",
];
/// As many as SQLite attaches to one connection.
pub const MOST_STORES: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Shared {
    #[schemars(with = "Option<String>")]
    kind: Option<KindName>,
    /// The agent that a command or write-back runs on, or a glob for one run on each.
    agent: Option<String>,
    /// Five fields, or six with seconds first.
    cron: Option<String>,
    /// At each multiple of this duration since the Unix epoch.
    every: Option<Span>,
    /// Once, at this time.
    at: Option<Scalar>,
    after: Option<After>,
    /// An IANA name.
    timezone: Option<String>,
    /// Such as "23:00-06:00". A due run waits for it to open.
    window: Option<String>,
    /// What a due time does while an earlier run is running. `skip` unless set.
    overlap: Option<Overlap>,
    /// Which of the times missed while either side was down still run. `last` unless set.
    catch_up: Option<CatchUp>,
    /// Skip a run that cannot start within this long of its time.
    deadline: Option<Span>,
    /// The longest that an attempt may take. 1h unless set, or 12h for a readout or an experiment.
    timeout: Option<Span>,
    /// How long a program has to save its work after a timeout or a cancel. 10s unless set.
    grace: Option<Span>,
    /// How many more attempts follow one that did not succeed.
    retries: Option<u32>,
    /// Channels told of a failure, a recovery, and a run that is overdue.
    #[serde(default, deserialize_with = "one_or_many")]
    alert: Vec<String>,
    /// How many runs in a row must go wrong before that is alerted. 1 unless set.
    alert_after: Option<u32>,
    /// Channels that get every result.
    #[serde(default, deserialize_with = "one_or_many")]
    send: Vec<String>,
    /// How long before the scheduled time `:since` is.
    period: Option<Span>,
    /// A fixed `:since`.
    since: Option<Scalar>,
    /// More tables for its SQL on the bench, each a CSV or JSON Lines file.
    #[serde(default)]
    #[schemars(with = "Option<std::collections::BTreeMap<String, RowsFile>>")]
    tables: IndexMap<String, RowsFile>,
}

struct KindName(&'static Listed);

impl<'de> Deserialize<'de> for KindName {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        kinds::named(&name).map(Self).ok_or_else(|| serde::de::Error::unknown_variant(&name, kinds::NAMES))
    }
}

/// Follows a job's runs, or each change to a flag or file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct After {
    /// The job whose runs are followed.
    job: Option<JobName>,
    /// Which of its runs. `success` unless set.
    on: Option<On>,
    /// Whether a program gets that run's files in $LANTERN_IN. True unless set.
    files: Option<bool>,
    /// In place of `job`: a flag or a file, as AGENT/NAME.
    change: Option<Target>,
    /// How long afterwards. A list gives one run for each.
    #[serde(default, deserialize_with = "one_or_many")]
    delay: Vec<Span>,
}

impl Job {
    pub fn parse(name: JobName, text: &str, default_zone: &TimeZone) -> anyhow::Result<Self> {
        let file = format!("jobs/{name}.toml");
        let source = Source { file: &file, text };
        let whole = DeTable::parse(text).map_err(|error| source.explain(&error, &[]))?;
        let explain = |error: toml::de::Error| source.explain(&error, &SHARED_KEYS);
        let shared = Shared::deserialize(part(&whole, |key| SHARED_KEYS.contains(&key))).map_err(explain)?;
        let Some(KindName(listed)) = shared.kind else { return Err(missing_kind(source, whole.get_ref())) };
        let kind = (listed.parse)(part(&whole, |key| !SHARED_KEYS.contains(&key))).map_err(explain)?;
        shared.into_job(name, text, kind, default_zone).map_err(|fault| fault.located(source))
    }
}

/// Some of the file's keys, each still with its position in the file.
fn part<'a>(whole: &Spanned<DeTable<'a>>, is_wanted: impl Fn(&str) -> bool) -> toml::de::Deserializer<'a> {
    let entries = whole.get_ref().iter().filter(|(key, _)| is_wanted(key.get_ref()));
    let table: DeTable<'a> = entries.map(|(key, value)| (key.clone(), value.clone())).collect();
    Spanned::new(whole.span(), table).into()
}

fn missing_kind(source: Source<'_>, table: &DeTable<'_>) -> anyhow::Error {
    let is_near = |key: &str| strsim::damerau_levenshtein(&key.to_lowercase(), "kind") <= 1 || key == "type";
    if let Some(key) = table.keys().find(|key| is_near(key.get_ref())) {
        let cause = format!("unknown key `{}`; the nearest known key is `kind`", key.get_ref());
        return source.error_at(key.span().start, cause);
    }
    let (last, others) = kinds::NAMES.split_last().expect("there are kinds");
    source.error_at(0, format!("the key `kind` is missing; set it to {} or {last}", others.join(", ")))
}

impl Shared {
    fn into_job(self, name: JobName, text: &str, kind: Arc<dyn Kind>, default_zone: &TimeZone) -> Result<Job, Invalid> {
        let zone =
            keyed("timezone", self.timezone.as_deref().map(moment::zone))?.unwrap_or_else(|| default_zone.clone());
        let trigger = self.trigger(&zone)?;
        kind.check(self.agent.is_some())?;
        if kind.may_undo() && !matches!(trigger.followed(), Some(Followed::Change(_))) {
            let cause = "`act` undoes the change that a readout follows; add after = { change = \"AGENT/NAME\" }";
            return Err(Invalid::new("act", cause));
        }
        for (key, span) in [("timeout", self.timeout), ("deadline", self.deadline), ("period", self.period)] {
            if span.is_some_and(|span| span.ms() == 0) {
                return Err(Invalid::new(
                    key,
                    format!("`{key}` must be longer than nothing; leave it out for the default"),
                ));
            }
        }
        let alert_after = self.failures_before_an_alert(&trigger)?;
        let host = match self.agent {
            None => Host::Bench,
            Some(pattern) if pattern.contains(['*', '?']) => Host::Group(pattern),
            Some(agent) => Host::Agent(agent.parse().map_err(|cause| Invalid::new("agent", cause))?),
        };
        check_tables(&self.tables, &*kind)?;
        let defaults = kind.defaults();
        let job = Job {
            name,
            source: text.to_owned(),
            trigger,
            window: keyed("window", self.window.as_deref().map(str::parse))?,
            overlap: self.overlap.unwrap_or_default(),
            catch_up: self.catch_up.unwrap_or_default(),
            deadline: self.deadline.or(defaults.deadline),
            timeout: self.timeout.unwrap_or(defaults.timeout),
            grace: self.grace.unwrap_or(Span::seconds(10)),
            retries: self.retries.unwrap_or(0),
            alert: self.alert,
            alert_after,
            send: self.send,
            period: self.period.or(defaults.period),
            since: keyed("since", self.since.map(|since| moment::parse(&since.0, &zone)))?,
            tables: self.tables,
            wants_files: self.after.is_none_or(|after| after.files != Some(false)),
            zone,
            host,
            kind,
        };
        distinct_stores(job.snapshots())?;
        if !job.has_database()
            && let Some((key, _)) = job.kind.statements().first()
        {
            return Err(Invalid::new(key, "SQL needs a store to read; add snapshot = [\"AGENT/STORE\"], or [tables]"));
        }
        Ok(job)
    }

    fn failures_before_an_alert(&self, trigger: &Trigger) -> Result<u32, Invalid> {
        let cause = match self.alert_after {
            None => return Ok(1),
            Some(0) => "`alert_after` counts failures in a row, so it must be at least 1",
            Some(_) if self.alert.is_empty() => "`alert_after` needs `alert`, the channels to tell",
            Some(2..) if trigger.at().is_some() => "a job with `at` runs once, so it would never alert; remove it",
            Some(failures) => return Ok(failures),
        };
        Err(Invalid::new("alert_after", cause))
    }

    fn trigger(&self, zone: &TimeZone) -> Result<Trigger, Invalid> {
        let at = keyed("at", self.at.as_ref().map(|at| moment::parse(&at.0, zone)))?;
        let cron = keyed("cron", self.cron.as_deref().map(|text| Calendar::cron(text, zone)))?;
        let every = keyed("every", self.every.map(Calendar::every))?;
        match (cron, every, at, &self.after) {
            (None, None, None, None) => Ok(Trigger::ByHand),
            (Some(calendar), None, None, None) | (None, Some(calendar), None, None) => Ok(Trigger::Repeating(calendar)),
            (None, None, Some(at), None) => Ok(Trigger::At(at)),
            (None, None, at, Some(after)) => after.trigger(at),
            (cron, ..) => Err(Invalid::new(
                if cron.is_some() { "cron" } else { "every" },
                "a job has one of `cron`, `every`, `at` and `after`, or the last two together; remove one",
            )),
        }
    }
}

impl After {
    fn trigger(&self, at: Option<jiff::Timestamp>) -> Result<Trigger, Invalid> {
        let followed = match (&self.job, &self.change) {
            (Some(job), None) => Followed::Job(job.clone(), self.on.unwrap_or_default()),
            (None, Some(_)) if self.on.is_some() || self.files.is_some() => {
                return Err(Invalid::new(
                    "after",
                    "`on` and `files` go with `job`; a change is followed if it succeeds",
                ));
            }
            (None, Some(target)) => Followed::Change(target.clone()),
            _ => return Err(Invalid::new("after", "`after` needs either `job` or `change`")),
        };
        if at.is_some() && self.delay.len() > 1 {
            return Err(Invalid::new("after", "with `at` the job runs once, so give one `delay`"));
        }
        let mut delays = if self.delay.is_empty() { vec![Span::default()] } else { self.delay.clone() };
        delays.sort_by_key(|delay| delay.ms());
        delays.dedup_by_key(|delay| delay.ms());
        Ok(Trigger::After { followed, delays, at })
    }
}

fn keyed<T>(key: &str, value: Option<anyhow::Result<T>>) -> Result<Option<T>, Invalid> {
    value.transpose().map_err(|cause| Invalid::new(key, cause))
}

fn check_tables(tables: &IndexMap<String, RowsFile>, kind: &dyn Kind) -> Result<(), Invalid> {
    if !tables.is_empty() && kind.statements().is_empty() {
        let cause = "[tables] is for SQL on the bench, and this job has none; a write-back takes its rows as `input`";
        return Err(Invalid::new("tables", cause));
    }
    for (index, (name, file)) in tables.iter().enumerate() {
        let refuse = |cause: String| Err(Invalid::new(format!("tables.{name}"), cause));
        if SHARED_KEYS.contains(&name.as_str()) && file.as_path().is_some_and(|path| path.extension().is_none()) {
            return refuse(format!("`{name}` is read as a table here; a job's own keys go above its first [table]"));
        }
        if tables.keys().take(index).any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            return refuse(format!("there are two tables named {name}, since SQL ignores case; rename one"));
        }
        if file.to_string().trim().is_empty() {
            return refuse(format!("the table {name} names no file"));
        }
    }
    Ok(())
}

fn distinct_stores(stores: &[Target]) -> Result<(), Invalid> {
    if stores.len() > MOST_STORES {
        return Err(Invalid::new("snapshot", format!("a job can read at most {MOST_STORES} stores; split it in two")));
    }
    match stores.iter().enumerate().find(|(index, store)| stores[..*index].contains(store)) {
        Some((_, store)) => Err(Invalid::new("snapshot", format!("{store} is listed twice"))),
        None => Ok(()),
    }
}
