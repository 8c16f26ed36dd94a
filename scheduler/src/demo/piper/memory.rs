//! The simulated memory store: episodes, the insights derived from them, and the curiosity queue.

use std::iter::repeat_n;

use fastrand::Rng;
use jiff::Timestamp;
use lantern_base::moment::plus_ms;
use rusqlite::{Connection, params};

use super::{DAY_MS, HOUR_MS, stamp};

pub const CITE_DERIVED: usize = 46;
pub const CITE_DELETED: usize = 11;
const UNSUPPORTED: usize = 71;
pub const SOUND: usize = 4;
pub const UNSOUND: usize = CITE_DERIVED + CITE_DELETED + UNSUPPORTED;
pub const EXPLORED: usize = 4;
pub const OPEN: usize = 31;
pub const OLDEST_OPEN_DAYS: i64 = 19;

const EPISODES_A_TOPIC: usize = 150;
const TOPICS: [&str; 6] = ["backups", "deploys", "the garden", "invoices", "travel", "flaky tests"];
const SCHEMA: &str = "
CREATE TABLE memories (id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, text TEXT NOT NULL,
    created_at TEXT NOT NULL, retrievals INTEGER NOT NULL, forgotten INTEGER NOT NULL DEFAULT 0);
CREATE TABLE derived (memory INTEGER PRIMARY KEY, status TEXT NOT NULL, verdict TEXT);
CREATE TABLE cites (insight INTEGER NOT NULL, memory INTEGER NOT NULL, PRIMARY KEY (insight, memory));
CREATE TABLE curiosity (id INTEGER PRIMARY KEY, question TEXT NOT NULL, status TEXT NOT NULL, created_at TEXT NOT NULL);";

/// What an insight cites beside one episode on its own topic.
#[derive(Clone, Copy)]
enum SecondSource {
    SameTopic,
    OtherTopic,
    Derived,
    Deleted,
}

pub fn fill(store: &Connection, now: Timestamp, random: &mut Rng) -> anyhow::Result<()> {
    store.execute_batch(SCHEMA)?;
    let mut episodes = Vec::new();
    for topic in TOPICS {
        let ids = (1..=EPISODES_A_TOPIC).map(|number| {
            let at = plus_ms(now, -random.i64(DAY_MS..30 * DAY_MS));
            remember(store, topic, &format!("Conversation {number} about {topic}."), at, random.u32(..200))
        });
        episodes.push(ids.collect::<anyhow::Result<Vec<_>>>()?);
    }
    derive_insights(store, &episodes, plus_ms(now, -HOUR_MS))?;
    queue_questions(store, now, random)
}

fn derive_insights(store: &Connection, episodes: &[Vec<i64>], at: Timestamp) -> anyhow::Result<()> {
    use SecondSource::{Deleted, Derived, OtherTopic, SameTopic};
    let plan = [(SameTopic, SOUND), (OtherTopic, UNSUPPORTED), (Derived, CITE_DERIVED), (Deleted, CITE_DELETED)];
    let mut previous = 0;
    for (index, second) in plan.into_iter().flat_map(|(second, count)| repeat_n(second, count)).enumerate() {
        let topic = index % TOPICS.len();
        let second = match second {
            SameTopic => episodes[topic][index + 1],
            OtherTopic => episodes[(topic + 1) % TOPICS.len()][index],
            Derived => previous,
            Deleted => {
                let id = remember(store, TOPICS[topic], "Soon deleted.", at, 0)?;
                store.execute("DELETE FROM memories WHERE id = ?1", [id])?;
                id
            }
        };
        let insight =
            remember(store, TOPICS[topic], &format!("Insight {index}: a pattern in {}.", TOPICS[topic]), at, 0)?;
        store.execute("INSERT INTO derived (memory, status) VALUES (?1, 'active')", [insight])?;
        store.execute("INSERT INTO cites VALUES (?1, ?2), (?1, ?3)", [insight, episodes[topic][index], second])?;
        previous = insight;
    }
    Ok(())
}

fn queue_questions(store: &Connection, now: Timestamp, random: &mut Rng) -> anyhow::Result<()> {
    let oldest_ms = OLDEST_OPEN_DAYS * DAY_MS + HOUR_MS;
    for (index, status) in repeat_n("open", OPEN).chain(repeat_n("explored", EXPLORED)).enumerate() {
        let age_ms = if index == 0 { oldest_ms } else { random.i64(HOUR_MS..oldest_ms) };
        let question = format!("What else is there to know about {}?", TOPICS[index % TOPICS.len()]);
        store.execute(
            "INSERT INTO curiosity (question, status, created_at) VALUES (?1, ?2, ?3)",
            [&question, status, &stamp(plus_ms(now, -age_ms))],
        )?;
    }
    Ok(())
}

pub fn remember(store: &Connection, topic: &str, text: &str, at: Timestamp, retrievals: u32) -> anyhow::Result<i64> {
    let insert = "INSERT INTO memories (topic, text, created_at, retrievals) VALUES (?1, ?2, ?3, ?4)";
    Ok(store.prepare_cached(insert)?.insert(params![topic, text, stamp(at), retrievals])?)
}
