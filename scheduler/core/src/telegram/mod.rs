//! Orders by Telegram. Like the command line and the dashboard, this is a face of the API.

mod command;
mod conversation;
mod follow;
mod memory;
mod questions;
mod reader;
mod update;
mod views;

use std::time::Duration;

use tokio::task::JoinHandle;

use crate::api::Gate;
use crate::channels::bot::Bot;

/// How soon a change of leader, of `operators` or of a token is acted on.
const RECHECK: Duration = Duration::from_millis(500);

/// Keeps one reader for each bot that takes orders. It never returns.
pub async fn serve(gate: Gate) -> anyhow::Result<()> {
    let mut readers: Vec<(Bot, JoinHandle<()>)> = Vec::new();
    loop {
        readers.retain(|(_, reader)| !reader.is_finished());
        for wanted in gate.order_bots() {
            if !readers.iter().any(|(bot, _)| *bot == wanted.bot) {
                readers.push((wanted.bot.clone(), tokio::spawn(reader::read(gate.clone(), wanted))));
            }
        }
        tokio::time::sleep(RECHECK).await;
    }
}
