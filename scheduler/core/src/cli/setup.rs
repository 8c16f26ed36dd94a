//! Setting up and looking after a home: `init`, invitations, backups and the ledger.

use std::path::Path;

use lantern_base::identity;
use lantern_base::span::Span;
use lantern_base::terminal::{DID_NOT_SUCCEED, Usage, usage};
use lantern_proto::token::Role;
use lantern_proto::{dial, v1};
use serde_json::json;

use super::arguments::Init;
use super::{Context, block_on, named, note};
use crate::api;
use crate::client::Client;
use crate::engine::Refusal;
use crate::home;
use crate::ledger::{Unreachable, Verdict};
use crate::settings::{self, Settings};

const SETTINGS_TEMPLATE: &str = include_str!("templates/lantern.toml");

pub fn init(context: &Context, init: &Init) -> anyhow::Result<u8> {
    let system = jiff::tz::TimeZone::system();
    let ledger = init
        .ledger
        .as_deref()
        .map(|url| ledger_keys(&context.home, url, init.ledger_password_file.as_deref()))
        .transpose()?;
    // A JSON string or list is also a TOML one.
    let text = SETTINGS_TEMPLATE
        .replace("{ledger}", &ledger.unwrap_or_default())
        .replace("{listen}", &json!(with_real_port(&init.listen)?).to_string())
        .replace("{web}", &json!(with_real_port(&init.web)?).to_string())
        .replace("{names}", &json!(init.names).to_string())
        .replace(
            "{timezone}",
            &json!(system.iana_name().filter(|name| lantern_base::moment::zone(name).is_ok()).unwrap_or("UTC"))
                .to_string(),
        );
    home::init(&context.home, &text).map_err(unavailable)?;
    let addresses = Settings::parse(&text)?.addresses();
    Ok(context.say(&json!({ "home": context.home, "addresses": addresses }), || {
        let home = context.home.display();
        let addresses = addresses.join(" or ");
        format!(
            "Made {home}. Other machines will dial {addresses}.\nNext: `lantern serve`, then `lantern invite firefly`."
        )
    }))
}

/// Port 0 asks for a free one, which is then kept, since agents must find it again.
fn with_real_port(address: &str) -> anyhow::Result<String> {
    match settings::split_address(address).usage()? {
        (host, 0) => Ok(format!(
            "{host}:{}",
            std::net::TcpListener::bind(address).and_then(|free| free.local_addr()).usage()?.port()
        )),
        _ => Ok(address.to_owned()),
    }
}

fn ledger_keys(home: &Path, url: &str, password_file: Option<&Path>) -> anyhow::Result<String> {
    // Relative if it lies in the home, so that a copy of the home uses its own.
    let key = |file: std::path::PathBuf| {
        format!("ledger_password_file = {}\n", json!(file.strip_prefix(home).unwrap_or(&file).to_string_lossy()))
    };
    let file = password_file.map(std::path::absolute).transpose()?.map(key);
    Ok(format!(
        "# Where the ledger is, in place of ledger.db.\nledger = {}\n{}\n",
        json!(url),
        file.unwrap_or_default()
    ))
}

/// A database that is away gives the same exit status as a coordinator that is.
fn unavailable(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Unreachable>() { tonic::Status::unavailable(format!("{error:#}")).into() } else { error }
}

pub fn invite(context: &Context, name: String, operator: bool, valid_for: Span) -> anyhow::Result<u8> {
    let request = v1::InviteRequest { name, operator, valid_for: valid_for.to_string() };
    let invitation = match context.connected(async |client| Ok(client.invite(request.clone()).await?.into_inner())) {
        // Before the first `serve`, the home can issue it by itself.
        Err(error)
            if error.downcast_ref().is_some_and(dial::is_unreachable) && home::is_coordinators(&context.home) =>
        {
            let mut ledger = home::open_ledger(&context.home).map_err(|_| error)?;
            let fingerprint = home::authority(&context.home)?.fingerprint();
            let made =
                api::token(&mut ledger, fingerprint, &Settings::load(&context.home)?, &request, home::LOCAL_OPERATOR);
            let invitation =
                made.map_err(|error| if error.is::<Refusal>() { usage(error) } else { unavailable(error) })?;
            ledger.commit().map_err(unavailable)?;
            note("The coordinator is not running; start `lantern serve` before the token is used.");
            invitation
        }
        other => other?,
    };
    let program = if operator { home::PROGRAM } else { lantern_base::home::AGENT_PROGRAM };
    note(format!(
        "On the other machine, run `{program} join TOKEN`. It works once, until {}.",
        context.time(&invitation.expires_at)
    ));
    Ok(context.say(&invitation, || invitation.token.clone()))
}

pub fn join(context: &Context, token: &str, to: &[String]) -> anyhow::Result<u8> {
    if home::is_coordinators(&context.home) || context.home.join(lantern_base::home::AGENT_JOURNAL).exists() {
        return Err(usage(format!(
            "{} is already a coordinator's or an agent's home; give another --home",
            context.home.display()
        )));
    }
    let name = block_on(identity::join(&context.home, token, Role::Operator, to))?.name;
    Ok(context.say(&json!({ "name": name, "home": context.home }), || {
        format!("Joined as the operator {name}. Try `lantern status`.")
    }))
}

pub async fn revoke(context: &Context, client: &mut Client, name: String) -> anyhow::Result<u8> {
    client.revoke(named(&name)).await?;
    Ok(context.say(&json!({ "revoked": name }), || format!("Revoked {name}, and closed its connections.")))
}

pub async fn dashboard(context: &Context, client: &mut Client) -> anyhow::Result<u8> {
    let url = client.dashboard_link(v1::Nothing {}).await?.into_inner().name;
    note(format!("The link works for {} minutes.", api::LINK_MINUTES));
    Ok(context.say(&json!({ "url": url }), || url.clone()))
}

pub async fn test_channel(context: &Context, client: &mut Client, channel: String) -> anyhow::Result<u8> {
    client.test_channel(named(&channel)).await?;
    Ok(context.say(&json!({ "channel": channel, "sent": true }), || format!("Sent a test message to {channel}.")))
}

pub fn verify(context: &Context) -> anyhow::Result<u8> {
    let verdict = home::open_ledger(&context.home).and_then(|mut ledger| ledger.verify()).map_err(unavailable)?;
    Ok(tell(context, &verdict, "The record is whole"))
}

pub fn backup(context: &Context, out: &Path) -> anyhow::Result<u8> {
    let (mut verdict, broken) = home::back_up(&context.home, out).map_err(unavailable)?;
    if verdict.ok && !broken.is_empty() {
        let fault = format!("these snapshots did not come across whole, so back up again: {}", broken.join(", "));
        verdict.ok = false;
        verdict.fault = Some(fault);
    }
    Ok(tell(context, &verdict, &format!("Backed up to {}, and checked the copy", out.display())))
}

pub fn move_ledger(context: &Context, url: &str, password_file: Option<&Path>) -> anyhow::Result<u8> {
    let verdict =
        home::move_ledger(&context.home, &ledger_keys(&context.home, url, password_file)?).map_err(unavailable)?;
    Ok(tell(context, &verdict, "Moved the ledger to PostgreSQL, and kept the old file as ledger.moved.db"))
}

fn tell(context: &Context, verdict: &Verdict, success: &str) -> u8 {
    context.say(verdict, || match &verdict.fault {
        None => {
            format!("{success}: {}, ending in {}.", lantern_base::text::counted(verdict.events, "event"), verdict.head)
        }
        Some(fault) => format!("The record is broken: {fault}"),
    });
    if verdict.ok { 0 } else { DID_NOT_SUCCEED }
}
