//! The routines in the order that the demo shows them, from setting up to checking the record.

mod asking;
mod audits;
mod changes;
mod experiment;
mod files;
mod phone;
mod readouts;
mod report;
mod review;
mod writebacks;

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Context;
use lantern_base::durable;

use super::example;
use super::operator::{Operator, list, text};
use super::transcript::Dashboard;
use crate::demo::stand_in::StandIn;

/// The tour runs these by hand, and a due time that happened to fall inside it would get there first.
const HELD_JOBS: [&str; 3] = ["insight-check", "outcome-labels", "monday"];

pub fn take(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    set_up(operator)?;
    let memories = audits::scheduled(operator)?;
    audits::insights(operator)?;
    audits::samples(operator, memories)?;
    asking::questions(operator)?;
    files::results_and_log(operator)?;
    writebacks::off_switch(operator)?;
    let labelling = writebacks::outcomes(operator)?;
    let retirement = writebacks::retirement(operator)?;
    changes::flag(operator)?;
    phone::order(operator)?;
    experiment::evidence_card(operator)?;
    changes::restart(operator)?;
    readouts::trial(operator)?;
    let install = changes::install(operator)?;
    readouts::follow_up(operator, &install)?;
    review::judged_follow_up(operator)?;
    report::monday(operator)?;
    writebacks::undo(operator, &labelling, &retirement)?;
    audits::look_back(operator)?;
    record(operator)
}

fn record(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("The record")?;
    operator.transcript.command(&["lantern", "changes"])?;
    let changes = operator.ask(&["lantern", "changes"])?;
    for change in list(&changes) {
        let [id, kind, target] = ["id", "kind", "target"].map(|key| text(&change[key]));
        let undone = change["undone_by"].as_str().map(|undo| format!(", undone by {undo}")).unwrap_or_default();
        operator.transcript.result(format!("{id}  {kind:9}  {target}{undone}"))?;
    }
    operator.show(&["lantern", "verify"]).map(drop)
}

/// Lets every schedule run, and gives the login link.
pub fn open_dashboard(operator: &mut Operator<'_>) -> anyhow::Result<Dashboard> {
    for job in HELD_JOBS {
        operator.quietly(&["lantern", "resume", job])?;
    }
    Ok(Dashboard { link: operator.quietly(&["lantern", "dashboard"])?, home: operator.stage.path("bench") })
}

fn set_up(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("A bench, an agent and a simulated Piper")?;
    operator.transcript.note(format!(
        "Piper, her data, her test answers, the judge and Telegram are simulated. Lantern's processes, TLS and \
         results are real. Days are shortened to seconds, and all of it is in {}.",
        operator.stage.root().display()
    ))?;
    start_coordinator(operator)?;
    operator.transcript.command(&["lantern", "invite", "firefly"])?;
    let token = operator.quietly(&["lantern", "invite", "firefly"])?;
    operator.transcript.command(&["lantern-agent", "join", "TOKEN"])?;
    operator.quietly(&["lantern-agent", "join", &token])?;
    start_server(operator, "lantern-agent")?;
    operator.stage.wait_for("the agent to connect", || {
        Ok((operator.ask(&["lantern", "status"])?["agents"][0]["online"] == true).then_some(()))
    })?;
    operator.transcript.result("firefly is online, over mutual TLS")?;
    operator.show(&["lantern", "check"]).map(drop)
}

fn start_coordinator(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    let [listen, web] = free_addresses().context("cannot listen on 127.0.0.1")?;
    let init = ["lantern", "init", "--listen", &listen, "--web", &web];
    operator.transcript.command(&init)?;
    operator.quietly(&init)?;
    let stage = &operator.stage;
    example::install(stage.root(), stage.piper.folder(), &stage.telegram.api_url())?;
    durable::private_folder(&stage.path("bench/secrets"))?;
    durable::write(&stage.path("bench/secrets/telegram-token"), StandIn::TOKEN.as_bytes(), durable::PRIVATE)?;
    start_server(operator, "lantern")?;
    let stage = &operator.stage;
    stage.wait_for("the coordinator to start", || {
        Ok(stage.launcher.run(&["lantern", "status"], &stage.patience())?.exit.success().then_some(()))
    })?;
    HELD_JOBS.iter().try_for_each(|job| operator.quietly(&["lantern", "pause", job]).map(drop))
}

fn start_server(operator: &mut Operator<'_>, program: &str) -> anyhow::Result<()> {
    operator.transcript.command(&[program, "serve", "&"])?;
    let server = operator.stage.launcher.start(&[program, "serve"])?;
    operator.stage.servers.push(server);
    Ok(())
}

fn free_addresses() -> std::io::Result<[String; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    // Both are held at once, so that they differ.
    let first = bind()?;
    let second = bind()?;
    Ok([first.local_addr()?.to_string(), second.local_addr()?.to_string()])
}
