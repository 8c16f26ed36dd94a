//! The authorizer. SQLite tells it all that a statement could do, through triggers and cascades too, and it
//! allows updates to the writable columns and nothing else.

use std::sync::Arc;

use anyhow::anyhow;
use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::target::Target;

/// How the names of lantern's own temporary triggers start.
pub const OWN_PREFIX: &str = "lantern_";
/// The table under the view `input`.
pub const INPUT_TABLE: &str = "lantern_input";

/// What SQLite said that some statements could do.
#[derive(Debug, Clone, Default)]
pub struct Reach {
    /// By table, the columns updated.
    pub updates: IndexMap<String, IndexMap<String, Update>>,
    /// The tables in which allowed triggers insert or delete.
    pub rewrites: IndexSet<String>,
    /// One of the application's triggers writes something.
    pub by_trigger: bool,
    pub selects: bool,
    pub reads_input: bool,
    /// The columns of the input that are read, but for those in a join by name.
    pub input_columns: IndexSet<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Update {
    /// Only allowed triggers update a column that is not.
    pub writable: bool,
    /// The job's own statements update it.
    pub by_job: bool,
    pub by_trigger: bool,
}

impl Reach {
    pub fn add(&mut self, other: Self) {
        for (table, columns) in other.updates {
            columns.into_iter().for_each(|(column, update)| self.add_update(&table, column, update));
        }
        self.rewrites.extend(other.rewrites);
        self.by_trigger |= other.by_trigger;
        self.selects |= other.selects;
        self.reads_input |= other.reads_input;
        self.input_columns.extend(other.input_columns);
    }

    fn add_update(&mut self, table: &str, column: String, update: Update) {
        let known = self.updates.entry(table.into()).or_default().entry(column).or_insert(update);
        known.by_job |= update.by_job;
        known.by_trigger |= update.by_trigger;
    }

    /// Every table that is written in any way.
    pub fn tables(&self) -> IndexSet<&String> {
        self.updates.keys().chain(&self.rewrites).collect()
    }

    /// Without what the application's triggers do.
    pub fn of_the_job(&self) -> Self {
        let mut updates = self.updates.clone();
        updates.values_mut().for_each(|columns| columns.retain(|_, update| update.by_job));
        Self { updates, ..Self::default() }
    }

    pub fn updates_any(&self, table: &str, columns: &[String]) -> bool {
        let mut updated = self.updates.get(table).into_iter().flat_map(IndexMap::keys);
        updated.any(|updated| columns.iter().any(|column| column.eq_ignore_ascii_case(updated)))
    }
}

/// Whether the table's name makes it one in which a virtual table keeps its data.
pub fn belongs_to(table: &str, virtual_table: &str) -> bool {
    table.strip_prefix(virtual_table).is_some_and(|rest| rest.starts_with('_'))
}

#[derive(Debug, Default)]
struct Findings {
    reach: Reach,
    refusal: Option<String>,
}

/// Holds findings while it is enforced. At other times only lantern's own SQL runs.
pub struct Guard(Arc<Mutex<Option<Findings>>>);

impl Guard {
    /// `schema` is the name that the connection gives the store.
    pub fn install(connection: &mut Connection, target: &Target, schema: &str) -> anyhow::Result<Self> {
        let list = |kind: &str| -> rusqlite::Result<Vec<(String, String)>> {
            let mut query = connection.prepare("SELECT schema, name FROM pragma_table_list WHERE type = ?1")?;
            query.query_map([kind], |row| row.try_into())?.collect()
        };
        let virtual_tables =
            list("virtual")?.into_iter().filter(|(of, _)| of == schema).map(|(_, name)| name).collect();
        let rules =
            Rules { target: target.clone(), schema: schema.to_owned(), shadows: list("shadow")?, virtual_tables };
        let state = Arc::new(Mutex::new(None::<Findings>));
        let shared = state.clone();
        connection.authorizer(Some(move |context: AuthContext<'_>| {
            let mut findings = shared.lock();
            let Some(findings) = findings.as_mut() else { return Authorization::Allow };
            let Err(refusal) = rules.judge(&context, &mut findings.reach) else { return Authorization::Allow };
            findings.refusal.get_or_insert(refusal);
            Authorization::Deny
        }))?;
        Ok(Self(state))
    }

    /// Prepare and run a job's SQL only inside `work`: SQLite may prepare a statement again while running it.
    pub fn enforce<T>(&self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<(T, Reach)> {
        *self.0.lock() = Some(Findings::default());
        let done = work();
        let findings = self.0.lock().take().unwrap_or_default();
        match findings.refusal {
            Some(refusal) => Err(anyhow!("refused: {refusal}")),
            None => Ok((done?, findings.reach)),
        }
    }
}

struct Rules {
    target: Target,
    schema: String,
    /// The tables in which full-text and R-tree indexes keep their data, with their schemas.
    shadows: Vec<(String, String)>,
    /// Those of the store that is written.
    virtual_tables: Vec<String>,
}

impl Rules {
    fn judge(&self, context: &AuthContext<'_>, reach: &mut Reach) -> Result<(), String> {
        let only_updates = |deed: &str| Err(format!("a write-back may only update columns, not {deed}"));
        match context.action {
            AuthAction::Select | AuthAction::Recursive => reach.selects = true,
            AuthAction::Read { table_name, column_name } => {
                let temporary = context.database_name == Some("temp");
                reach.reads_input |= temporary && table_name == INPUT_TABLE;
                if temporary && table_name == "input" && !column_name.is_empty() {
                    reach.input_columns.insert(column_name.into());
                }
            }
            AuthAction::Function { function_name: name @ ("load_extension" | "fts3_tokenizer" | "optimize") } => {
                return only_updates(&format!("call {name}()"));
            }
            AuthAction::Function { .. } => {}
            // Full-text indexes ask for these two as they work.
            AuthAction::Pragma { pragma_name: "data_version" | "page_size", pragma_value: None } => {}
            AuthAction::Update { table_name, column_name } => {
                return self.write(context, table_name, Some(column_name), reach);
            }
            AuthAction::Insert { table_name } | AuthAction::Delete { table_name } => {
                return self.write(context, table_name, None, reach);
            }
            AuthAction::Pragma { pragma_name, .. } => return only_updates(&format!("run PRAGMA {pragma_name}")),
            AuthAction::Attach { .. } | AuthAction::Detach { .. } => {
                return only_updates("attach or detach a database");
            }
            AuthAction::Transaction { .. } | AuthAction::Savepoint { .. } => {
                return only_updates("control the transaction");
            }
            _ => return only_updates("change the schema or what is attached"),
        }
        Ok(())
    }

    /// `column` is that of an update. Without one, rows are inserted or deleted.
    fn write(
        &self,
        context: &AuthContext<'_>,
        table: &str,
        column: Option<&str>,
        reach: &mut Reach,
    ) -> Result<(), String> {
        let schema = context.database_name.unwrap_or_default();
        let trigger = context.accessor;
        // An index writes to its own tables with statements of its own. Defensive mode keeps all others out.
        let shadow = self.shadows.iter().any(|(of, name)| of == schema && name == table);
        if shadow || schema == "temp" && trigger.is_some_and(|name| name.starts_with(OWN_PREFIX)) {
            return Ok(());
        }
        // An extension need not declare all of its tables. Its statements come only after a trigger has written to it.
        let is_at_work = |owner: &String| reach.rewrites.contains(owner) || reach.updates.contains_key(owner);
        let mut owners = self.virtual_tables.iter().filter(|owner| belongs_to(table, owner));
        if trigger.is_none() && schema == self.schema && owners.any(is_at_work) {
            return Ok(());
        }
        if matches!(table, "sqlite_master" | "sqlite_temp_master") {
            return Err("a write-back may only update columns, not change the schema".into());
        }
        let deed = match (column, context.action) {
            (Some(column), _) => format!("update {table}.{column}"),
            (None, AuthAction::Insert { .. }) => format!("insert into {table}"),
            (None, _) => format!("delete from {table}"),
        };
        let store = &self.target.store.name;
        if schema != self.schema {
            return Err(format!("it would {deed} in {schema}, which is read-only; this job writes only to {store}"));
        }
        let writable = column.is_some_and(|column| self.target.is_writable(table, column));
        let allowed = |name: &str| self.target.allow_triggers.iter().any(|known| known.eq_ignore_ascii_case(name));
        if !writable && !trigger.is_some_and(allowed) {
            return Err(self.refusal(&deed, column.is_some(), trigger, reach));
        }
        reach.by_trigger |= trigger.is_some();
        match column {
            Some(column) => reach.add_update(
                table,
                column.into(),
                Update { writable, by_job: trigger.is_none(), by_trigger: trigger.is_some() },
            ),
            None => _ = reach.rewrites.insert(table.into()),
        }
        Ok(())
    }

    fn refusal(&self, deed: &str, updates: bool, trigger: Option<&str>, reach: &Reach) -> String {
        let place = format!("under [stores.{}] in agent.toml", self.target.store.name);
        let first = reach.updates.first().and_then(|(table, columns)| Some((table, columns.first()?.0)));
        let cause = first.map_or("the statement".into(), |(table, column)| format!("updating {table}.{column}"));
        let listed = if self.target.writable.is_empty() { "none".into() } else { self.target.writable.join(", ") };
        match trigger {
            Some(trigger) => format!(
                "{cause} fires the trigger {trigger}, which would {deed}; if it has to, add it to `allow_triggers` {place}"
            ),
            None if updates => {
                format!("it would {deed}, which is not writable (writable: {listed}); to allow it, list it {place}")
            }
            None => format!("it would {deed}, and a write-back may only update columns (writable: {listed})"),
        }
    }
}
