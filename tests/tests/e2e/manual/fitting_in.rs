//! Completions, manual pages, structured logs, and the standard gRPC services.

use std::future::poll_fn;
use std::pin::Pin;
use std::process::Command;

use lantern_base::identity;
use lantern_proto::dial;
use lantern_tests::{AGENT, Background, Lab, Machine, wait_for};
use serde_json::Value;
use tonic::codegen::{Body, Service, http};
use tonic::{Code, Status};

use super::coverage::commands;

#[test]
fn bash_completes_commands_and_flags() {
    let lab = Lab::empty();
    for (machine, line, expected) in [
        (&lab.bench, "lantern backf", "backfill"),
        (&lab.bench, "lantern run --dr", "--dry-run"),
        (&lab.bench, "lantern flag res", "restore"),
        (&lab.agent, "lantern-agent of", "off"),
        (&lab.agent, "lantern-agent join --t", "--to"),
    ] {
        let script = machine.write("completion", machine.cli(&["completions", "bash"]).ok().stdout);
        let press_tab = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            completer=$(complete -p "$1" | sed 's/.* -F //')
            "${completer%% *}" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", press_tab]).arg(script).args(line.split(' '));
        assert_eq!(Background::spawn(bash).finish().ok().text().trim(), expected, "{line}");
    }
    lab.cli(&["completions", "zsh"]).ok().says("#compdef lantern");
    lab.cli(&["completions", "fish"]).ok().says("complete -c lantern");
}

#[test]
fn every_command_has_a_manual_page_with_its_flags() {
    let lab = Lab::empty();
    for (machine, program) in [(&lab.bench, "lantern"), (&lab.agent, "lantern-agent")] {
        machine.cli(&["man", machine.path("man").to_str().unwrap()]).ok();
        for (words, flags) in commands(machine, &[]) {
            let name = format!("{program} {words}").trim().replace(' ', "-");
            let page = machine.read(&format!("man/{name}.1")).replace("\\-", "-");
            assert!(page.contains(&format!(".TH {name} 1")), "{name}: {page}");
            assert!(page.contains(concat!("\"lantern ", env!("CARGO_PKG_VERSION"))), "{name}: {page}");
            assert!(flags.iter().all(|flag| page.contains(flag)), "{name} lacks one of {flags:?}: {page}");
        }
    }
}

fn lines(machine: &Machine) -> Vec<Value> {
    machine.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn with_json_each_log_line_is_an_object_and_a_run_has_fields_on_both_machines() {
    let lab = Lab::new();
    lab.bench.start_as(lab.bench.command(&["serve", "--json"]));
    wait_for("the coordinator", || lab.cli(&["status"]).status == Some(0));
    lab.agent.write("agent.toml", "commands.fail.argv = ['false']");
    lab.enrol(&lab.agent, AGENT, &[]);
    lab.agent.start_as(lab.agent.command(&["--json", "serve"]));
    lab.wait_online(AGENT, true);
    lab.job("fail", "kind = 'command'\nagent = 'firefly'\ncommand = 'fail'");
    let run = lab.run("fail");
    for machine in [&lab.agent, &lab.bench] {
        machine.stop();
        let lines = lines(machine);
        for line in &lines {
            line["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
            assert!(line["level"].is_string() && line["message"].is_string(), "{line}");
        }
        assert!(lines.iter().any(|line| line["run"] == run["id"] && line["state"] == "failed"), "{lines:#?}");
    }
}

#[test]
fn lantern_log_sets_the_level_and_a_wrong_one_is_reported() {
    for (level, expected) in [("WARN", &["WARN"][..]), ("loud", &["WARN", "INFO"])] {
        let lab = Lab::new();
        lab.bench.write("jobs/broken.toml", "kind = 1");
        lab.bench.set_env("LANTERN_LOG", level);
        lab.bench.start_as(lab.bench.command(&["serve", "--json"]));
        wait_for("the broken job to be logged", || lab.bench.log().contains("jobs/broken.toml"));
        lab.bench.stop();
        let levels: Vec<_> = lines(&lab.bench).iter().map(|line| line["level"].clone()).collect();
        assert!(["WARN", "INFO"].iter().all(|one| levels.contains(&(*one).into()) == expected.contains(one)));
        assert_eq!(lab.bench.log().contains("LANTERN_LOG"), level == "loud");
    }
}

/// Calls a method as a client with none of lantern's generated code does. Gives the reply's bytes, or its status.
fn call(holder: &Machine, method: &str, message: &str) -> Result<Vec<u8>, Code> {
    let frame = format!("\0\0\0\0{}{message}", char::from(message.len() as u8));
    let request = http::Request::post(method).header("content-type", "application/grpc").header("te", "trailers");
    let request = request.body(tonic::body::Body::new(frame)).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut channel = dial::connect(&identity::load(holder.home()).unwrap()).await.unwrap().channel;
        poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        let (head, mut body) = channel.call(request).await.unwrap().into_parts();
        if let Some(status) = Status::from_header_map(&head.headers) {
            return Err(status.code());
        }
        let mut reply = Vec::new();
        while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            reply.extend(frame.unwrap().into_data().unwrap_or_default());
        }
        Ok(reply.split_off(5))
    })
}

#[test]
fn health_answers_any_member_and_reflection_only_operators() {
    const HEALTH: &str = "/grpc.health.v1.Health/Check";
    const SERVING: [u8; 2] = [0x08, 1];
    const LIST_SERVICES: &str = "\x3a\0";
    let lab = Lab::bench_only();
    lab.enrol(&lab.agent, AGENT, &[]);
    for holder in [&lab.bench, &lab.agent] {
        assert_eq!(call(holder, HEALTH, ""), Ok(SERVING.into()));
    }
    assert_eq!(call(&lab.bench, HEALTH, "\x0a\x13lantern.v1.Operator"), Ok(SERVING.into()));
    assert_eq!(call(&lab.bench, HEALTH, "\x0a\x05other"), Err(Code::NotFound));
    for version in ["v1", "v1alpha"] {
        let method = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let listed = String::from_utf8_lossy(&call(&lab.bench, &method, LIST_SERVICES).unwrap()).into_owned();
        assert!(listed.contains("lantern.v1.Operator") && listed.contains("grpc.health.v1.Health"), "{listed}");
        assert_eq!(call(&lab.agent, &method, LIST_SERVICES), Err(Code::PermissionDenied));
    }
}
