//! An audit's numbers on its page.

use lantern_tests::Lab;

use super::client::Browser;

#[test]
fn each_number_has_a_chart_whose_points_lead_to_the_runs() {
    let lab = Lab::with_agent("[stores.work]\npath = 'work.db'");
    let store = rusqlite::Connection::open(lab.agent.path("work.db")).unwrap();
    store.execute_batch("CREATE TABLE t (x)").unwrap();
    lab.job("audit", "kind = 'audit'\nsnapshot = 'firefly/work'\nqueries.t = 'SELECT count(*) AS [<i>n] FROM t'");
    let runs = [(); 2].map(|()| {
        store.execute_batch("INSERT INTO t VALUES (1), (2), (3)").unwrap();
        lab.run("audit")
    });
    let page = Browser::logged_in(&lab).page("/jobs/audit").says("The last 2 results").lacks("<i>n");
    assert!(page.body.contains("aria-label=\"t.&lt;i&gt;n: 2 results, the latest 6\""));
    for (run, value) in runs.iter().zip([3, 6]) {
        let point = format!("/runs/{}\" tabindex=\"-1\"><title>{value}, as of", run["id"].as_str().unwrap());
        assert!(page.body.contains(&point), "{point}");
    }
}
