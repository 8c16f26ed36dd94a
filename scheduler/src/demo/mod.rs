//! `lantern demo`: a coordinator, an agent and a simulated Piper in a temporary folder, taken through every routine.

mod example;
mod files;
mod operator;
mod piper;
mod processes;
mod stage;
pub mod stand_in;
mod tour;
mod transcript;

use std::time::Duration;

use anyhow::Context;
use lantern_base::stop::Stop;
use lantern_base::terminal::{DID_NOT_SUCCEED, note};
use tokio::signal::unix::{SignalKind, signal};

use operator::Operator;
use stage::Stage;
use transcript::{ReaderGone, Transcript};

/// Gives the exit status. It must not be called inside an async runtime.
pub fn run(serve: bool, json: bool) -> anyhow::Result<u8> {
    let interrupt = on_signals().context("cannot listen for signals")?;
    match perform(serve, Transcript::new(json), &interrupt) {
        Err(error) if error.is::<ReaderGone>() => Ok(0),
        outcome => outcome,
    }
}

fn perform(serve: bool, transcript: Transcript, interrupt: &Stop) -> anyhow::Result<u8> {
    let mut stage = Stage::set_up(interrupt)?;
    let mut operator = Operator::new(&mut stage, transcript);
    tour::take(&mut operator)?;
    let dashboard =
        (serve && operator.transcript.is_right()).then(|| tour::open_dashboard(&mut operator)).transpose()?;
    let transcript = operator.transcript;
    if dashboard.is_none() {
        stage.clear_away()?;
        transcript.close(None)?;
        return Ok(if transcript.is_right() { 0 } else { DID_NOT_SUCCEED });
    }
    transcript.close(dashboard.as_ref())?;
    stage.piper.slow_down();
    while interrupt.sleep(Duration::from_millis(200)).is_ok() {
        // The one JSON document is out, so this cannot be returned as an error, which would print another.
        if let Err(cause) = stage.check() {
            note(format!("error: {cause:#}"));
            return Ok(DID_NOT_SUCCEED);
        }
    }
    stage.clear_away().map(|()| 0)
}

/// Turns the signals that would end the demo on the spot into a request, so that it can clear up.
fn on_signals() -> anyhow::Result<Stop> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let [mut interrupt, mut terminate, mut hangup] = {
        let _inside = runtime.enter();
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]
    };
    let stop = Stop::never();
    let raised = stop.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
        });
        raised.cancel("the demo was interrupted");
    })?;
    Ok(stop)
}
