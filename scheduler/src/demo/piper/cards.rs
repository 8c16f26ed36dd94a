//! The simulated cards store: lessons, a lookup on each turn, and the signals that followed the cards shown.

use anyhow::Context;
use fastrand::Rng;
use rusqlite::{Connection, params};

use super::work::Run;

pub const LOOKUPS: usize = 8594;
pub const HELPED: usize = 757;
pub const HURT: usize = 88;
pub const MIXED: usize = 6;
pub const NONE: usize = 671;
pub const SHOWN: usize = HELPED + HURT + MIXED + NONE;

const LESSONS: [(&str, &str); 4] = [
    ("L1", "Run servers in the background"),
    ("L2", "Read a file before editing it"),
    ("L3", "Quote the source of a figure"),
    ("L4", "Never wait on a prompt"),
];
const GOOD: &[&str] = &["That worked, thanks.", "Yep, that fixed it", "I tried it and it worked. What's next?"];
const BAD: &[&str] = &["That was wrong.", "The figure you gave was wrong", "It still fails when I press save"];
/// No verdicts, though some sound like one.
const NEUTRAL: &[&str] =
    &["Now the invoices, please.", "Let me know if that worked", "I rotated the logs and that worked"];

/// Turns on which a card was shown: how many, how their work ended, the next message, and whether the mistake recurred.
const SHOWINGS: [(usize, Option<&str>, &[&str], bool); 9] = [
    (400, Some("ok"), NEUTRAL, false),
    (HELPED - 400, None, GOOD, false),
    (24, Some("timed_out"), NEUTRAL, false),
    (30, Some("rejected"), NEUTRAL, false),
    (20, None, BAD, false),
    (HURT - 24 - 30 - 20, None, NEUTRAL, true),
    (MIXED, Some("ok"), BAD, false),
    (1, Some("running"), NEUTRAL, false),
    (NONE - 1, None, NEUTRAL, false),
];

const SCHEMA: &str = "
CREATE TABLE lessons (id TEXT PRIMARY KEY, title TEXT NOT NULL,
    helped INTEGER NOT NULL DEFAULT 0, hurt INTEGER NOT NULL DEFAULT 0);
CREATE TABLE turns (id INTEGER PRIMARY KEY, next_message TEXT);
CREATE TABLE lookups (id INTEGER PRIMARY KEY, turn INTEGER NOT NULL, lesson TEXT, outcome TEXT);
CREATE TABLE recurrences (turn INTEGER NOT NULL, lesson TEXT NOT NULL);";

pub fn fill(store: &Connection, runs: &[Run], random: &mut Rng) -> anyhow::Result<()> {
    store.execute_batch(SCHEMA)?;
    for lesson in LESSONS {
        store.execute("INSERT INTO lessons (id, title) VALUES (?1, ?2)", lesson)?;
    }
    // By how the turn's work ended, if it launched any.
    let mut unused = std::collections::HashMap::<_, Vec<i64>>::new();
    let mut look_up = store.prepare("INSERT INTO lookups (id, turn) VALUES (?1, ?1)")?;
    for index in 0..LOOKUPS {
        let turn = add_turn(store)?;
        look_up.execute([turn])?;
        unused.entry(runs.get(index).map(|run| run.ending.status)).or_default().push(turn);
    }
    let mut show = store.prepare("UPDATE lookups SET lesson = ?2 WHERE id = ?1")?;
    let mut reply = store.prepare("UPDATE turns SET next_message = ?2 WHERE id = ?1")?;
    for (count, work, messages, recurred) in SHOWINGS {
        for message in messages.iter().cycle().take(count) {
            let turn = unused.get_mut(&work).and_then(Vec::pop).context("too few simulated runs for the cards")?;
            let (lesson, _) = LESSONS[random.usize(..LESSONS.len())];
            show.execute(params![turn, lesson])?;
            reply.execute(params![turn, message])?;
            if recurred {
                store.execute("INSERT INTO recurrences VALUES (?1, ?2)", params![turn, lesson])?;
            }
        }
    }
    Ok(())
}

pub fn add_turn(store: &Connection) -> anyhow::Result<i64> {
    Ok(store.prepare_cached("INSERT INTO turns DEFAULT VALUES")?.insert([])?)
}
