//! A small machine to change: an agent's home, and a service whose state is a few files.

use std::fs;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lantern_agent::changes::{Action, Changes, Order, Step, read_flag};
use lantern_agent::interlock::Interlock;
use lantern_agent::journal::{self, Records};
use lantern_agent::policy::Policy;
use lantern_base::names::ChangeId;
use lantern_base::state::State;
use lantern_base::stop::Stop;
use lantern_host::process::Supervisors;
use lantern_jobs::change::{Change, ChangeKind};

pub const CARD: &str = "{\n  \"z\": 1.50,\n  \"mode\":\"on\"\n}";
pub const ENV: &str = "# why\r\nexport FLAG=\"0\"\r\n";

/// The service is busy while `busy` exists. A restart loads its files into `running`, and it is
/// healthy unless they say `broken` or `sick` exists.
const POLICY: &str = r#"
[flags]
card = { file = "app/card.json", key = "mode", values = ["on", "shadow", "off"] }
limit = { file = "app/card.json", key = "limits.daily", values = [3, 5] }
switch = { file = "app/switch.json", key = "mode", values = ["on", "off"] }
nowhere = { file = "missing/card.json", key = "mode", values = ["on"] }
antecedent = { file = "app/reason.env", key = "FLAG", values = [0, 1, "broken"], restart = "reason" }
verbose = { file = "app/reason.env", key = "VERBOSE", values = [0, 1] }
[files]
reason = { path = "app/reason.py", check = ["sh", "check.sh", "{}"], restart = "reason" }
extra = { path = "app/extra.py", restart = "reason" }
notes = { path = "app/notes.txt" }
twin = { path = "app/twin/reason.py" }
[services.reason]
busy = ["sh", "busy.sh"]
restart = ["sh", "restart.sh"]
health = ["sh", "health.sh"]
quiet = "0s"
wait = "60s"
health_wait = "0s"
health_hold = "0s"
"#;

pub struct Machine {
    home: tempfile::TempDir,
    pub records: Records,
    pub interlock: Interlock,
    pub changes: Changes,
    pub policy: Policy,
}

/// Stops the timers when dropped.
pub struct Timers(Stop, Option<JoinHandle<()>>);

impl Machine {
    pub fn new() -> Self {
        Self::with(&[])
    }

    /// With these replacements in the policy's text.
    pub fn with(edits: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        journal::create(home.path()).unwrap();
        let records = Records::open(home.path()).unwrap();
        let interlock = Interlock::default();
        let text = edits.iter().fold(POLICY.to_owned(), |text, (old, new)| text.replace(old, new));
        let policy = Policy::parse(home.path(), &text).unwrap();
        let changes = Changes::new(home.path(), records.clone(), supervisors(), interlock.clone());
        let machine = Self { home, records, interlock, changes, policy };
        fs::create_dir(machine.path("app")).unwrap();
        for (name, text) in [
            ("agent.toml", text.as_str()),
            ("app/card.json", CARD),
            ("app/reason.env", ENV),
            ("app/reason.py", "old\n"),
            ("busy.sh", "echo >> probes; test -e busy"),
            ("restart.sh", "cat app/reason.env app/*.py > running; echo >> restarts"),
            ("health.sh", "test ! -e sick && ! grep broken running"),
            ("check.sh", r#"touch "$1.litter"; basename "$1" > checked; ! grep typo "$1""#),
        ] {
            machine.write(name, text);
        }
        machine.write("running", &machine.loadable());
        machine
    }

    /// A new agent on the same home, with nothing of the old one's memory.
    pub fn start_again(&mut self) {
        self.records = Records::open(self.home.path()).unwrap();
        self.interlock = Interlock::default();
        self.changes = Changes::new(self.home.path(), self.records.clone(), supervisors(), self.interlock.clone());
    }

    pub fn observe(&mut self, observer: impl Fn(Step) + Send + Sync + 'static) {
        self.changes = self.changes.clone().observed(observer);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Every file of the application, hidden ones too, with its text.
    pub fn app(&self) -> Vec<(String, String)> {
        self.list("app").into_iter().map(|name| (name.clone(), self.read(&format!("app/{name}")))).collect()
    }

    /// What a restart would load now.
    pub fn loadable(&self) -> String {
        ["app/reason.env", "app/extra.py", "app/reason.py"].map(|name| self.read(name)).concat()
    }

    pub fn restarts(&self) -> usize {
        self.read("restarts").len()
    }

    pub fn value(&self, flag: &str) -> String {
        read_flag(&self.policy, flag).unwrap().unwrap_or("unset".into())
    }

    pub fn submit(&self, order: Order) -> anyhow::Result<Change> {
        self.changes.submit(order, &self.policy, &Stop::never())
    }

    #[track_caller]
    pub fn ok(&self, order: Order) -> Change {
        self.ends(order, State::Succeeded, "")
    }

    #[track_caller]
    pub fn ends(&self, order: Order, state: State, saying: &str) -> Change {
        let change = self.submit(order).unwrap();
        assert_ended(&change, state, saying);
        assert_eq!(self.record(&change.id), change);
        change
    }

    pub fn begin(&self, order: Order, stop: &Stop) -> JoinHandle<Change> {
        let changes = self.changes.clone();
        let policy = self.policy.clone();
        let stop = stop.clone();
        std::thread::spawn(move || changes.submit(order, &policy, &stop).unwrap())
    }

    /// Begins the order, and returns once its record says `saying`.
    pub fn begin_until(&self, order: Order, stop: &Stop, saying: &str) -> JoinHandle<Change> {
        let id = order.id.clone();
        let thread = self.begin(order, stop);
        self.await_outcome(&id, saying);
        thread
    }

    pub fn await_outcome(&self, id: &ChangeId, saying: &str) {
        eventually(saying, || self.records.get(id).unwrap().is_some_and(|it| it.change.outcome.contains(saying)));
    }

    pub fn record(&self, id: &ChangeId) -> Change {
        self.records.get(id).unwrap().unwrap().change
    }

    pub fn reverts(&self) -> Vec<Change> {
        self.records.of_kinds(&[ChangeKind::Revert]).unwrap().into_iter().map(|record| record.change).collect()
    }

    pub fn timers(&self) -> Timers {
        let changes = self.changes.clone();
        let stop = Stop::never();
        Timers(stop.clone(), Some(std::thread::spawn(move || changes.run_timers(&stop))))
    }

    pub fn await_revert_of(&self, set: &Change) {
        eventually("the timer to end", || self.record(&set.id).revert_at.is_none());
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        self.0.cancel("done");
        self.1.take().unwrap().join().unwrap();
    }
}

fn supervisors() -> Supervisors {
    Supervisors::of(env!("CARGO_BIN_EXE_lantern-agent"))
}

#[track_caller]
pub fn assert_ended(change: &Change, state: State, saying: &str) {
    assert!(change.state == state && change.outcome.contains(saying), "{}: {}", change.state, change.outcome);
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting for: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn order(action: Action) -> Order {
    Order { id: ChangeId::random(), by: "operator".into(), why: None, force: false, run: None, action }
}

pub fn set(flag: &str, value: &str) -> Order {
    set_all(&[(flag, value)], None)
}

pub fn set_for(flag: &str, value: &str, lasting: &str) -> Order {
    set_all(&[(flag, value)], Some(lasting))
}

pub fn set_all(flags: &[(&str, &str)], lasting: Option<&str>) -> Order {
    let flags = flags.iter().map(|&(flag, value)| (flag.into(), value.into())).collect();
    order(Action::SetFlags { flags, lasting: lasting.map(|span| span.parse().unwrap()) })
}

pub fn forced(order: Order) -> Order {
    Order { force: true, why: Some("stuck".into()), ..order }
}

pub fn restore(flag: &str) -> Order {
    order(Action::RestoreFlag { flag: flag.into(), only: None })
}

pub fn restart() -> Order {
    order(Action::Restart { service: "reason".into() })
}

pub fn install(files: &[(&str, &str)]) -> Order {
    order(Action::Install { files: files.iter().map(|&(name, text)| (name.into(), text.into())).collect() })
}

pub fn undo(change: &Change) -> Order {
    order(Action::Undo { change: change.id.clone() })
}
