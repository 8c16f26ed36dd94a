//! Delivery: in order, once, and within the service's limits, through outages and restarts.

use std::time::{Duration, Instant};

use lantern::demo::stand_in::StandIn;
use lantern_tests::{Lab, wait_for};
use serde_json::Value;

use super::phone::Phone;
use super::piper::{TRIAL, assert_says, files_holding};

fn send(lab: &Lab, name: &str) {
    lab.job(name, &format!("{TRIAL}\nsend = ['operator', 'hook']"));
    lab.run(name);
}

fn channel(lab: &Lab) -> Value {
    lab.json(&["status"])["channels"][0].clone()
}

fn wait_for_error(lab: &Lab, words: &str) {
    wait_for(&format!("status to say {words:?}"), || channel(lab)["error"].to_string().contains(words));
}

fn restart_bench(lab: &Lab) {
    lab.bench.kill();
    lab.start_bench();
}

#[test]
fn messages_outlive_an_outage_and_a_restart_in_order_at_telegrams_pace_and_only_once() {
    let lab = Lab::new();
    let phone = Phone::with_keys(&lab, "token_env = 'TELEGRAM_TOKEN'");
    lab.start_bench();
    phone.0.set_down(true);
    ["one", "two"].into_iter().for_each(|name| send(&lab, name));
    wait_for_error(&lab, "not working");
    assert_eq!(channel(&lab)["unsent"], 2);
    lab.bench.kill();
    phone.0.set_down(false);
    lab.start_bench();
    wait_for("the outbox to empty", || {
        lab.json(&["status"])["channels"].as_array().unwrap().iter().all(|channel| channel["unsent"] == 0)
    });
    restart_bench(&lab);

    assert_eq!(phone.titles(&lab), ["one: succeeded", "two: succeeded"]);
    let received = phone.0.received();
    assert_eq!(received.posts.iter().map(|post| &post["data"]["job"]).collect::<Vec<_>>(), ["one", "two"]);
    assert!(received.refusals.iter().all(|refusal| refusal == "Bad Gateway"), "{:?}", received.refusals);
    assert!(channel(&lab)["error"].is_null());
}

#[test]
fn a_pause_that_telegram_asks_for_and_a_moved_chat_are_kept_to_across_a_restart() {
    let lab = Lab::new();
    let phone = Phone::of(&lab);
    lab.start_bench();
    phone.0.migrate(-1_001_234_567_890);
    lab.cli(&["test-channel", "operator"]).ok();
    phone.0.retry_after(1);
    lab.cli(&["test-channel", "operator"]).ok();
    let refused = phone.0.received().refusals.len();
    restart_bench(&lab);
    lab.cli(&["test-channel", "operator"]).ok();
    assert_eq!(phone.0.received().refusals.len(), refused);
    assert!(phone.0.received().messages.iter().all(|message| message.chat_id == -1_001_234_567_890));

    phone.0.retry_after(7200);
    lab.cli(&["test-channel", "operator"]).exits(1).says("pause of 7200 s, until");
    restart_bench(&lab);
    lab.cli(&["test-channel", "operator"]).exits(1).says("stays in the outbox");
    let began = Instant::now();
    wait_for("the time in which it would have tried", || began.elapsed() > Duration::from_millis(1200));
    assert_eq!((phone.0.received().refusals.len(), &channel(&lab)["unsent"]), (refused + 1, &2.into()));
}

#[test]
fn a_wrong_token_shows_in_status_and_is_written_nowhere() {
    const WRONG: &str = "7000000002:WRONGq8Lm3Xc6Vb9Nz2Kd5Hs8Jp1Tf4Gw7";
    let lab = Lab::new();
    let token_file = tempfile::NamedTempFile::new().unwrap();
    let phone = Phone::with_keys(&lab, &format!("token_file = '{}'\npace = '0s'", token_file.path().display()));
    phone.0.set_pace(Duration::ZERO);
    lab.start_bench();
    assert_says(&channel(&lab)["error"], "is empty");

    std::fs::write(&token_file, WRONG).unwrap();
    send(&lab, "kept");
    let told = [lab.cli(&["test-channel", "operator"]).exits(1), lab.cli(&["status"]).ok()];
    std::fs::write(&token_file, StandIn::TOKEN).unwrap();
    phone.hears("kept: succeeded");
    for token in [WRONG, StandIn::TOKEN] {
        let secret = token.split_once(':').unwrap().1;
        assert!(
            told.iter()
                .map(ToString::to_string)
                .all(|it| it.contains("refused the bot's token") && !it.contains(secret))
        );
        assert_eq!(files_holding(lab.root(), secret), [] as [std::path::PathBuf; 0]);
    }
    lab.cli(&["test-channel", "operater"]).exits(2).says("operater");
}

#[test]
fn the_heartbeat_is_called_again_and_again_and_a_failure_shows_in_status() {
    let lab = Lab::new();
    let phone = Phone::of(&lab);
    lab.start_bench();
    lab.bench.configure(&format!("heartbeat_url = '{}'\nheartbeat_every = '1s'", phone.0.heartbeat_url()));
    phone.wait(|received| received.pings >= 2);
    phone.0.set_down(true);
    wait_for("a warning", || lab.cli(&["status"]).text().contains("heartbeat URL could not be called"));
    assert!(!format!("{}{}", lab.cli(&["status"]), lab.bench.log()).contains("/ping/"));
}
