//! Who may call: invitations, and enrolling and revoking keys.

use jiff::Timestamp;
use lantern_base::moment::plus_ms;
use lantern_base::names::{PeerName, random_hex};
use lantern_base::span::Span;
use lantern_proto::token::Role;

use super::refusal::Refusal;
use crate::home::LOCAL_OPERATOR;
use crate::ledger::{Invite, Ledger};

/// Records an invitation, and gives its secret and its end.
pub fn invite(
    ledger: &mut Ledger,
    name: &PeerName,
    role: Role,
    valid_for: Span,
    by: &str,
    now: Timestamp,
) -> anyhow::Result<(String, Timestamp)> {
    let holder = ledger.peers()?.into_iter().find(|peer| peer.name == *name && !peer.revoked);
    if holder.is_some_and(|peer| peer.role != role) || &**name == LOCAL_OPERATOR {
        return Err(Refusal::Invalid(format!("the name {name} is taken; choose another, or revoke it first")).into());
    }
    let secret = random_hex(16);
    let expires_at = plus_ms(now, valid_for.ms());
    ledger.add_invite(&secret, &Invite { name: name.clone(), role, expires_at, used_by: None }, by, now)?;
    Ok((secret, expires_at))
}

/// Spends an invitation on a key. The same key may ask again, as it does on several addresses.
pub fn enrol(ledger: &mut Ledger, secret: &str, key: &str, now: Timestamp) -> anyhow::Result<PeerName> {
    let refuse = |cause: &str| Err(Refusal::NotNow(format!("{cause}; make another with `lantern invite`")).into());
    let Some(invite) = ledger.invite(secret)? else {
        return refuse("the coordinator does not know this token");
    };
    let known = ledger.peers()?.into_iter().find(|peer| peer.key == key);
    match (&invite.used_by, known) {
        (Some(spender), Some(peer)) if spender == key && !peer.revoked => return Ok(invite.name),
        (Some(_), _) => return refuse("this token has already been used"),
        (None, Some(_)) => return refuse("this key is already enrolled"),
        (None, None) if invite.expires_at < now => {
            return refuse(&format!("this token expired at {}", invite.expires_at));
        }
        (None, None) => {}
    }
    ledger.spend_invite(secret, key)?;
    ledger.add_peer(key, &invite.name, invite.role, now)?;
    Ok(invite.name)
}

pub fn revoke(ledger: &mut Ledger, name: &PeerName, by: &str, now: Timestamp) -> anyhow::Result<()> {
    if &**name == LOCAL_OPERATOR {
        let cause = format!("{name} is the coordinator's own operator, which holds the authority's key");
        return Err(Refusal::Invalid(cause).into());
    }
    if !ledger.revoke(name, by, now)? {
        return Err(Refusal::NotFound(format!("nobody named {name} has a certificate or an invitation")).into());
    }
    Ok(())
}
