//! A simulated Piper: seeded stores that are written to all the while, a service under a supervisor, and workers.

pub mod cards;
pub mod events;
pub mod memory;
pub mod work;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use lantern_base::moment;
use rusqlite::Connection;

use super::files::put;
use super::processes::{Background, Launcher};

const SEED: u64 = 7;
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// Oddly spaced on purpose: a restore must bring back the bytes, and not just the value.
const EVIDENCE_CARD: &str = "{ \"mode\" : \"on\",\n  \"note\": \"shown above each answer\" }\n";
pub const REASON: &str = r#"# The simulated reasoning service. It says how it was started, and then idles.
. ./reason.env
echo "REASON_ANTECEDENT=$REASON_ANTECEDENT resolver=${resolver:-none}" >> run/starts
echo $$ > run/reason.pid
exec sleep 86400
"#;
const WORKER: &str = "echo $$ > piper/run/worker-1.pid; exec sleep 86400";

pub struct Piper {
    folder: PathBuf,
    pause_ms: Arc<AtomicU64>,
    tasks: [Background; 2],
}

impl Piper {
    /// Makes `piper/` under `root`, which is where the launcher starts its programs.
    pub fn start(root: &Path, launcher: &Launcher) -> anyhow::Result<Self> {
        let folder = root.join("piper");
        for (name, text) in [
            ("reason.sh", REASON),
            ("reason.env", "# Read when the service starts.\nREASON_ANTECEDENT=0\n"),
            ("run/starts", ""),
            ("state/evidence_card.json", EVIDENCE_CARD),
            ("state/outcome_writeback.json", "{\"mode\": \"off\"}\n"),
        ] {
            put(&folder.join(name), text)?;
        }
        let stores = Stores::create(&folder)?;
        let pause_ms = Arc::new(AtomicU64::new(25));
        let its_pause_ms = pause_ms.clone();
        let writer = Background::spawn("the simulated Piper", move |stop| {
            loop {
                stores.take_a_turn()?;
                stop.sleep(Duration::from_millis(its_pause_ms.load(Ordering::Relaxed)))?;
            }
        })?;
        let supervisor = launcher.start(&["sh", "-c", "cd piper && while :; do sh reason.sh; sleep 0.05; done"])?;
        Ok(Self { folder, pause_ms, tasks: [writer, supervisor] })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// For a demo that stays up, whose stores should not grow fast.
    pub fn slow_down(&self) {
        self.pause_ms.store(1000, Ordering::Relaxed);
    }

    pub fn check(&self) -> anyhow::Result<()> {
        self.tasks.iter().try_for_each(Background::check)
    }

    /// A worker process that runs until it is dropped.
    pub fn start_worker(&self, launcher: &Launcher) -> anyhow::Result<Background> {
        launcher.start(&["sh", "-c", WORKER])
    }

    /// Whether `reason` or `worker-1` has written its process id.
    pub fn has_started(&self, process: &str) -> bool {
        self.folder.join(format!("run/{process}.pid")).metadata().is_ok_and(|file| file.len() > 0)
    }

    /// What the service said at each of its starts.
    pub fn starts(&self) -> anyhow::Result<Vec<String>> {
        Ok(std::fs::read_to_string(self.folder.join("run/starts"))?.lines().map(str::to_owned).collect())
    }
}

struct Stores {
    memory: Connection,
    cards: Connection,
    work: Connection,
    events: events::Log,
}

impl Stores {
    fn create(folder: &Path) -> anyhow::Result<Self> {
        let now = moment::now();
        let mut random = fastrand::Rng::with_seed(SEED);
        let runs = work::runs(now, &mut random);
        work::write_results(&folder.join("runs"), &runs)?;
        Ok(Self {
            memory: create(&folder.join("memory.db"), |store| memory::fill(store, now, &mut random))?,
            cards: create(&folder.join("cards.db"), |store| cards::fill(store, &runs, &mut random))?,
            work: create(&folder.join("work.db"), |store| work::fill(store, &runs))?,
            events: events::Log::create(folder, now)?,
        })
    }

    /// Small talk: it writes to every store, and alters none of the figures that the demo checks.
    fn take_a_turn(&self) -> anyhow::Result<()> {
        let now = moment::now();
        let turn = cards::add_turn(&self.cards)?;
        memory::remember(&self.memory, "small talk", &format!("Chatted on turn {turn}."), now, 0)?;
        work::beat(&self.work, now)?;
        self.events.turn(turn, now)
    }
}

fn create(path: &Path, fill: impl FnOnce(&Connection) -> anyhow::Result<()>) -> anyhow::Result<Connection> {
    let store = Connection::open(path)?;
    store.busy_timeout(Duration::from_secs(60))?;
    store.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; BEGIN")?;
    fill(&store)?;
    store.execute_batch("COMMIT")?;
    Ok(store)
}

/// SQLite's usual form of a time, which has no offset.
fn stamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}
