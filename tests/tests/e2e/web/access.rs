//! Who gets in, and which requests are turned away.

use std::os::unix::fs::PermissionsExt;

use lantern_tests::{Lab, Program, wait_for};

use super::HELLO;
use super::client::Browser;

#[test]
fn every_page_log_and_file_needs_the_login() {
    let lab = Lab::bench_only();
    lab.job("hello", "kind = 'command'\nargv = ['sh', '-c', 'echo hello | tee $LANTERN_OUT/a.txt']");
    let run = format!("/runs/{}", lab.run("hello")["id"].as_str().unwrap());
    let pages =
        ["/", "/jobs/hello", "/runs", "/scores", "/experiments", "/reports", "/flags", "/changes", "/do/run/hello"];
    let of_run = ["", "/log", "/files/a.txt", "/view/a.txt"].map(|rest| format!("{run}{rest}"));
    let stranger = Browser::anonymous(&lab);
    let operator = Browser::logged_in(&lab);
    for path in pages.into_iter().chain(of_run.iter().map(String::as_str)) {
        stranger.get(path).is(401).says("lantern dashboard").lacks("hello");
        assert!(operator.page(path).header("content-security-policy").contains("default-src 'none'"), "{path}");
    }
    stranger.post("/do/run/hello", "").is(401);
    assert_eq!(lab.runs("hello").len(), 1);
}

#[test]
fn a_link_works_twice_and_its_login_outlives_a_restart_but_not_the_key() {
    let lab = Lab::bench_only();
    let link = Browser::link(&lab, &lab.bench);
    let preview = Browser::anonymous(&lab).get(&link).is(303);
    assert!(preview.header("set-cookie").ends_with("; HttpOnly; SameSite=Lax"), "{preview:?}");
    Browser::anonymous(&lab).get(&link[..link.len() - 1]).is(401).says("expired, or is not whole");
    let browser = Browser::through(&lab, &link);
    lab.bench.stop();
    lab.start_bench();
    browser.page("/");
    let signature = |ticket: &str| ticket.rsplit('.').next().unwrap().to_owned();
    assert!(![&link, &browser.cookie].iter().any(|ticket| lab.bench.log().contains(&signature(ticket))));
    assert_eq!(lab.bench.path("dashboard.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    lab.bench.remove("dashboard.key");
    browser.get("/").is(401);
    Browser::logged_in(&lab).page("/");
}

#[test]
fn revoking_an_operator_ends_their_login_even_if_the_name_is_enrolled_again() {
    let lab = Lab::bench_only();
    let enrol = |folder| {
        let laptop = lab.machine(Program::Lantern, folder);
        laptop.cli(&["join", &lab.invite(&["laptop", "--operator"])]).ok();
        Browser::link(&lab, &laptop)
    };
    let link = enrol("old");
    let browser = Browser::through(&lab, &link);
    browser.page("/").says("laptop");
    lab.cli(&["revoke", "laptop"]).ok();
    browser.get("/").is(401).says("revoked");
    Browser::through(&lab, &enrol("new")).page("/");
    browser.get("/").is(401);
    Browser::anonymous(&lab).get(&link).is(401);
}

#[test]
fn another_host_name_is_refused_everywhere_until_it_is_listed() {
    let lab = Lab::bench_only();
    let browser = Browser::logged_in(&lab);
    let link = Browser::link(&lab, &lab.bench);
    let under = |host, path: &str| browser.send("GET", path, &[("Host", host)], "");
    for path in ["/", "/metrics", "/assets/style.css", "/nowhere", &link] {
        under("bench.example", path).is(403).says("web_hosts");
    }
    under("localhost:9000", "/").is(200);
    lab.bench.configure("web_hosts = ['bench.example']");
    wait_for("the name to be taken in", || under("bench.example:8443", "/").status == 200);
}

#[test]
fn a_change_needs_a_post_with_this_logins_token_from_this_origin() {
    let lab = Lab::bench_only();
    lab.job("hello", HELLO);
    let browser = Browser::logged_in(&lab);
    let path = "/do/pause/hello";
    let form = browser.page(path).hidden_fields();
    browser.page(&format!("{path}?{form}"));
    browser.post(path, "").is(403);
    browser.post(path, &format!("token={}", "0".repeat(64))).is(403);
    let other_port = format!("http://{}:17999", lab.host());
    let elsewhere = [
        ("Origin", "http://other.example"),
        ("Origin", "null"),
        ("Origin", &other_port),
        ("Sec-Fetch-Site", "same-site"),
    ];
    for header in elsewhere {
        browser.send("POST", path, &[header], &form).is(403).says("another site");
    }
    assert_eq!(lab.job_status("hello").unwrap()["paused"], false);
    browser.post(path, &form).is(303);
    assert_eq!(lab.job_status("hello").unwrap()["paused"], true);
    assert!(browser.post("/logout", &form).is(303).header("set-cookie").contains("=; Path=/; Max-Age=0"));
}
