//! Write-backs against real SQLite files.

mod application;
mod computed;
mod extensions;
mod guard;
mod identity;
mod input;
mod kept;
mod labels;
mod locks;
mod random;
mod rehearsal;
mod relations;
mod sql;
mod undo;

use std::path::PathBuf;

use jiff::Timestamp;
use lantern_base::stop::Stop;
use rusqlite::Connection;
use serde_json::json;

use super::*;

const CARDS: &str = "
    CREATE TABLE lessons (id TEXT PRIMARY KEY, helped INTEGER DEFAULT 0);
    CREATE TABLE lookups (id INTEGER PRIMARY KEY, lesson TEXT, work, reply TEXT, repeats, outcome TEXT);
    INSERT INTO lessons (id) VALUES ('L1'), ('L4');
    INSERT INTO lookups (lesson, work, reply, repeats) VALUES
        ('L1', 'ok', NULL, 0), ('L1', NULL, 'That was wrong', 0), ('L4', 'ok', NULL, 2), ('L4', 'running', 'Did that work?', NULL);";
const SIGNALS: &str = "SELECT id AS key, work, reply AS message, repeats AS recurrences FROM lookups";
const COUNT_HELPED: &str =
    "UPDATE lessons SET helped = (SELECT count(*) FROM lookups WHERE lesson = lessons.id AND outcome = 'helped')";

struct Bed {
    folder: tempfile::TempDir,
    target: Target,
    input: Option<Input>,
    watch: Watch,
}

fn spec(keys: serde_json::Value) -> Spec {
    let mut keys = keys;
    keys["store"] = json!("cards");
    serde_json::from_value(keys).unwrap()
}

fn updates(statements: &[&str]) -> Spec {
    spec(json!({"sql": statements}))
}

fn outcome(signals: &str) -> Spec {
    spec(json!({"outcome": {"table": "lookups", "key": "id", "column": "outcome", "signals": signals}}))
}

impl Bed {
    fn new(schema: &str, writable: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        let store = Store { name: "cards".into(), path: folder.path().join("cards #1?.db"), timezone: None };
        let writable = writable.iter().map(|column| column.to_string()).collect();
        let target = Target { store, writable, ..Target::default() };
        let bed = Self { folder, target, input: None, watch: Watch::new(&Stop::never(), || Ok(())) };
        bed.execute(schema);
        bed
    }

    fn cards() -> Self {
        Self::new(CARDS, &["lookups.outcome", "lessons.helped"])
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn attach(&mut self, name: &str, schema: &str) {
        Connection::open(self.path(name)).unwrap().execute_batch(schema).unwrap();
        self.target.attached.push(Store { name: name.into(), path: self.path(name), timezone: None });
    }

    /// As it reaches the agent.
    fn give_input(&mut self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
        let sent = serde_json::to_string(&Input::read(&self.path(name)).unwrap()).unwrap();
        self.input = Some(serde_json::from_str(&sent).unwrap());
    }

    fn connect(&self) -> Connection {
        let connection = Connection::open(&self.target.store.path).unwrap();
        connection.pragma_update(None, "foreign_keys", false).unwrap();
        connection
    }

    fn execute(&self, text: &str) {
        self.connect().execute_batch(text).unwrap();
    }

    /// The first column of each row, as SQL literals.
    fn column(&self, query: &str) -> String {
        let query = format!("WITH found(it) AS ({query}) SELECT coalesce(group_concat(quote(it), ' '), '') FROM found");
        self.connect().query_row(&query, [], |row| row.get(0)).unwrap()
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(&self.target.store.path).unwrap()
    }

    fn job<'a>(&'a self, spec: &'a Spec) -> Job<'a> {
        let period = Period { since: Timestamp::UNIX_EPOCH, until: Timestamp::MAX };
        let folder = self.folder.path();
        Job {
            spec,
            input: self.input.as_ref(),
            period,
            target: &self.target,
            scratch: folder,
            out: folder,
            bases: folder,
            watch: &self.watch,
        }
    }

    fn apply(&self, spec: &Spec) -> Report {
        self.job(spec).apply(&self.path("undo.jsonl"), &mut |_| Ok(())).unwrap()
    }

    fn changed(&self, statements: &[&str]) -> u64 {
        self.apply(&updates(statements)).changes.changed
    }

    /// Checks that the job fails, names `cause` and leaves every byte of the store as it was.
    #[track_caller]
    fn refuses(&self, spec: &Spec, cause: &str) {
        let before = self.bytes();
        let error = self.job(spec).apply(&self.path("undo.jsonl"), &mut |_| Ok(())).expect_err(cause);
        assert!(format!("{error:#}").contains(cause), "{error:#}\ndoes not name: {cause}");
        assert!(self.bytes() == before, "{cause}: the store changed");
    }

    fn try_undo(&self) -> anyhow::Result<Undone> {
        self.undo_with(&mut |_| Ok(()))
    }

    fn undo_with(&self, journal: Journal<'_>) -> anyhow::Result<Undone> {
        let record = &self.path("undo.jsonl");
        let backup = &self.path("redo.jsonl");
        let left_alone = &self.path("left.jsonl");
        let undo =
            Undo { target: &self.target, record, backup, left_alone, scratch: self.folder.path(), watch: &self.watch };
        undo.run(journal)
    }

    /// The numbers of rows restored and left alone.
    fn undo(&self) -> (u64, u64) {
        self.try_undo().map(|undone| (undone.restored, undone.left_alone)).unwrap()
    }
}
