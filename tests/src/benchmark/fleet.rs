//! 200 real agents and 10,000 jobs, at 100 runs a second, on each engine.

use std::time::Duration;

use lantern_base::moment;

use super::gauge::{STAMP, Samples, peak_memory, processor_time, settle, stamps, timed};
use super::table::{mebibytes, row, time};
use crate::postgres::Postgres;
use crate::{Lab, Machine, Program, wait_for};

const AGENTS: usize = 200;
const JOBS: usize = 10_000;
const WARM_UP: Duration = Duration::from_secs(5);
const MEASURED: Duration = Duration::from_secs(30);

pub fn measure() -> anyhow::Result<()> {
    on("SQLite", &Lab::new())?;
    let Some(server) = Postgres::start() else { return Ok(()) };
    on("PostgreSQL", &Lab::init_with(&["--ledger", &server.url()]))
}

fn on(engine: &str, lab: &Lab) -> anyhow::Result<()> {
    lab.start_bench();
    let agents: Vec<Machine> = (0..AGENTS).map(|n| start_agent(lab, &format!("worker-{n}"))).collect();
    wait_for_all(lab);
    lab.bench.stop();
    // Periods near 100 s that all differ, so that due times fall as if at random.
    for n in 0..JOBS {
        let job = format!(
            "kind = 'command'\nagent = 'worker-{}'\ncommand = 'stamp'\nevery = '{}ms'\n",
            n % AGENTS,
            95_000 + n
        );
        std::fs::write(lab.bench.path(&format!("jobs/job-{n}.toml")), job)?;
    }
    settle();
    lab.start_bench();
    wait_for_all(lab);
    std::thread::sleep(WARM_UP);
    let from = moment::now().as_millisecond() as f64 / 1000.0;
    let busy = processor_time(&lab.bench)?;
    std::thread::sleep(MEASURED);
    let share = (processor_time(&lab.bench)? - busy) / MEASURED.as_millis() as f64 * 100.0;
    // Those that were due at the very end must have time to be late.
    std::thread::sleep(Duration::from_secs(3));
    let inside = agents.iter().flat_map(stamps).filter(|(due, _)| (from..from + MEASURED.as_secs_f64()).contains(due));
    let late = inside.map(|(_, late)| late).collect::<Samples>();
    let memory = peak_memory(&lab.bench)?;
    let work = format!("{engine}: lateness at {:.0} runs a second", late.count() as f64 / MEASURED.as_secs_f64());
    let measured = format!(
        "median {}, 99th percentile {}, worst {}",
        time(late.median()),
        time(late.quantile(0.99)),
        time(late.worst())
    );
    row(&work, measured, "", "100 ms at the 99th", late.quantile(0.99) < 100.0);
    row(
        &format!("{engine}: the coordinator"),
        format!("peak {}, {share:.0}% of a core", mebibytes(memory)),
        "",
        "256 MiB",
        memory < 256 << 20,
    );
    let ((), ms) = timed(|| {
        lab.bench.stop();
        lab.start_bench();
        wait_for_all(lab);
    });
    row(&format!("{engine}: a restart, until all {AGENTS} are back"), time(ms), "", "", None);
    Ok(())
}

fn start_agent(lab: &Lab, name: &str) -> Machine {
    let machine = lab.machine(Program::Agent, name);
    machine.write("agent.toml", format!("[commands.stamp]\nargv = {STAMP}"));
    lab.enrol(&machine, name, &[]);
    machine.start();
    machine
}

fn wait_for_all(lab: &Lab) {
    wait_for("every agent to connect", || {
        let status = lab.json(&["status"]);
        status["agents"]
            .as_array()
            .is_some_and(|agents| agents.iter().filter(|agent| agent["online"] == true).count() == AGENTS)
    });
}
