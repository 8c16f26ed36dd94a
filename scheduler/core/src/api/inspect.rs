//! For `lantern check`: asking the connected agents whether what the jobs name exists.

use std::collections::HashMap;

use lantern_base::config::{self, Invalid};
use lantern_base::names::{PeerName, Target};
use lantern_jobs::job::{Job, Trigger};
use lantern_jobs::period::Period;
use lantern_jobs::{sql, stores};
use lantern_proto::v1;
use lantern_proto::v1::answer::Answer;
use lantern_proto::v1::ask::Question;
use lantern_proto::v1::inspect::Subject;
use tonic::{Code, Status};

use super::Api;
use crate::engine::{Offering, Warning};
use crate::{catalog, input};

type Schemas = HashMap<Target, Result<Vec<v1::Table>, Status>>;
/// What is wrong, with the key of the job file that it is about.
type Fault = (String, Status);

/// Errors that come of the stand-in tables, which have no indexes, are never virtual, and leave out SQLite's own.
const STAND_IN_GAPS: [&str; 4] = ["is not a function", "no such index", "sqlite_sequence", "sqlite_stat"];

impl Api {
    pub async fn inspect_jobs(&self) -> Result<v1::Findings, Status> {
        // Asking the agents makes errors of these, with their files and lines.
        let is_asked =
            |warning: &Warning| matches!(warning, Warning::Unoffered { what: Offering::Store | Offering::Command, .. });
        let status = self.status_with(move |warning| !is_asked(warning)).await?;
        let agents: Vec<PeerName> = status.agents.iter().filter_map(|agent| agent.name.parse().ok()).collect();
        let mut warnings = status.warnings;
        warnings
            .extend(status.agents.into_iter().filter_map(|agent| Some(format!("{}: {}", agent.name, agent.error?))));
        let mut errors = Vec::new();
        let mut schemas = Schemas::new();
        for job in self.coordinator.catalog().jobs.values().flatten() {
            for (key, fault) in self.inspect(job, &agents, &mut schemas).await {
                match fault.code() {
                    Code::InvalidArgument => errors.push(catalog::located(job, &Invalid::new(key, fault.message()))),
                    // The status already warns of an agent that has not joined.
                    Code::NotFound => {}
                    _ => warnings.push(format!("not checked against the agent: {}", fault.message())),
                }
            }
        }
        let warnings = warnings.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect();
        Ok(v1::Findings { errors, warnings })
    }

    async fn inspect(&self, job: &Job, agents: &[PeerName], schemas: &mut Schemas) -> Vec<Fault> {
        let Some((key, subject)) = job.kind.inspection() else { return self.inspect_sql(job, schemas).await };
        let mut input_json = None;
        // The file may be yet to come, as when an audit's findings are copied to it.
        if let Some(path) = job.kind.input().filter(|path| config::resolve(&self.coordinator.home, path).exists()) {
            let path = path.to_owned();
            match self.coordinator.blocking(move |coordinator| Ok(input::encode(&coordinator.home, &path))).await {
                Ok(Ok(json)) => input_json = Some(json),
                Ok(Err(cause)) => return vec![("input".into(), Status::invalid_argument(format!("{cause:#}")))],
                Err(fault) => return vec![("input".into(), fault)],
            }
        }
        let asked = v1::Inspect { subject: Some(subject), input_json };
        let mut faults = Vec::new();
        for agent in agents.iter().filter(|agent| job.touches(agent)) {
            faults.extend(self.look(agent, asked.clone()).await.err().map(|fault| {
                let about = ["store", "sql"].into_iter().find(|key| is_about(fault.message(), key));
                (about.unwrap_or(key).to_owned(), fault)
            }));
        }
        // A job that only runs by hand may leave a parameter to `--param`.
        let by_hand = matches!(job.trigger, Trigger::ByHand);
        faults.retain(|(_, fault)| !(by_hand && fault.message().contains("needs the parameter")));
        faults
    }

    async fn look(&self, agent: &PeerName, asked: v1::Inspect) -> Result<Answer, Status> {
        let session = match self.coordinator.links.session(agent) {
            Some(session) => session,
            None => self.reach(agent).await?.0,
        };
        let answer = self.ask(&session, Question::Inspect(asked)).await;
        answer.map_err(|fault| match fault.code() {
            Code::InvalidArgument => Status::invalid_argument(format!("on {agent}: {}", fault.message())),
            _ => fault,
        })
    }

    async fn inspect_sql(&self, job: &Job, schemas: &mut Schemas) -> Vec<Fault> {
        let mut stores = Vec::new();
        let mut missing = Vec::new();
        for store in job.snapshots() {
            if !schemas.contains_key(store) {
                let asked = v1::Inspect { subject: Some(Subject::Store(store.name.clone())), input_json: None };
                let answer = self.look(&store.agent, asked).await;
                schemas.insert(
                    store.clone(),
                    answer.map(|answer| if let Answer::Columns(found) = answer { found.tables } else { Vec::new() }),
                );
            }
            match &schemas[store] {
                Ok(tables) => stores.push((store.clone(), tables.clone())),
                Err(fault) => missing.push(("snapshot".to_owned(), fault.clone())),
            }
        }
        if !missing.is_empty() || stores.is_empty() {
            return missing;
        }
        let statements = job.kind.statements();
        let prepared = self.coordinator.blocking(move |_| prepare(&stores, &statements)).await;
        prepared.unwrap_or_else(|fault| vec![("snapshot".to_owned(), fault)])
    }
}

/// The agent sends only words, in which a write-back's fault names its key or its store.
fn is_about(fault: &str, key: &str) -> bool {
    [format!("`{key}`"), format!("offers no {key} "), format!("cannot open the {key} ")]
        .iter()
        .any(|words| fault.contains(words))
}

/// Prepares each statement against empty tables that have the stores' columns.
fn prepare(schemas: &[(Target, Vec<v1::Table>)], statements: &[(String, String)]) -> anyhow::Result<Vec<Fault>> {
    let folder = tempfile::tempdir()?;
    let mut empty = Vec::new();
    for (index, (target, tables)) in schemas.iter().enumerate() {
        let path = folder.path().join(index.to_string());
        let database = rusqlite::Connection::open(&path)?;
        database.execute_batch("PRAGMA synchronous = OFF; PRAGMA user_version = 1")?;
        for v1::Table { name, columns } in tables {
            let columns: Vec<String> = columns.iter().map(|column| sql::quote(column)).collect();
            database.execute(&format!("CREATE TABLE {} ({})", sql::quote(name), columns.join(", ")), [])?;
        }
        empty.push(stores::Store {
            target: target.clone(),
            contents: stores::sqlite::in_file(&path)?,
            zone: jiff::tz::TimeZone::UTC,
        });
    }
    let database = stores::open(&empty, &lantern_base::stop::Stop::never())?;
    let period = Period { since: jiff::Timestamp::UNIX_EPOCH, until: jiff::Timestamp::UNIX_EPOCH };
    let faults = statements.iter().filter_map(|(key, text)| {
        let cause = match sql::prepare(&database, text, period) {
            Ok(statement) if statement.readonly() => return None,
            Ok(_) => "it can only read; write a SELECT".to_owned(),
            Err(cause) => cause.to_string(),
        };
        let is_real = !STAND_IN_GAPS.iter().any(|gap| cause.contains(gap));
        is_real.then(|| (key.clone(), Status::invalid_argument(format!("{key}: {cause}"))))
    });
    Ok(faults.collect())
}
