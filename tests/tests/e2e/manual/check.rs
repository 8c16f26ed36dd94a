//! `check` on both machines: what the files name is looked for, and nothing is run or changed.

use lantern_tests::{AGENT, Lab};
use serde_json::{Value, json};

const POLICY: &str = r#"
[stores.cards]
path = "cards.db"
writable = ["lookups.outcome"]
[stores.events]
path = "events.jsonl"
[stores.gone]
path = "gone.db"
[commands.mark]
argv = ["touch", "marked-{day}"]
params = { day = "[0-9]+" }
[commands.absent]
argv = ["no-such-program"]
"#;

fn make_stores(lab: &Lab) {
    lab.agent.write("events.jsonl", "{}\n");
    let schema = "CREATE TABLE lookups (id INTEGER PRIMARY KEY AUTOINCREMENT, at, outcome, reply);
        CREATE INDEX by_time ON lookups (at);
        CREATE VIEW recent AS SELECT id, at FROM lookups;
        CREATE VIRTUAL TABLE notes USING fts5 (text);
        INSERT INTO lookups (reply) VALUES ('that worked');";
    rusqlite::Connection::open(lab.agent.path("cards.db")).unwrap().execute_batch(schema).unwrap();
}

fn lab() -> Lab {
    let lab = Lab::with_agent(POLICY);
    make_stores(&lab);
    lab
}

fn audit(stores: &str, sql: &str) -> String {
    format!("kind = 'audit'\nsnapshot = [{stores}]\n[queries]\nq = \"{sql}\"\n")
}

fn write_back(sql: &str) -> String {
    format!("kind = 'writeback'\nagent = 'firefly'\nstore = 'cards'\nsql = \"{sql}\"\n")
}

fn command(keys: &str) -> String {
    format!("kind = 'command'\nagent = 'firefly'\n{keys}\n")
}

fn write_jobs<'a>(lab: &Lab, jobs: impl IntoIterator<Item = (&'a str, &'a String)>) {
    jobs.into_iter().for_each(|(name, text)| drop(lab.bench.write(&format!("jobs/{name}.toml"), text)));
}

#[track_caller]
fn assert_one(list: &Value, words: &[&str]) {
    let fits = |entry: &&Value| words.iter().all(|words| entry.as_str().unwrap().contains(words));
    assert_eq!(list.as_array().unwrap().iter().filter(fits).count(), 1, "expected one with {words:?} in {list:#}");
}

#[test]
fn sound_jobs_pass_and_nothing_is_run_copied_or_written() {
    let lab = lab();
    let cards = "'firefly/cards'";
    let jobs = [
        ("period", audit(cards, "SELECT id FROM recent WHERE instant(at) BETWEEN :since AND :until")),
        ("two", audit("'firefly/cards', 'firefly/events'", "SELECT json ->> 'at' FROM events.log, cards.lookups")),
        ("search", audit(cards, "SELECT bm25(notes) FROM notes WHERE notes MATCH 'a' ORDER BY rank")),
        ("search-call", audit(cards, "SELECT text FROM notes('a')")),
        ("index", audit(cards, "SELECT rowid FROM lookups INDEXED BY by_time")),
        ("sequence", audit(cards, "SELECT seq FROM sqlite_sequence")),
        ("label", write_back("UPDATE lookups SET outcome = 'helped'")),
        ("mark", command("command = 'mark'\nparams = { day = 1 }")),
        ("by-hand", command("command = 'mark'")),
    ];
    write_jobs(&lab, jobs.iter().map(|(name, text)| (*name, text)));
    let before = std::fs::read(lab.agent.path("cards.db")).unwrap();
    assert_eq!(lab.json(&["check"]), json!({ "errors": [], "warnings": [] }));
    assert!(std::fs::read(lab.agent.path("cards.db")).unwrap() == before && !lab.agent.has("marked-1"));
    assert_eq!([lab.json(&["runs"]), lab.json(&["snapshots"])], [json!([]), json!([])]);
}

#[test]
fn each_missing_thing_is_one_error_with_its_file_and_line() {
    let lab = lab();
    let cards = "'firefly/cards'";
    let report = "kind = 'report'\nsnapshot = 'firefly/cards'\nchances = 'SELECT family FROM lookups'".to_owned();
    let jobs = [
        ("store", audit("'firefly/card'", "SELECT 1"), 2, "no store \"card\""),
        ("file", audit("'firefly/gone'", "SELECT 1"), 2, "does not exist"),
        ("table", audit(cards, "SELECT * FROM lookup"), 4, "no such table: lookup"),
        ("column", audit(cards, "SELECT outcom FROM lookups"), 4, "no such column: outcom"),
        ("syntax", audit(cards, "SELEC 1"), 4, "syntax error"),
        ("writes", audit(cards, "DELETE FROM lookups"), 4, "queries.q"),
        ("report", report, 3, "no such column: family"),
        ("command", command("command = 'marks'"), 3, "no command \"marks\""),
        ("program", command("command = 'absent'"), 3, "no-such-program"),
        ("value", command("command = 'mark'\nparams = { day = 'x' }"), 3, "allows only"),
        ("no-value", command("command = 'mark'\ncron = '@yearly'"), 3, "needs the parameter day"),
        ("unwritable", write_back("UPDATE lookups SET reply = NULL"), 4, "lookups.reply, which is not writable"),
        ("unknown", write_back("UPDATE lookups SET outcome = replies"), 4, "no such column: replies"),
    ];
    write_jobs(&lab, jobs.iter().map(|(name, text, ..)| (*name, text)));
    let found = lab.cli(&["check", "--json"]).exits(2).json();
    for (name, _, line, cause) in &jobs {
        assert_one(&found["errors"], &[&format!("jobs/{name}.toml:{line}: "), cause]);
    }
    assert_eq!(found["errors"].as_array().unwrap().len(), jobs.len(), "{found:#}");
    assert_eq!(found["warnings"], json!([]));
}

#[test]
fn a_write_backs_fault_is_said_once_at_the_key_that_has_it() {
    let lab = lab();
    let job = |store: &str, attach: &str, sql: &str, signal: &str| {
        format!(
            "kind = 'writeback'\nagent = 'firefly'\nstore = '{store}'\nattach = ['{attach}']\nsql = '{sql}'\n[outcome]\n\
             table = 'lookups'\nkey = 'id'\ncolumn = 'outcome'\n\
             signals = 'SELECT id AS key, NULL AS work, {signal} AS message, 0 AS recurrences FROM lookups'\n"
        )
    };
    let update = "UPDATE lookups SET outcome = NULL";
    let jobs = [
        ("store", job("card", "events", update, "reply"), 3, "no store \"card\""),
        ("attach", job("cards", "event", update, "reply"), 4, "no store \"event\""),
        ("column", job("cards", "events", "UPDATE lookups SET outcome = replies", "reply"), 5, "no such column"),
        ("deletes", job("cards", "events", "DELETE FROM lookups", "reply"), 5, "may only update"),
        ("signals", job("cards", "events", update, "replies"), 6, "no such column"),
    ];
    write_jobs(&lab, jobs.iter().map(|(name, text, ..)| (*name, text)));
    let found = lab.cli(&["check", "--json"]).exits(2).json();
    for (name, _, line, cause) in &jobs {
        assert_one(&found["errors"], &[&format!("jobs/{name}.toml:{line}: on firefly"), cause]);
    }
    assert_eq!(found["errors"].as_array().unwrap().len(), jobs.len(), "{found:#}");
}

#[test]
fn a_followed_flag_that_is_not_offered_stays_a_warning() {
    let lab = lab();
    lab.job(
        "follows",
        &format!("after = {{ change = 'firefly/card', delay = '1h' }}\n{}", command("command = 'marks'")),
    );
    assert_eq!(lab.json(&["status"])["warnings"].as_array().unwrap().len(), 2);
    let found = lab.cli(&["check", "--json"]).exits(2).json();
    assert_one(&found["errors"], &["no command \"marks\""]);
    assert_eq!(
        found["warnings"],
        json!(["job follows: firefly offers no flag or file \"card\"; add it to its agent.toml"])
    );
}

#[test]
fn what_could_not_be_asked_is_a_warning_that_says_so() {
    let lab = lab();
    lab.job("wrong", &audit("'firefly/cards'", "SELECT * FROM lookup"));
    lab.job("elsewhere", &audit("'firelfy/cards'", "SELECT 1"));
    lab.agent.stop();
    lab.wait_online(AGENT, false);
    let warnings = &lab.json(&["check"])["warnings"];
    assert_one(warnings, &["not checked", "firefly"]);
    assert_one(warnings, &["firelfy"]);
    lab.bench.stop();
    assert_one(&lab.json(&["check"])["warnings"], &["the coordinator is not running"]);
    lab.bench.write("jobs/typo.toml", "kind = 'command'\nargv = ['true']\ncrn = '@daily'");
    lab.cli(&["check"]).exits(2).says("jobs/typo.toml:3: unknown key `crn`; the nearest known key is `cron`");
}

#[test]
fn the_agent_warns_of_missing_stores_columns_and_programs() {
    let lab = Lab::empty();
    make_stores(&lab);
    lab.agent.write("notes.db", "This is a text, and no database.");
    let more = "[stores.notes]\npath = 'notes.db'\n[stores.again]\npath = 'cards.db'\nwritable = 'lookups.outcom'\n\
                [services.reason]\nrestart = ['./restart']\nhealth = ['true']";
    lab.agent.write("agent.toml", format!("{POLICY}{more}"));
    let warnings = &lab.agent.json(&["check"])["warnings"];
    let expected = [
        ["store gone", "does not exist"],
        ["store notes", "not an SQLite database"],
        ["store again", "lookups.outcom,"],
        ["command absent", "no-such-program"],
        ["service reason", "restart is missing"],
    ];
    expected.iter().for_each(|words| assert_one(warnings, words));
    assert_eq!(warnings.as_array().unwrap().len(), expected.len(), "{warnings:#}");
    assert!(!lab.agent.has("gone.db"));
    lab.agent.write("agent.toml", "[stores.cards]\npth = 'cards.db'");
    lab.agent.cli(&["check"]).exits(2).says("agent.toml:2: unknown key `pth`");
}
