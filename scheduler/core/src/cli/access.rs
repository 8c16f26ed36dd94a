//! Who may connect: `invite`, `join`, `revoke` and `dashboard`.

use lantern_base::identity;
use lantern_base::span::Span;
use lantern_base::terminal::usage;
use lantern_proto::token::Role;
use lantern_proto::{dial, v1};
use serde_json::json;

use super::{Context, block_on, named, note};
use crate::api::{self, offline};
use crate::client::Client;

pub fn invite(context: &Context, name: String, operator: bool, valid_for: Span) -> anyhow::Result<u8> {
    let request = v1::InviteRequest { name, operator, valid_for: valid_for.to_string() };
    let invite = async |client: &mut Client| {
        Ok((client.invite(request.clone()).await?.into_inner(), context.in_coordinators_zone(client).await))
    };
    let (invitation, context) = match context.connected(invite) {
        // Before the first `serve`, the home can issue it by itself.
        Err(error)
            if error.downcast_ref().is_some_and(dial::is_unreachable) && offline::is_coordinators(&context.home) =>
        {
            let Some(invitation) = offline::invite(&context.home, &request)? else { return Err(error) };
            note("The coordinator is not running; start `lantern serve` before the token is used.");
            (invitation, context.clone())
        }
        other => other?,
    };
    let program = if operator { offline::PROGRAM } else { lantern_base::home::AGENT_PROGRAM };
    note(format!(
        "On the other machine, run `{program} join TOKEN`. It works once, until {}.",
        context.time(&invitation.expires_at)
    ));
    Ok(context.say(&invitation, || invitation.token.clone()))
}

pub fn join(context: &Context, token: &str, to: &[String]) -> anyhow::Result<u8> {
    if offline::is_coordinators(&context.home) || context.home.join(lantern_base::home::AGENT_JOURNAL).exists() {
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
