//! A leader, a standby and an agent, with work under way that a fault must not lose or repeat.

use jiff::Timestamp;
use lantern::demo::stand_in::StandIn;
use lantern_tests::postgres::Postgres;
use lantern_tests::{Lab, Machine, Program, Relay, wait_for, wait_for_some};
use serde_json::Value;

const POLICY: &str = r#"
[commands.tick]
argv = ["sh", "-c", "echo $LANTERN_SCHEDULED_AT >> ticks"]
[commands.hold]
argv = ["sh", "-c", "echo before; echo once >> holds; until [ -e release ]; do sleep 0.2; done; echo after; touch done"]
[stores.log]
path = "log.jsonl"
"#;
const ON_AGENT: &str = "kind = 'command'\nagent = 'firefly'\n";

pub struct Pair {
    pub standby: Machine,
    /// Its bench leads first.
    pub lab: Lab,
    /// Between the bench and the database.
    pub cable: Relay,
    pub postgres: Postgres,
    pub url: String,
    webhook: StandIn,
}

impl Pair {
    pub fn start() -> Option<Self> {
        let postgres = Postgres::start()?;
        let lab = Lab::empty();
        let webhook = StandIn::start().unwrap();
        let url = postgres.url();
        let listen = lab.listen();
        let second = format!("{}:17422", lab.host());
        lab.cli(&[
            "init",
            "--listen",
            &listen,
            "--web",
            &lab.web(),
            "--ledger",
            &url,
            "--name",
            &listen,
            "--name",
            &second,
        ])
        .ok();
        lab.bench.configure(&format!("[channels.hook]\nkind = 'webhook'\nurl = '{}'", webhook.webhook_url()));
        let standby = lab.machine(Program::Lantern, "standby");
        standby.copy_home_of(&lab.bench);
        standby.configure(&format!("listen = '{second}'\nweb = '{}:17423'", lab.host()));
        let cable = Relay::to(&postgres.address());
        lab.bench.configure(&format!("ledger = '{}'", url.replace(&postgres.address(), &cable.address())));
        lab.agent.write("agent.toml", POLICY);
        lab.start();
        Some(Self { standby, lab, cable, postgres, url, webhook })
    }

    pub fn start_standby(&self) {
        self.standby.start();
        wait_for("the standby to stand by", || self.standby.log().contains("it is a standby"));
    }

    pub fn job(&self, name: &str, toml: &str) {
        self.standby.write(&format!("jobs/{name}.toml"), toml);
        self.lab.job(name, toml);
    }

    pub fn query(&self, sql: &str) -> String {
        self.postgres.sql(&self.url, sql).ok().text().trim().to_owned()
    }

    pub fn wait_for_standby_to_lead(&self) {
        wait_for("the standby to lead", || self.standby.log().contains("leading"));
    }

    /// Leaves a schedule ticking, a message unsent, the standby ready, and a run going, whose id it gives.
    pub fn get_busy(&self) -> String {
        self.webhook.set_down(true);
        self.job("fails", "kind = 'command'\nargv = ['false']\nalert = ['hook']");
        self.job("hold", &format!("{ON_AGENT}command = 'hold'"));
        self.lab.run("fails");
        let held = self.lab.detach("hold");
        self.job("tick", &format!("{ON_AGENT}command = 'tick'\nevery = '1s'\ncatch_up = 'all'\noverlap = 'queue'"));
        wait_for("work to be under way", || self.lab.agent.has("holds") && self.lab.agent.has("ticks"));
        self.start_standby();
        assert_eq!(self.query("SELECT count(*) FROM outbox"), "1");
        held
    }

    /// Waits until `coordinator`, or else either, has sent the agent a run, and prints how long that took.
    pub fn wait_for_dispatch(&self, fault: &str, since: Timestamp, coordinator: Option<&Machine>) {
        let port = coordinator.map_or("", |one| if one.home() == self.standby.home() { ":17422" } else { ":17420" });
        let since_ms = since.as_millisecond();
        let first =
            format!("SELECT min(started_at) FROM runs WHERE started_at > {since_ms} AND detail LIKE '%{port} on %'");
        let started_ms: i64 = wait_for_some("a dispatch", || self.query(&first).parse().ok());
        println!("{fault}: dispatching again after {} ms", started_ms - since_ms);
    }

    /// Lets the work end, and checks through `asked`'s command line that each piece was done exactly once.
    pub fn settle(&self, held: &str, asked: &Machine) {
        self.lab.agent.write("release", "");
        self.webhook.set_down(false);
        let ask = |arguments: &[&str]| {
            wait_for_some("a leader", || Some(asked.cli(arguments)).filter(|said| said.status != Some(3))).ok()
        };
        wait_for("the held run to end", || !ask(&["show", held, "--json"]).json()["finished_at"].is_null());
        let run = ask(&["show", held, "--json"]).json();
        assert!(run["state"] == "succeeded" && run["attempt"] == 1, "{run:#}");
        assert_eq!((&*ask(&["logs", held]).text(), &*self.lab.agent.read("holds")), ("before\nafter\n", "once\n"));

        let due = |run: &Value| run["scheduled_at"].as_str().unwrap().parse::<Timestamp>().unwrap();
        let now = Timestamp::now();
        ask(&["pause", "tick"]);
        let mut runs = wait_for_some("the ticks to catch up", || {
            let runs = ask(&["runs", "tick", "--limit", "1000", "--json"]).json().as_array()?.clone();
            (due(&runs[0]) > now && runs.iter().all(|run| !run["finished_at"].is_null())).then_some(runs)
        });
        runs.reverse();
        assert!(runs.windows(2).all(|two| due(&two[1]).as_second() - due(&two[0]).as_second() == 1), "{runs:#?}");
        runs.retain(|run| due(run) <= now || run["state"] != "skipped");
        assert!(runs.iter().all(|run| run["state"] == "succeeded" && run["attempt"] == 1), "{runs:#?}");
        let ran: Vec<Timestamp> = self.lab.agent.read("ticks").lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(ran, runs.iter().map(due).collect::<Vec<_>>());

        wait_for("the outbox to empty", || self.query("SELECT count(*) FROM outbox") == "0");
        assert_eq!(self.webhook.received().posts.len(), 1);
        asked.cli(&["verify"]).ok();
    }
}
