//! Messages, calls and connections in numbers and sizes that no honest caller needs.

use lantern_base::names::ChangeId;
use lantern_jobs::change::{Change, ChangeKind};
use lantern_proto::v1::link_client::LinkClient;
use lantern_proto::v1::membership_client::MembershipClient;
use lantern_proto::v1::{self, from_agent};
use lantern_proto::{bounds, dial, version};
use lantern_tests::{Lab, wait_for};
use tonic::Code;

use super::assert_peak_under;
use super::rogue::{self, NAME, Rogue};
use crate::faults::{assert_ended, job_on_agent, wait_warning};

#[test]
fn a_huge_offer_or_result_is_refused_and_held_nowhere() {
    let lab = Lab::bench_only();
    let mut rogue = Rogue::join(&lab);
    // Two bytes each on the wire, and 120 in memory.
    let offer =
        |count| from_agent::Message::Offer(v1::Offer { switches: vec![Default::default(); count], ..rogue::offer() });
    rogue.say(offer(100_000));
    rogue.catch_up();
    let shown = lab.agent_status(NAME).unwrap();
    assert!(shown["switches"] == serde_json::json!([]) && shown["error"].to_string().contains("lists over"), "{shown}");
    rogue.say(offer(500_000));
    assert!(rogue.hear(|_| None::<()>).unwrap_err().message().contains("listing of over 256 KiB"));

    lab.wait_online(NAME, false);
    rogue.attach_again();
    for (result, words) in
        [(format!("[{}0]", "[0],".repeat(250_000)), "too large"), ("[".repeat(40_000), "not be read")]
    {
        lab.detach("errand");
        let dispatch = rogue.next_dispatch();
        rogue.finish(&dispatch, "succeeded", Some(result));
        assert_ended(&lab.wait_ended(&dispatch.run), "failed", words);
    }
    assert_peak_under(&lab.bench, 128);
}

#[test]
fn endless_reports_of_changes_cannot_fill_the_ledger() {
    let lab = Lab::bench_only();
    let mut rogue = Rogue::join(&lab);
    for _ in 0..100 {
        let change = Change { revision: 1, ..Change::new(ChangeId::random(), ChangeKind::Flag, Vec::new(), "nobody") };
        let change_json = serde_json::to_string(&change).unwrap() + &" ".repeat(1_000_000);
        rogue.say(from_agent::Message::Change(v1::ChangeReport { change_json }));
    }
    rogue.catch_up();
    wait_warning(&lab, "too large or too fast");
    let kept = lab.json(&["changes", "--limit", "1000"]).as_array().unwrap().len();
    assert!((33..=35).contains(&kept), "{kept} reports of a megabyte were kept");
    assert_peak_under(&lab.bench, 128);
}

#[test]
fn an_agent_has_only_so_many_calls_and_connections_and_others_are_still_served() {
    let lab = Lab::with_agent("[commands.talk]\nargv = ['echo', 'hello']");
    lab.job("talk", &job_on_agent("talk", ""));
    let rogue = Rogue::join(&lab);
    let mut unopened = tokio::task::JoinSet::new();
    let connections = rogue.runtime.block_on(async {
        for _ in 0..2000 {
            let mut link = rogue.link();
            unopened.spawn(async move { link.attach(tokio_stream::pending()).await.map(drop) });
        }
        let refusal = unopened.join_next().await.unwrap().unwrap().unwrap_err();
        assert!(refusal.message().contains(&format!("over {} calls", bounds::CALLS)), "{refusal}");

        let tls = dial::tls(&rogue.credentials.fingerprint, Some(&rogue.credentials)).unwrap();
        let mut connections = Vec::new();
        for channel in (0..40).map(|_| dial::channel(&lab.listen(), tls.clone())) {
            let greeted =
                MembershipClient::new(channel.clone()).greet(v1::Greeting { protocol: version::PROTOCOL }).await;
            connections.extend(greeted.ok().map(|_| channel));
        }
        connections
    });
    assert_eq!(connections.len() + 1, 16);
    assert_eq!(lab.run("talk")["state"], "succeeded");
    assert_peak_under(&lab.bench, 128);
}

#[test]
fn a_strangers_idle_connection_is_closed() {
    let lab = Lab::bench_only();
    let rogue = Rogue::join(&lab);
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", lab.bench.pid())).unwrap().count();
    let tls = dial::tls(&rogue.credentials.fingerprint, None).unwrap();
    let before = descriptors();
    let _idle = rogue.runtime.block_on(async {
        let strangers: Vec<_> = (0..50).map(|_| LinkClient::new(dial::channel(&lab.listen(), tls.clone()))).collect();
        for mut stranger in strangers.clone() {
            assert_eq!(stranger.deliver(v1::Piece::default()).await.unwrap_err().code(), Code::Unauthenticated);
        }
        strangers
    });
    wait_for("the coordinator to let them go", || descriptors() < before + 10);
}

#[test]
fn many_honest_runs_at_once_stay_within_the_limit_on_calls() {
    let lab = Lab::with_agent(
        "max_runs = 40\n[commands.talk]\nargv = ['sh', '-c', 'until [ -e go ]; do sleep 0.3; done; seq 20000']",
    );
    lab.job("talk", &job_on_agent("talk", "overlap = 'allow'"));
    let runs: Vec<String> = (0..24).map(|_| lab.detach("talk")).collect();
    lab.agent.write("go", "");
    for id in runs {
        lab.wait_state(&id, "succeeded");
        assert!(lab.bench.read(&format!("runs/{id}.1/log")).ends_with("\n20000\n"));
    }
}
