//! For `lantern check`: asking the connected agents whether what the jobs name exists.

use std::collections::HashMap;

use lantern_jobs::job::{Job, Kind};
use lantern_jobs::names::{PeerName, Target};
use lantern_jobs::period::Period;
use lantern_jobs::{sql, stores};
use lantern_proto::v1::answer::Answer;
use lantern_proto::v1::ask::Question;
use lantern_proto::v1::inspect::Subject;
use lantern_proto::v1::{self};
use tonic::{Code, Status};

use super::Api;

type Schemas = HashMap<Target, Result<Vec<v1::Table>, Status>>;

impl Api {
    pub async fn inspect_jobs(&self) -> Result<v1::Findings, Status> {
        let status = self.status().await?;
        let agents: Vec<PeerName> = status.agents.iter().filter_map(|agent| agent.name.parse().ok()).collect();
        // Those about one job are errors below.
        let mut warnings: Vec<String> = status
            .warnings
            .into_iter()
            .filter(|warning| !warning.contains(" offers no store ") && !warning.contains(" offers no command "))
            .collect();
        warnings
            .extend(status.agents.into_iter().filter_map(|agent| Some(format!("{}: {}", agent.name, agent.error?))));
        let (mut errors, mut schemas) = (Vec::new(), Schemas::new());
        for job in self.coordinator.catalog().jobs.values().flatten() {
            for fault in self.inspect(job, &agents, &mut schemas).await {
                match fault.code() {
                    Code::InvalidArgument => errors.push(format!("jobs/{}.toml: {}", job.name, fault.message())),
                    Code::NotFound => {}
                    _ => warnings.push(format!("not checked against the agent: {}", fault.message())),
                }
            }
        }
        let warnings = warnings.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect();
        Ok(v1::Findings { errors, warnings })
    }

    async fn inspect(&self, job: &Job, agents: &[PeerName], schemas: &mut Schemas) -> Vec<Status> {
        let subject = match &job.kind {
            Kind::Command(spec) => spec
                .command
                .clone()
                .map(|name| Subject::Command(v1::CommandWork { name, params: job.params(&Default::default()) })),
            Kind::Writeback(spec) => Some(Subject::WritebackSpecJson(serde_json::json!(spec).to_string())),
            _ => return self.inspect_sql(job, schemas).await,
        };
        let mut faults = Vec::new();
        for (agent, subject) in agents.iter().filter(|agent| job.touches(agent)).zip(subject.iter().cycle()) {
            faults.extend(self.look(agent, subject.clone()).await.err());
        }
        // A job that only runs by hand may leave a parameter to `--param`.
        let by_hand = matches!(job.trigger, lantern_jobs::job::Trigger::ByHand);
        faults.retain(|fault| !(by_hand && fault.message().contains("needs the parameter")));
        faults
    }

    async fn look(&self, agent: &PeerName, subject: Subject) -> Result<Answer, Status> {
        let session = match self.coordinator.links.session(agent) {
            Some(session) => session,
            None => self.reach(agent).await?.0,
        };
        self.ask(&session, Question::Inspect(v1::Inspect { subject: Some(subject) })).await
    }

    async fn inspect_sql(&self, job: &Job, schemas: &mut Schemas) -> Vec<Status> {
        let mut stores = Vec::new();
        for store in job.snapshots() {
            if !schemas.contains_key(store) {
                let answer = self.look(&store.agent, Subject::Store(store.name.clone())).await;
                schemas.insert(
                    store.clone(),
                    answer.map(|answer| if let Answer::Columns(found) = answer { found.tables } else { Vec::new() }),
                );
            }
            match &schemas[store] {
                Ok(tables) => stores.push((store.clone(), tables.clone())),
                Err(fault) => return vec![fault.clone()],
            }
        }
        let statements = job.kind.statements();
        let prepared = self.coordinator.blocking(move |_| prepare(&stores, &statements)).await;
        prepared.map_or_else(|fault| vec![fault], |faults| faults.into_iter().map(Status::invalid_argument).collect())
    }
}

/// Prepares each statement against empty tables that have the stores' columns.
fn prepare(schemas: &[(Target, Vec<v1::Table>)], statements: &[(String, String)]) -> anyhow::Result<Vec<String>> {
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
            uri: format!("{}?immutable=1", sql::file_uri(&path)),
            zone: jiff::tz::TimeZone::UTC,
        });
    }
    let database = stores::open(&empty, &lantern_jobs::stop::Stop::never())?;
    let period = Period { since: jiff::Timestamp::UNIX_EPOCH, until: jiff::Timestamp::UNIX_EPOCH };
    let faults = statements.iter().filter_map(|(key, text)| match sql::prepare(&database, text, period) {
        Ok(statement) => (!statement.readonly()).then(|| format!("{key}: it can only read; write a SELECT")),
        // The stand-in tables have no indexes, and none is virtual.
        Err(cause) => Some(format!("{key}: {cause}"))
            .filter(|fault| !fault.contains("is not a function") && !fault.contains("no such index")),
    });
    Ok(faults.collect())
}
