//! A random schema, a write-back, random work by the application, and then the undo.
//!
//! The test follows each row through the application's work in a model of its own, so the store needs no column that
//! would tell lantern which row is which.

use std::collections::BTreeMap;

use super::*;

const SEEDS: u64 = 300;
const KEYS: [(&str, &str); 7] = [
    ("id INTEGER PRIMARY KEY", ""),
    ("id INTEGER PRIMARY KEY AUTOINCREMENT", ""),
    ("id INTEGER PRIMARY KEY", "WITHOUT ROWID"),
    ("id TEXT PRIMARY KEY", ""),
    ("id TEXT PRIMARY KEY", "WITHOUT ROWID"),
    ("id UNIQUE", ""),
    ("id", ""),
];

struct Application {
    store: Connection,
    random: fastrand::Rng,
    key: &'static str,
    definition: String,
    /// Finds the rows in the order of `rows`.
    order: &'static str,
    has_index: bool,
    has_twins: bool,
    /// The serial number of each row, and its text.
    rows: Vec<(u32, String)>,
    made: u32,
}

impl Application {
    fn new(bed: &Bed, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (key, options) = KEYS[random.usize(..KEYS.len())];
        let hits = ["hits", "hits INTEGER DEFAULT 0"][random.usize(..2)];
        let mut application = Self {
            store: bed.connect(),
            definition: format!("({key}, text TEXT, kind, {hits}, v) {options}"),
            order: if key.contains("PRIMARY") { "id" } else { "rowid" },
            has_index: random.bool(),
            has_twins: !key.contains("PRIMARY") && random.bool(),
            key,
            random,
            rows: Vec::new(),
            made: 0,
        };
        application.execute(&format!("PRAGMA synchronous = OFF; CREATE TABLE m {}", application.definition));
        application.index();
        for _ in 0..application.random.usize(3..14) {
            // The values 0 and 1 are what the write-back writes, so some rows hold them already.
            let value = if application.random.u8(..4) == 0 { 1 } else { 100 + application.made };
            application.insert(value, true);
        }
        application
    }

    fn execute(&self, sql: &str) {
        self.store.execute_batch(sql).unwrap();
    }

    fn index(&self) {
        if self.has_index {
            self.execute("CREATE INDEX by_kind ON m (kind)");
        }
    }

    /// A newcomer that is the very image of a dead row could be told from it by nobody, so only the first rows are twins.
    fn insert(&mut self, value: u32, may_be_twin: bool) {
        self.made += 1;
        let is_twin = may_be_twin && self.has_twins && self.random.bool();
        let text = if is_twin { "twin".to_owned() } else { format!("note {}", self.made) };
        let id = match self.key {
            key if key.contains("AUTOINCREMENT") => "NULL".to_owned(),
            key if key.contains("INTEGER") => "(SELECT coalesce(max(id), 0) + 1 FROM m)".to_owned(),
            key if key.contains("TEXT") || key.contains("UNIQUE") && !is_twin && self.random.bool() => {
                format!("'k{:03}'", self.made)
            }
            _ => "NULL".to_owned(),
        };
        let kind = if is_twin { 0 } else { self.random.u8(..2) };
        self.execute(&format!("INSERT INTO m VALUES ({id}, '{text}', 'kind {kind}', 0, {value})"));
        self.rows.push((self.made, text));
    }

    fn nth(&self, place: usize) -> String {
        format!("{0} = (SELECT {0} FROM m ORDER BY {0} LIMIT 1 OFFSET {place})", self.order)
    }

    fn work(&mut self) {
        let place = self.random.usize(..self.rows.len());
        match self.random.u8(..7) {
            0 | 1 => {
                let value = self.random.u32(..2);
                self.insert(value, false);
            }
            2 | 3 if self.rows.len() > 1 => {
                let place = if self.random.bool() { place } else { self.rows.len() - 1 };
                self.execute(&format!("DELETE FROM m WHERE {}", self.nth(place)));
                self.rows.remove(place);
            }
            4 => self.execute(&format!("UPDATE m SET hits = hits + 1 WHERE {}", self.nth(place))),
            5 => self.execute("VACUUM"),
            _ => self.rebuild(),
        }
    }

    fn rebuild(&mut self) {
        // Twins that only swap places would look untouched to anyone.
        let reverses = self.order == "rowid" && !self.has_twins && self.random.bool();
        self.execute(&format!(
            "CREATE TABLE n {}; INSERT INTO n SELECT * FROM m ORDER BY {} {}; DROP TABLE m; ALTER TABLE n RENAME TO m",
            self.definition,
            self.order,
            if reverses { "DESC" } else { "" }
        ));
        self.index();
        if reverses {
            self.rows.reverse();
        }
    }

    /// By serial number: `v`, and all the rest of the row.
    fn state(&self) -> BTreeMap<u32, (u32, String)> {
        let query = format!("SELECT v, text, printf('%Q %Q %Q', id, kind, hits) FROM m ORDER BY {}", self.order);
        let mut query = self.store.prepare(&query).unwrap();
        let found = query.query_map([], |row| <(u32, String, String)>::try_from(row)).unwrap().map(Result::unwrap);
        let state = self.rows.iter().zip(found).map(|((serial, text), (v, found_text, rest))| {
            assert_eq!(*text, found_text, "the model has lost track of the rows");
            (*serial, (v, rest))
        });
        state.collect()
    }
}

#[test]
fn each_written_row_is_restored_exactly_or_listed_and_no_other_row_changes() {
    let mut totals = (0, 0);
    for seed in 0..SEEDS {
        let bed = Bed::new("", &["m.v"]);
        let mut application = Application::new(&bed, seed);
        let first = application.state();
        let changed = bed.changed(&[&format!("UPDATE m SET v = {} WHERE v % 3 != 0", seed % 2)]);
        if changed == 0 {
            continue;
        }
        let written = application.state();
        (0..application.random.usize(..7)).for_each(|_| application.work());
        let worked = application.state();

        let undone = bed.try_undo().unwrap();
        let mut restored = 0;
        for (serial, (v, rest)) in application.state() {
            assert_eq!(rest, worked[&serial].1, "seed {seed}");
            let old = first.get(&serial).map(|(old, _)| *old).filter(|old| *old != written[&serial].0);
            let is_twin = application.rows.contains(&(serial, "twin".into()));
            restored += u64::from(old == Some(v));
            let may_stay = old.is_none() || is_twin || application.has_twins;
            assert!(
                old == Some(v) || may_stay && v == worked[&serial].0,
                "seed {seed}: row {serial} holds {v}, and held {old:?}: {undone:?}"
            );
        }
        assert_eq!((undone.restored, undone.restored + undone.left_alone), (restored, changed), "seed {seed}");
        let listed = std::fs::read_to_string(bed.path("left.jsonl")).unwrap_or_default().lines().count();
        assert_eq!(listed as u64, undone.left_alone, "seed {seed}");
        totals = (totals.0 + undone.restored, totals.1 + undone.left_alone);
    }
    assert!(totals.0 > 500 && totals.1 > 100, "{totals:?}");
}
