//! Making and looking after a home: `init`, `verify`, `backup` and `move-ledger`.

use std::path::Path;

use lantern_base::terminal::DID_NOT_SUCCEED;
use lantern_base::text::counted;
use serde_json::json;

use super::Context;
use super::arguments::Init;
use crate::api::offline::{self, NewHome, Postgres, Verdict};

pub fn init(context: &Context, init: Init) -> anyhow::Result<u8> {
    let Init { listen, web, names, ledger, ledger_password_file } = init;
    let ledger = ledger.map(|url| Postgres { url, password_file: ledger_password_file });
    let addresses = offline::init(&context.home, &NewHome { listen, web, names, ledger })?;
    Ok(context.say(&json!({ "home": context.home, "addresses": addresses }), || {
        let home = context.home.display();
        let addresses = addresses.join(" or ");
        format!(
            "Made {home}. Other machines will dial {addresses}.\nNext: `lantern serve`, then `lantern invite firefly`."
        )
    }))
}

pub fn verify(context: &Context) -> anyhow::Result<u8> {
    Ok(tell(context, &offline::verify(&context.home)?, "The record is whole"))
}

pub fn backup(context: &Context, out: &Path) -> anyhow::Result<u8> {
    let verdict = offline::back_up(&context.home, out)?;
    Ok(tell(context, &verdict, &format!("Backed up to {}, and checked the copy", out.display())))
}

pub fn move_ledger(context: &Context, to: &Postgres) -> anyhow::Result<u8> {
    let verdict = offline::move_ledger(&context.home, to)?;
    Ok(tell(context, &verdict, "Moved the ledger to PostgreSQL, and kept the old file as ledger.moved.db"))
}

fn tell(context: &Context, verdict: &Verdict, success: &str) -> u8 {
    context.say(verdict, || match &verdict.fault {
        None => {
            format!("{success}: {}, ending in {}.", counted(verdict.events, "event"), verdict.head)
        }
        Some(fault) => format!("The record is broken: {fault}"),
    });
    if verdict.ok { 0 } else { DID_NOT_SUCCEED }
}
