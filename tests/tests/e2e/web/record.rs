//! The record's pages, and a paired result's chart.

use lantern_tests::Lab;

use super::client::Browser;

#[test]
fn a_paired_result_has_its_chart_and_its_place_in_the_record_even_when_void() {
    let lab = Lab::bench_only();
    lab.bench.write("rows.csv", include_str!("../../../../jobs/tests/cases/two-arms.csv"));
    lab.job(
        "card",
        "kind = 'readout'\nrun = ['sh', '-c', 'cp rows.csv $LANTERN_OUT']\nstatistic = 'paired'\n\
         metrics = ['false_conclusion', 'abstained']\nkeep_if = 'false_conclusion.high < 0'",
    );
    lab.cli(&["freeze", "card"]).ok();
    let run = lab.run("card");
    let id = run["id"].as_str().unwrap();
    let browser = Browser::logged_in(&lab);
    let page = browser.page(&format!("/runs/{id}")).body;
    for label in
        ["false_conclusion: control 27.8% (", "false_conclusion: treated less control -20.4 points (-31.7 to -6.3)"]
    {
        assert!(page.contains(&format!("aria-label=\"{label}")), "{page}");
    }
    assert!(browser.page("/experiments").body.contains("false_conclusion.high &lt; 0"));

    lab.cli(&["void", id, "--reason", "<i>leaked"]).ok();
    for path in ["/experiments", "/scores"] {
        let page = browser.page(path).body;
        assert!(page.contains("&lt;i&gt;leaked") && !page.contains(">keep<") && !page.contains(">headline<"), "{page}");
    }
}

#[test]
fn each_suite_has_its_headline_and_every_result_can_be_reached() {
    let lab = Lab::bench_only();
    let add = |suite: &str, score: usize| {
        lab.cli(&["scores", "add", "a & b", &score.to_string(), "--suite", suite, "--reason", "simulated"]).ok();
    };
    add("v1", 1000);
    add("v2", 500);
    (1..=60).for_each(|score| add("v1", score));
    let browser = Browser::logged_in(&lab);
    let page = browser.page("/scores").body;
    assert_eq!(page.matches(">headline<").count(), 2);
    assert!(page.find("suite v2").unwrap() < page.find("suite v1").unwrap() && !page.contains("1000.0"), "{page}");
    assert!(page.contains("href=\"/scores?series=a%20%26%20b&amp;suite=v1\""), "{page}");
    assert!(browser.page("/scores?series=a%20%26%20b&suite=v1&page=2").body.contains("1000.0"));
}
