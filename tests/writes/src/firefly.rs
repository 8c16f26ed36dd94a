//! The agent's machine: the real changes, write-backs, timers and recovery, started again after each crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lantern_agent::changes::Changes;
use lantern_agent::interlock::Interlock;
use lantern_agent::journal::{self, Records};
use lantern_agent::policy::{self, Policy};
use lantern_agent::writeback::{Workers, Writebacks};
use lantern_base::stop::Stop;
use parking_lot::Mutex;

use crate::Flaw;
use crate::history::{Fact, record};
use crate::kernel::{self, Crash, Role};
use crate::piper::{self, Piper};
use crate::service::{Service, ServiceCommands};

pub const RECOVERY: usize = 1;
pub const TIMERS: usize = 2;
/// Each order is a task, numbered from here.
pub const FIRST_ORDER: usize = 10;
/// No history has as many orders, so each sets a value of its own.
const VALUES: usize = 17;
pub const STORE_SWITCH: &str = "store.switch";

pub struct Firefly {
    pub policy: Policy,
    pub service: Arc<Service>,
    flaw: Option<Flaw>,
    life: Mutex<Life>,
}

/// From one start to the next crash.
#[derive(Clone, Default)]
pub struct Life {
    pub number: u32,
    /// `None` until it has started.
    pub agent: Option<Agent>,
}

#[derive(Clone)]
pub struct Agent {
    pub records: Records,
    pub changes: Changes,
    pub writebacks: Writebacks,
}

fn policy_text(root: &Path) -> String {
    let app = root.join(piper::FOLDER);
    let app = app.display();
    let store = root.join(piper::STORE);
    let store = store.display();
    let values: Vec<String> = (0..VALUES).map(|number| format!("v{number}")).collect();
    format!(
        r#"
        [flags]
        card = {{ file = "{app}/card.json", key = "card", values = {values:?} }}
        limit = {{ file = "{app}/card.json", key = "limit", values = {values:?} }}
        mode = {{ file = "{app}/reason.env", key = "MODE", values = {values:?}, restart = "reason" }}
        [files]
        reason = {{ path = "{app}/reason.py", check = ["/bin/true", "check"], restart = "reason" }}
        extra = {{ path = "{app}/extra.py", restart = "reason" }}
        [services.reason]
        busy = ["/bin/true", "busy"]
        restart = ["/bin/true", "restart"]
        health = ["/bin/true", "health"]
        quiet = "100ms"
        wait = "3s"
        health_wait = "100ms"
        health_hold = "50ms"
        [stores.cards]
        path = "{store}"
        writable = ["a.c0", "a.c1", "b.c0", "b.c1"]
        off_switch = "{STORE_SWITCH}"
        "#
    )
}

impl Firefly {
    pub fn install(root: &Path, journal_mode: &str, flaw: Option<Flaw>) -> anyhow::Result<Arc<Self>> {
        let home = root.join("home");
        fs::create_dir_all(&home)?;
        journal::create(&home)?;
        fs::write(home.join(policy::FILE_NAME), policy_text(root))?;
        let service = Arc::new(Service::start(Piper::install(root, journal_mode)?));
        kernel::sync_all()?;
        Ok(Arc::new(Self { policy: Policy::load(&home)?, service, flaw, life: Mutex::default() }))
    }

    pub fn life(&self) -> Life {
        self.life.lock().clone()
    }

    pub fn in_home(&self, name: &str) -> PathBuf {
        self.policy.home.join(name)
    }

    /// Keeps the machine running, with each of these pauses in turn after a crash. It returns only with an error.
    pub fn run(self: &Arc<Self>, mut pause_ms: impl FnMut() -> u64) -> anyhow::Result<()> {
        let mut down_ms = 0;
        for number in 1.. {
            // Dropping the last life's agent would close its files, which a crash does not do.
            std::mem::forget(std::mem::replace(&mut *self.life.lock(), Life { number, agent: None }));
            let firefly = self.clone();
            kernel::spawn(Role { life: number, task: RECOVERY }, move || {
                kernel::sleep_ms(down_ms);
                // As systemd would, if the disk keeps it from starting.
                while firefly.start(number).is_err() {
                    kernel::sleep_ms(500);
                }
            });
            let crash = kernel::await_crash()?;
            record(Fact::Crashed(crash));
            if crash == Crash::PowerCut {
                self.service.restart();
            }
            down_ms = pause_ms();
        }
        Ok(())
    }

    /// What the agent's daemon does at its start.
    fn start(&self, life: u32) -> anyhow::Result<()> {
        let home = &self.policy.home;
        let records = Records::open(home)?;
        let interlock = Interlock::default();
        let commands = ServiceCommands { service: self.service.clone(), records: records.clone() };
        let changes = Changes::new(home, records.clone(), commands, interlock.clone());
        let writebacks = Writebacks::new(home, records.clone(), interlock, Workers::in_this_process());
        self.life.lock().agent = Some(Agent { records, changes: changes.clone(), writebacks: writebacks.clone() });

        let timers = changes.clone();
        kernel::spawn(Role { life, task: TIMERS }, move || timers.run_timers(&Stop::never()));
        if self.flaw != Some(Flaw::NoRecoveryOfWriteBacks) {
            std::thread::spawn(move || {
                while writebacks.recover().is_err() {
                    kernel::sleep_ms(5000);
                }
            });
        }
        changes.recover(Some(&self.policy));
        Ok(())
    }
}
