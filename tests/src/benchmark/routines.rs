//! Flag changes, write-backs, readouts and reports, each as one whole command.

use std::fmt::Write;

use anyhow::{Context, ensure};
use rusqlite::Connection;

use super::gauge::{Samples, peak_memory, peak_memory_of_children, settle, timed, timed_cli, timed_run};
use super::table::{beside, mebibytes, row, time};
use crate::Lab;

const MILLION: u64 = 1_000_000;
const POLICY: &str = "
[stores.cards]
path = 'cards.db'
writable = ['lookups.outcome']
[flags.card]
file = 'card.json'
key = 'mode'
values = ['on', 'off']
";
const WRITEBACK: &str = "
kind = 'writeback'
agent = 'firefly'
store = 'cards'
[outcome]
table = 'lookups'
key = 'id'
column = 'outcome'
signals = 'SELECT id AS key, work, reply AS message, repeats AS recurrences FROM lookups'
";
/// Gives the same labels on these rows, by knowing their few messages in advance.
const BY_HAND: &str = "
UPDATE lookups SET outcome = CASE (work IS 'ok' OR reply = 'That worked.') + 2 * (work IS 'rejected' OR reply = 'That was wrong.' OR repeats > 0)
    WHEN 0 THEN 'none' WHEN 1 THEN 'helped' WHEN 2 THEN 'hurt' ELSE 'mixed' END";

pub fn measure() -> anyhow::Result<()> {
    flag()?;
    write_backs()?;
    readout()?;
    paired_readout()?;
    report()
}

fn flag() -> anyhow::Result<()> {
    let lab = Lab::with_agent(POLICY);
    settle();
    let set =
        Samples::gather(
            50,
            |round| Ok(timed_cli(&lab, &["flag", "set", "firefly/card", ["on", "off"][round % 2]])?.1),
        )?;
    row(
        "`lantern flag set`",
        format!("median {}, worst of 50 {}", time(set.median()), time(set.worst())),
        "",
        "50 ms",
        set.median() < 50.0,
    );
    Ok(())
}

fn store(lab: &Lab, rows: u64, table: &str, columns: &str) -> anyhow::Result<Connection> {
    let store = Connection::open(lab.agent.path("cards.db"))?;
    let name = table.split(' ').next().unwrap_or_default();
    store.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; CREATE TABLE {table};
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}) INSERT INTO {name} SELECT {columns} FROM n;
         PRAGMA wal_checkpoint(TRUNCATE);"
    ))?;
    Ok(store)
}

fn write_backs() -> anyhow::Result<()> {
    let mut previous = f64::NAN;
    for rows in [8594, 100_000, MILLION] {
        let lab = Lab::with_agent(POLICY);
        lab.job("outcomes", WRITEBACK);
        let store = store(
            &lab,
            rows,
            "lookups (id INTEGER PRIMARY KEY, lesson TEXT, work TEXT, reply TEXT, repeats INTEGER, outcome TEXT)",
            "i, 'L' || i % 12, CASE i % 5 WHEN 0 THEN 'ok' WHEN 1 THEN 'rejected' END,
             CASE i % 7 WHEN 0 THEN 'That worked.' WHEN 1 THEN 'That was wrong.' ELSE 'Now look at ticket ' || i END, i % 31 = 0, NULL",
        )?;
        let labels = || {
            store.query_row(
                "SELECT total(id * (unicode(substr(outcome, 2)) + length(outcome))) FROM lookups",
                [],
                |row| row.get::<_, f64>(0),
            )
        };
        let clear = || {
            store.execute_batch("UPDATE lookups SET outcome = NULL; PRAGMA wal_checkpoint(TRUNCATE)").map(|()| settle())
        };
        let mut locks = Vec::new();
        let mut expected = 0.0;
        let by_hand = Samples::gather(3, |_| {
            clear()?;
            let (done, ms) = timed(|| store.execute_batch(BY_HAND));
            expected = done.and_then(|()| labels())?;
            Ok(ms)
        })?;
        let ours = Samples::gather(3, |_| {
            clear()?;
            let (run, ms) = timed_run(&lab, "outcomes")?;
            ensure!(run["result"]["changed"] == rows && labels()? == expected, "the labels differ from the baseline's");
            locks.push(run["result"]["lock_ms"].as_f64().context("no lock time")?);
            Ok(ms)
        })?;
        let ms = ours.median();
        let by_hand = by_hand.median();
        clear()?;
        let (run, workers) = peak_memory_of_children(&lab.agent, || timed_run(&lab, "outcomes"));
        let memory = run.and(peak_memory(&lab.agent))? + workers;
        let (target, met) = match rows {
            8594 => ("100 ms", ms < 100.0),
            MILLION => ("linear (12.5 times the last), 128 MiB", ms <= 12.5 * previous && memory < 128 << 20),
            _ => ("4×", ms <= 4.0 * by_hand),
        };
        let measured = format!(
            "{}; write lock {}; agent and worker {}",
            beside(ms, by_hand),
            time(Samples::from_iter(locks).median()),
            mebibytes(memory)
        );
        row(
            &format!("Write-back, {rows} rows, all changing"),
            measured,
            format!("one `UPDATE` {}", time(by_hand)),
            target,
            met,
        );
        previous = ms;
    }
    Ok(())
}

fn readout() -> anyhow::Result<()> {
    let lab = Lab::bench_only();
    let mut rows = "family,group,phase,item,correct\n".to_owned();
    let mut chance = fastrand::Rng::with_seed(7);
    for n in 0..MILLION {
        let family = n % 100;
        let phase = ["pre", "post"][(n / 100 % 2) as usize];
        writeln!(rows, "F{family},{},{phase},{n},{}", ["treated", "control"][(family % 2) as usize], chance.u8(0..2))?;
    }
    lab.bench.write("answers.csv", rows);
    lab.job(
        "readout",
        "kind = 'readout'\nstatistic = 'did'\nrun = ['sh', '-c', 'cp answers.csv $LANTERN_OUT/rows.csv']",
    );
    lab.cli(&["freeze", "readout"]).ok();
    let ms = median_run(&lab, "readout", |result| result["rows"] == MILLION)?;
    row("Readout, a million rows in 100 families", time(ms), "", "2 s", ms < 2000.0);
    Ok(())
}

fn paired_readout() -> anyhow::Result<()> {
    let lab = Lab::bench_only();
    let mut rows = "arm,item,wrong,abstained\n".to_owned();
    let mut chance = fastrand::Rng::with_seed(7);
    for arm in ["control", "treated"] {
        for item in 0..MILLION / 2 {
            writeln!(rows, "{arm},question-{item},{},{}", chance.u8(0..2), ["0", "1", "-"][item as usize % 3])?;
        }
    }
    lab.bench.write("answers.csv", rows);
    lab.job(
        "paired",
        "kind = 'readout'\nstatistic = 'paired'\nmetrics = ['wrong', 'abstained']\n\
         run = ['sh', '-c', 'cp answers.csv $LANTERN_OUT/rows.csv']",
    );
    lab.cli(&["freeze", "paired"]).ok();
    let ms = median_run(&lab, "paired", |result| result["items"] == MILLION / 2)?;
    row("Readout, a million paired rows of two metrics", time(ms), "", "2 s", ms < 2000.0);
    Ok(())
}

fn report() -> anyhow::Result<()> {
    let lab = Lab::with_agent(POLICY);
    let columns = "i, 'L' || i % 10, datetime('now', '-' || (60 + i / 2) || ' seconds'), iif(i % 97 = 0, 'repeat', 'clean'), 'worker run ' || i";
    store(&lab, MILLION, "chances (id INTEGER PRIMARY KEY, family TEXT, at TEXT, result TEXT, why TEXT)", columns)?;
    lab.job("report", "kind = 'report'\nsnapshot = ['firefly/cards']\nchances = 'SELECT * FROM chances'");
    let counted = |result: &serde_json::Value| {
        result["families"].as_array().map(|all| all.iter().filter_map(|family| family["chances"].as_u64()).sum())
    };
    let ms = median_run(&lab, "report", |result| counted(result) == Some(MILLION))?;
    let memory = peak_memory(&lab.bench)?;
    row(
        "Report, a million chances, with its snapshot",
        format!("{}, {}", time(ms), mebibytes(memory)),
        "",
        "3 s, 128 MiB",
        ms < 3000.0 && memory < 128 << 20,
    );
    Ok(())
}

fn median_run(lab: &Lab, job: &str, is_whole: impl Fn(&serde_json::Value) -> bool) -> anyhow::Result<f64> {
    let times = Samples::gather(3, |_| {
        settle();
        let (run, ms) = timed_run(lab, job)?;
        ensure!(is_whole(&run["result"]), "{job} did not count every row");
        Ok(ms)
    });
    Ok(times?.median())
}
