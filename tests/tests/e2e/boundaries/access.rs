//! Who may call what.

use lantern_jobs::change::{Change, ChangeKind};
use lantern_proto::v1::enrolment_client::EnrolmentClient;
use lantern_proto::v1::{self, from_agent};
use lantern_proto::{TICKET_HEADER, dial, version};
use lantern_tests::{Lab, wait_for};
use tonic::codegen::{Service, http};
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::rogue::Rogue;
use crate::faults::job_on_agent;

const OPERATOR: &str = include_str!("../../../../proto/proto/operator.proto");
const LINK: &str = include_str!("../../../../proto/proto/link.proto");
const REFLECTION: [&str; 2] = [
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

/// Read from the protocol, so that a call added later is tried too.
fn calls(service: &str, proto: &str) -> Vec<String> {
    let names = proto.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next());
    let paths: Vec<String> = names.map(|name| format!("/lantern.v1.{service}/{name}")).collect();
    assert!(paths.len() >= 3);
    paths
}

/// The code that a call without any message gets.
async fn code_of(mut channel: Channel, path: &str) -> Option<Code> {
    let request = http::Request::post(path).header("content-type", "application/grpc").body(tonic::body::Body::empty());
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    Status::from_header_map(channel.call(request.unwrap()).await.unwrap().headers()).map(|status| status.code())
}

#[test]
fn an_agents_certificate_opens_none_of_the_operators_calls() {
    let lab = Lab::bench_only();
    let rogue = Rogue::join(&lab);
    for path in calls("Operator", OPERATOR).into_iter().chain(REFLECTION.map(String::from)) {
        assert_eq!(
            rogue.runtime.block_on(code_of(rogue.channel.clone(), &path)),
            Some(Code::PermissionDenied),
            "{path}"
        );
    }
    let mut unasked = tonic::Request::new(tokio_stream::empty());
    unasked.metadata_mut().insert(TICKET_HEADER, "guess".parse().unwrap());
    assert_eq!(rogue.runtime.block_on(rogue.link().send_snapshot(unasked)).unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn no_certificate_gets_nothing_but_enrolment() {
    let lab = Lab::bench_only();
    let rogue = Rogue::join(&lab);
    let others = ["/lantern.v1.Membership/Greet", "/lantern.v1.Membership/Renew", "/grpc.health.v1.Health/Check"];
    let others = others.into_iter().chain(REFLECTION).map(String::from);
    rogue.runtime.block_on(async {
        let stranger = || dial::channel(&lab.listen(), dial::tls(&rogue.credentials.fingerprint, None).unwrap());
        for path in calls("Operator", OPERATOR).into_iter().chain(calls("Link", LINK)).chain(others) {
            assert_eq!(code_of(stranger(), &path).await, Some(Code::Unauthenticated), "{path}");
        }
        let public_key = rogue.credentials.public_key().unwrap();
        for (secret, code) in [("guess".to_owned(), Code::FailedPrecondition), ("x".repeat(5000), Code::OutOfRange)] {
            let request =
                v1::EnrolRequest { protocol: version::PROTOCOL, secret, public_key: public_key.clone().into() };
            assert_eq!(EnrolmentClient::new(stranger()).enrol(request).await.unwrap_err().code(), code);
        }
    });
}

#[test]
fn a_certificate_from_another_coordinator_is_refused() {
    let lab = Lab::bench_only();
    let other = Lab::new();
    let mut foreign = lantern_base::identity::load(other.bench.home()).unwrap();
    let own = lantern_base::identity::load(lab.bench.home()).unwrap();
    foreign.addresses = own.addresses.clone();
    foreign.fingerprint = own.fingerprint.clone();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    assert!(runtime.block_on(dial::connect(&own)).is_ok() && runtime.block_on(dial::connect(&foreign)).is_err());
}

#[test]
fn an_agent_cannot_report_on_a_run_or_a_change_that_is_not_its_own() {
    let lab = Lab::with_agent(
        "[commands.wait]\nargv = ['sh', '-c', 'echo own; sleep 600']\n[flags.mode]\nfile = 'f.env'\nkey = 'K'\nvalues = ['1']",
    );
    lab.agent.write("f.env", "K=0\n");
    lab.job("there", &job_on_agent("wait", ""));
    lab.job("here", "kind = 'command'\nargv = ['sh', '-c', 'echo own; sleep 600']");
    let mut rogue = Rogue::join(&lab);
    for id in [lab.detach("there"), lab.detach("here")] {
        wait_for("its log", || lab.cli(&["logs", &id]).text() == "own\n");
        let dispatch = v1::Dispatch { run: id.clone(), number: 1 };
        assert!(
            !rogue.deliver(&dispatch, "", 0, b"forged").unwrap() && !rogue.deliver(&dispatch, "file", 0, b"x").unwrap()
        );
        for state in ["waiting", "succeeded"] {
            rogue.finish(&dispatch, state, None);
        }
        rogue.catch_up();
        assert_eq!(lab.json(&["show", &id])["state"], "running");
        assert_eq!(lab.cli(&["logs", &id]).text(), "own\n");
    }

    let id = lab.json(&["flag", "set", "firefly/mode", "1"])["id"].as_str().unwrap().parse().unwrap();
    let before = lab.json(&["changes"]);
    let forged = Change { revision: 99, ..Change::new(id, ChangeKind::Flag, vec!["mode".into()], "nobody") };
    rogue.say(from_agent::Message::Change(v1::ChangeReport { change_json: serde_json::to_string(&forged).unwrap() }));
    rogue.catch_up();
    assert_eq!(lab.json(&["changes"]), before);
}
