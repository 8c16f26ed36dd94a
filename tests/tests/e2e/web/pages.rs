//! What the pages show.

use lantern_tests::{AGENT, Lab, Signal, wait_for};

use super::client::Browser;
use super::{GATED, HELLO};

const MARKUP: &str = "<script>alert(1)</script>";

fn page_of(run: &serde_json::Value) -> String {
    format!("/runs/{}", run["id"].as_str().unwrap())
}

fn lab_with_store(sql: &str) -> Lab {
    let lab = Lab::with_agent("[stores.work]\npath = 'work.db'");
    rusqlite::Connection::open(lab.agent.path("work.db")).unwrap().execute_batch(sql).unwrap();
    lab
}

#[test]
fn a_long_list_of_jobs_is_paged_and_filtered_with_trouble_first() {
    let lab = Lab::new();
    (0..45).for_each(|number| lab.job(&format!("job-{number:02}"), HELLO));
    lab.job("z-fails", "kind = 'command'\nargv = ['false']");
    lab.job("z-typo", "kind = 'command'\nagrv = ['true']");
    lab.start_bench();
    lab.run("z-fails");
    let browser = Browser::logged_in(&lab);
    let first = browser.wait("/", "z-fails failed on its last run").says("2 things need you").says("1 to 40 of 47");
    assert_eq!(first.links("/do/run/")[..2], ["/do/run/z-fails", "/do/run/job-00"]);
    browser.page(&first.links("/?q=&show=&page=")[0]).says("41 to 47 of 47").says("job-44");
    assert_eq!(browser.page("/?q=JOB-4").links("/do/run/").len(), 5);
    assert_eq!(browser.page("/?show=attention&page=9").links("/do/run/"), ["/do/run/z-fails"]);
    browser.page("/jobs/z-typo").says("agrv");
    browser.get("/jobs/z-fials").is(404).says("z-fails");
    browser.get("/runs/nothing").is(404);
}

#[test]
fn an_agent_that_is_shutting_down_shows_as_draining() {
    let lab = Lab::with_agent("drain = '10m'\ncommands.hold.argv = ['sh', '-c', 'touch began; sleep 600']");
    lab.job("hold", "kind = 'command'\nagent = 'firefly'\ncommand = 'hold'");
    lab.detach("hold");
    wait_for("the run to begin", || lab.agent.has("began"));
    assert_eq!(lab.agent_status(AGENT).unwrap()["draining"], false);
    lab.agent.signal(Signal::TERM);
    let browser = Browser::logged_in(&lab);
    browser.wait("/", "firefly is shutting down").says("0 of 1 agent online");
    browser.page("/flags").says("firefly draining");
    assert!(!lab.cli(&["status"]).ok().says("DRAINING").text().contains("online"));
    assert_eq!(lab.agent_status(AGENT).unwrap()["draining"], true);
}

#[test]
fn a_jobs_history_is_paged_without_a_gap_or_a_repeat() {
    let lab = Lab::bench_only();
    lab.job("hourly", &format!("cron = '0 * * * *'\ntimezone = 'UTC'\n{HELLO}"));
    lab.cli(&["backfill", "hourly", "--from", "2020-01-01 00:30", "--to", "2020-01-03 12:30"]).ok();
    let browser = Browser::logged_in(&lab);
    let newest = browser.wait("/jobs/hourly", "Median");
    let older = browser.page(&newest.links("/jobs/hourly?before=")[0]).lacks("?before=");
    let rows = [newest, older].map(|page| page.body.matches(">backfill<").count());
    assert_eq!(rows[0] + rows[1], 60);
}

#[test]
fn a_log_is_read_while_it_grows_and_a_long_one_by_its_end() {
    let lab = Lab::bench_only();
    lab.job("gated", GATED);
    lab.job("long", "kind = 'command'\nargv = ['seq', '-f', 'line %.0f.', '100000']");
    let browser = Browser::logged_in(&lab);
    let run = format!("/runs/{}", lab.detach("gated"));
    browser.wait(&run, "first line").lacks("second line");
    lab.bench.write("go", "");
    browser.wait(&run, "✓ succeeded").says("first line second line").lacks("data-every-ms");
    let long = page_of(&lab.run("long"));
    browser.page(&long).says("Only its end is shown here. line ").says("line 100000.").lacks("line 1.");
    assert_eq!(browser.page(&format!("{long}/log")).body.lines().count(), 100_000);
}

#[test]
fn logs_store_text_and_files_never_become_the_dashboards_markup() {
    let lab = lab_with_store(&format!("CREATE TABLE notes (\"<u>\"); INSERT INTO notes VALUES ('{MARKUP}')"));
    let script = format!("printf '\\033[31m{MARKUP}\\033[0m'; echo '{MARKUP}' > \"$LANTERN_OUT/<u> #1.html\"");
    lab.bench.script("extract", &script);
    lab.job(
        "audit",
        "kind = 'audit'\nsnapshot = ['firefly/work']\nrun = ['./extract']\n[queries]\nall = 'SELECT * FROM notes'",
    );
    let browser = Browser::logged_in(&lab);
    let run = page_of(&lab.run("audit"));
    let page = browser.page(&run).says("queries all &lt;u&gt; &lt;script&gt;").lacks(MARKUP).lacks("<u>").lacks("[31m");
    let [view, download] = ["view", "files"].map(|way| browser.page(&page.links(&format!("{run}/{way}/"))[0]));
    assert!(download.header("content-disposition").starts_with("attachment;"));
    assert!(view.header("content-type").starts_with("text/html"));
    for file in [view, download, browser.page(&format!("{run}/log")), browser.page(&format!("{run}/result.json"))] {
        assert!(
            file.body.contains(MARKUP) && file.header("content-security-policy").starts_with("sandbox;"),
            "{file:?}"
        );
        assert_eq!(file.header("x-content-type-options"), "nosniff");
    }
    browser.get(&format!("{run}/files/../../../lantern.toml")).is(404);
}

#[test]
fn each_suite_has_its_own_panel_with_a_band_and_a_baseline() {
    let lab = Lab::bench_only();
    lab.bench.script("score", "cp metrics.json $LANTERN_OUT/");
    for (job, suite, score) in [("a", "v1", 60), ("b", "v1", 65), ("c", "v2", 70)] {
        let metrics = serde_json::json!({"score": score, "low": score - 5, "high": score + 5, "baseline": 50});
        lab.bench.write("metrics.json", metrics.to_string());
        let keys = "kind = 'readout'\nrun = ['./score']\nfrozen = ['score']\nstatistic = 'external'\nseries = 'memory'";
        lab.job(job, &format!("{keys}\nsuite = '{suite}'"));
        lab.cli(&["freeze", job]).ok();
        lab.cli(&["run", job]).ok();
    }
    let page = Browser::logged_in(&lab).page("/scores");
    let page = page.says("suite v2 headline 70.0 interval 65.0 to 75.0").says("suite v1 headline 65.0");
    let drawn =
        |panel: &str| ["<circle", "<polygon", "<polyline class=\"baseline\""].map(|part| panel.matches(part).count());
    assert_eq!(page.body.split("<section").skip(1).map(drawn).collect::<Vec<_>>(), [[1, 1, 1], [2, 1, 1]]);
}

#[test]
fn a_report_shows_denominators_and_charts_a_rerun_once() {
    let lab = lab_with_store(
        "CREATE TABLE chances (id, family, at, result);
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900)
         INSERT INTO chances SELECT i, 'L1', unixepoch() - iif(i < 800, 1, 10) * 86400, iif(i <= 6, 'repeat', 'clean') FROM n",
    );
    let keys = "kind = 'report'\nsnapshot = ['firefly/work']\nperiod = '7d'\nfamilies = ['L1', 'L4']";
    lab.job("monday", &format!("{keys}\nchances = 'SELECT * FROM chances'"));
    lab.run("monday");
    let browser = Browser::logged_in(&lab);
    let run = page_of(&lab.run("monday"));
    let page = browser.page("/reports").says("0.75% 0.34% to 1.6% 6 repeats in 799 chances").says("L4 no data");
    assert_eq!(page.body.matches("<circle").count(), 2);
    browser.page(&browser.page(&run).links(&format!("{run}/view/report.html"))[0]).says("6 repeats in 799 chances");
}
