//! The PostgreSQL engine, whose one-row `lease` table decides which coordinator leads.

mod tls;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use postgres::{Client, Statement};

use super::LEASE;
use super::engine::{Cell, Claim, Engine, Row, cells};
use super::schema::MIGRATIONS;

/// The lease runs on the database's clock, so the coordinators' own need not agree.
const NOW_MS: &str = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)";

const FOUNDATION: &str = "
    CREATE TABLE lease (format BIGINT NOT NULL, number BIGINT NOT NULL, holder TEXT NOT NULL, expires_ms BIGINT NOT NULL);
    INSERT INTO lease VALUES (0, 0, '', 0);
";
const APPEND_ONLY: &str = "
    CREATE FUNCTION refuse_rewrite() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'events are append-only'; END $$;
    CREATE TRIGGER events_are_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events EXECUTE FUNCTION refuse_rewrite();
";

pub(super) struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
}

impl Postgres {
    pub fn connect(url: &str, password: Option<&str>, create: bool) -> anyhow::Result<Self> {
        let (mut config, tls) = tls::configure(url)?;
        if let Some(password) = password {
            config.password(password);
        }
        let patience = Duration::from_secs(5);
        config
            .connect_timeout(patience)
            .tcp_user_timeout(patience)
            .keepalives_idle(patience)
            .application_name("lantern");
        let client = config.connect(tls).map_err(explain).context("cannot reach the ledger's database")?;
        let mut engine = Self { client, statements: HashMap::new() };
        // Whatever the server's default, a commit must be on disk.
        engine.batch(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        )?;
        engine.migrate(create)?;
        Ok(engine)
    }

    fn format(&mut self) -> anyhow::Result<Option<usize>> {
        if self.query("SELECT count(to_regclass('lease'))", &[])?[0].int(0)? == 0 {
            return Ok(None);
        }
        Ok(Some(
            self.query("SELECT format FROM lease", &[])?.first().context("the lease is missing")?.int(0)?.try_into()?,
        ))
    }

    fn migrate(&mut self, create: bool) -> anyhow::Result<()> {
        match self.format()? {
            None => ensure!(create, "the database holds no ledger; check the URL, or restore it from a backup"),
            Some(_) if create => {
                let used =
                    self.query("SELECT count(*) FROM (SELECT 1 FROM events LIMIT 1) AS one", &[])?[0].int(0)? > 0;
                ensure!(!used, "the database already holds a ledger; for a standby, copy the leader's home instead");
            }
            Some(format) if format == MIGRATIONS.len() => return Ok(()),
            Some(_) => {}
        }
        self.batch("BEGIN; SELECT pg_advisory_xact_lock(hashtext('lantern migration'))")?;
        let found = self.format()?;
        let Some(pending) = MIGRATIONS.get(found.unwrap_or(0)..) else {
            bail!("the ledger's format is newer than this lantern knows ({}); upgrade lantern", MIGRATIONS.len());
        };
        pending.iter().try_for_each(|step| self.batch(&step.replace("INTEGER", "BIGINT")))?;
        if found.is_none() {
            self.batch(&format!("{FOUNDATION}{APPEND_ONLY}"))?;
        }
        self.batch(&format!("UPDATE lease SET format = {}; COMMIT", MIGRATIONS.len()))
    }

    fn prepared(&mut self, sql: &str) -> anyhow::Result<Statement> {
        if !self.statements.contains_key(sql) {
            let statement = self.client.prepare(&sql.replace('?', "$")).map_err(explain)?;
            self.statements.insert(sql.to_owned(), statement);
        }
        Ok(self.statements[sql].clone())
    }
}

/// The server's own words, where it spoke.
fn explain(error: postgres::Error) -> anyhow::Error {
    error.as_db_error().map(|said| anyhow!("{}", said.message())).unwrap_or_else(|| error.into())
}

impl ToSql for Cell {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut bytes::BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn bound(params: &[Cell]) -> Vec<&(dyn ToSql + Sync)> {
    params.iter().map(|cell| cell as &(dyn ToSql + Sync)).collect()
}

impl Engine for Postgres {
    fn execute(&mut self, sql: &str, params: &[Cell]) -> anyhow::Result<u64> {
        let statement = self.prepared(sql)?;
        self.client.execute(&statement, &bound(params)).map_err(explain)
    }

    fn query(&mut self, sql: &str, params: &[Cell]) -> anyhow::Result<Vec<Row>> {
        // PostgreSQL's text cannot hold a NUL, so nothing stored equals such a parameter.
        if params.iter().any(|cell| matches!(cell, Cell::Text(text) if text.contains('\0'))) {
            return Ok(Vec::new());
        }
        let statement = self.prepared(sql)?;
        let cell = |row: &postgres::Row, index: usize| match *row.columns()[index].type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index).map(Cell::from),
            _ => row.try_get::<_, Option<String>>(index).map(Cell::from),
        };
        let rows = self.client.query(&statement, &bound(params)).map_err(explain)?;
        rows.iter()
            .map(|row| Ok(Row((0..row.len()).map(|index| cell(row, index)).collect::<Result<_, _>>()?)))
            .collect()
    }

    fn batch(&mut self, sql: &str) -> anyhow::Result<()> {
        self.client.batch_execute(sql).map_err(explain)
    }

    fn begin(&mut self) -> anyhow::Result<()> {
        // A leader that is paused inside a transaction holds the lease's row. This ends its session.
        self.batch(&format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = {}", LEASE.as_millis()))
    }

    fn begin_reading(&mut self) -> anyhow::Result<()> {
        self.batch("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn fence(&mut self, lease: Option<i64>) -> anyhow::Result<bool> {
        let Some(lease) = lease else { return self.batch("SELECT 1 FROM lease FOR UPDATE").map(|()| true) };
        let renew = format!("UPDATE lease SET expires_ms = {NOW_MS} + {} WHERE number = ?1", LEASE.as_millis());
        Ok(self.execute(&renew, cells![lease])? == 1)
    }

    fn claim(&mut self, holder: &str) -> anyhow::Result<Claim> {
        // The number follows the clock too, so that it still rises after the database is restored.
        let claim = format!(
            "UPDATE lease SET number = greatest(number + 1, {NOW_MS}), holder = ?1, expires_ms = {NOW_MS} + {}
             WHERE holder = ?1 OR expires_ms < {NOW_MS} RETURNING number",
            LEASE.as_millis()
        );
        match self.query(&claim, cells![holder])?.first() {
            Some(won) => Ok(Claim::Won(won.int(0)?)),
            None => Ok(Claim::HeldBy(
                self.query("SELECT holder FROM lease", &[])?.first().context("the lease is missing")?.string(0)?,
            )),
        }
    }

    fn resign(&mut self, lease: i64) -> anyhow::Result<()> {
        self.execute("UPDATE lease SET expires_ms = 0 WHERE number = ?1", cells![lease]).map(drop)
    }

    fn is_shared(&self) -> bool {
        true
    }

    /// The server does its own.
    fn checkpoint(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    /// The server reports a damaged page when the chain is read.
    fn check(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}
