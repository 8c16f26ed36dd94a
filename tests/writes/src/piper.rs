//! The simulated application: its files and its store, and what it does to them itself.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use lantern_base::durable;
use rusqlite::Connection;

use crate::kernel;

pub const FOLDER: &str = "app";
pub const STORE: &str = "data/cards.db";
/// Each write-back sets one of these in every row of both tables.
pub const COLUMNS: [&str; 2] = ["c0", "c1"];
/// What the service loads when it starts.
const LOADED: [&str; 3] = ["reason.env", "reason.py", "extra.py"];
const FIRST_FILES: [(&str, &str); 3] = [
    ("card.json", "{\n  \"saves\": 0,\n  \"card\":\"v0\", \"limit\": \"v0\"\n}"),
    ("reason.env", "# why\r\nexport MODE=\"v0\"\r\n"),
    ("reason.py", "v0"),
];
const SCHEMA: &str = "
    CREATE TABLE a (id INTEGER PRIMARY KEY, name TEXT, c0 DEFAULT 0, c1 DEFAULT 0);
    CREATE TABLE b (id INTEGER PRIMARY KEY, name TEXT, c0 DEFAULT 0, c1 DEFAULT 0);
    CREATE TABLE turns (id INTEGER PRIMARY KEY);
    INSERT INTO a (name) VALUES ('ant'), ('bee'), ('cat');
    INSERT INTO b (name) VALUES ('dog'), ('eel')";

pub struct Piper {
    root: PathBuf,
    saves: AtomicU32,
    turns: AtomicU32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contents {
    /// Hidden files too.
    pub files: BTreeMap<String, String>,
    /// For each of [`COLUMNS`], its value in each row.
    pub columns: [String; 2],
    pub turns: u32,
}

impl Contents {
    /// What the service would load.
    pub fn loadable(&self) -> String {
        LOADED.iter().filter_map(|name| self.files.get(*name)).cloned().collect()
    }
}

/// It never waits for a lease, whose holder could not run meanwhile.
fn read(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Piper {
    pub fn install(root: &Path, journal_mode: &str) -> anyhow::Result<Self> {
        let piper = Self { root: root.to_owned(), saves: AtomicU32::new(0), turns: AtomicU32::new(0) };
        fs::create_dir_all(root.join(FOLDER))?;
        fs::create_dir_all(durable::folder_of(&root.join(STORE)))?;
        for (name, text) in FIRST_FILES {
            fs::write(piper.file(name), text)?;
        }
        let store = piper.connect()?;
        store.pragma_update(None, "journal_mode", journal_mode)?;
        store.execute_batch(SCHEMA)?;
        Ok(piper)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.root.join(FOLDER).join(name)
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let store = Connection::open(self.root.join(STORE))?;
        store.busy_timeout(Duration::ZERO)?;
        store.pragma_update(None, "synchronous", "EXTRA")?;
        Ok(store)
    }

    /// Saves the file that holds two of the flags, with a count of its own one higher.
    pub fn save(&self) -> anyhow::Result<()> {
        kernel::undisturbed(|| {
            let path = self.file("card.json");
            let text = match read(&path) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                text => text?,
            };
            let saves = self.saves.fetch_add(1, Ordering::Relaxed);
            durable::write(&path, with_saves(&text, saves, saves + 1).as_bytes(), 0o644)
        })
    }

    /// Holds the store for a while, as a writer or as a reader. It gives way if the store is locked.
    pub fn use_store(&self, writes: bool, lasting_ms: u64) {
        let begin = if writes { "BEGIN IMMEDIATE; INSERT INTO turns VALUES (NULL)" } else { "BEGIN; SELECT * FROM a" };
        let Ok(store) = self.connect().and_then(|store| store.execute_batch(begin).map(|()| store)) else { return };
        kernel::sleep_ms(lasting_ms);
        if store.execute_batch("COMMIT").is_ok() && writes {
            self.turns.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// What the service loads, once no lease is in its way.
    pub fn load(&self) -> String {
        let load = |name: &&str| loop {
            match kernel::undisturbed(|| read(&self.file(name))) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => kernel::sleep_ms(1),
                text => return text.unwrap_or_default(),
            }
        };
        LOADED.iter().map(load).collect()
    }

    pub fn contents(&self) -> anyhow::Result<Contents> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.root.join(FOLDER))? {
            let entry = entry?;
            files.insert(entry.file_name().to_string_lossy().into_owned(), read(&entry.path())?);
        }
        let store = self.connect()?;
        let verdict: String = store.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
        anyhow::ensure!(verdict == "ok", "the store is damaged: {verdict}");
        let [first, second] = COLUMNS.map(|column| {
            let select = format!("SELECT group_concat({column}, '') FROM (SELECT * FROM a UNION ALL SELECT * FROM b)");
            store.query_row(&select, [], |row| row.get::<_, String>(0))
        });
        let turns = store.query_row("SELECT count(*) FROM turns", [], |row| row.get(0))?;
        Ok(Contents { files, columns: [first?, second?], turns })
    }

    /// As it would be if only Piper had ever written.
    pub fn untouched(&self) -> Contents {
        let saves = self.saves.load(Ordering::Relaxed);
        Contents {
            files: FIRST_FILES.iter().map(|(name, text)| ((*name).to_owned(), with_saves(text, 0, saves))).collect(),
            columns: COLUMNS.map(|_| "00000".to_owned()),
            turns: self.turns.load(Ordering::Relaxed),
        }
    }
}

fn with_saves(text: &str, old: u32, new: u32) -> String {
    text.replace(&format!("\"saves\": {old},"), &format!("\"saves\": {new},"))
}
