//! Who may call: invitations, and enrolling and revoking keys.

use jiff::Timestamp;
use lantern_base::moment::plus_ms;
use lantern_base::names::{PeerName, random_hex};
use lantern_base::outcome;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_proto::token::Role;

use super::{Effect, Engine, Refusal};
use crate::ledger::{Invite, Ledger};

/// Records an invitation, and gives its secret. It needs no engine, so it works before `serve` too.
pub fn invitation(
    ledger: &mut Ledger,
    name: &PeerName,
    role: Role,
    valid_for: Span,
    by: &str,
    now: Timestamp,
) -> anyhow::Result<(String, Timestamp)> {
    let holder = ledger.peers()?.into_iter().find(|peer| peer.name == *name && !peer.revoked);
    if holder.is_some_and(|peer| peer.role != role) || &**name == crate::home::LOCAL_OPERATOR {
        return Err(Refusal::Invalid(format!("the name {name} is taken; choose another, or revoke it first")).into());
    }
    let secret = random_hex(16);
    let expires_at = plus_ms(now, valid_for.ms());
    ledger.add_invite(&secret, &Invite { name: name.clone(), role, expires_at, used_by: None }, by, now)?;
    Ok((secret, expires_at))
}

impl Engine {
    pub(super) fn load_peers(&mut self) -> anyhow::Result<()> {
        let peers = self.ledger.peers()?;
        let alerted: Vec<(String, Option<Timestamp>)> = self.ledger.notes(super::alerts::OFFLINE_NOTE)?;
        let enrolled =
            |name: &PeerName| peers.iter().find(|peer| peer.name == *name && peer.role == Role::Agent && !peer.revoked);
        self.agents.iter_mut().for_each(|(name, agent)| agent.enrolled &= enrolled(name).is_some());
        for peer in peers.iter().filter(|peer| peer.role == Role::Agent && !peer.revoked) {
            let agent = self.agents.entry(peer.name.clone()).or_default();
            if !std::mem::replace(&mut agent.enrolled, true) {
                agent.seen_at = peer.seen_at;
                agent.offline_since_ms = self.clock.monotonic_ms;
                agent.alerted_at = alerted.iter().find(|(name, _)| *name == *peer.name).and_then(|(_, at)| *at);
            }
        }
        self.effects.push(Effect::Peers(peers));
        Ok(())
    }

    /// Spends an invitation on a key. The same key may ask again, as it does on several addresses.
    pub fn enrol(&mut self, secret: &str, key: &str) -> anyhow::Result<PeerName> {
        let refuse = |cause: &str| Err(Refusal::NotNow(format!("{cause}; make another with `lantern invite`")).into());
        let Some(invite) = self.ledger.invite(secret)? else {
            return refuse("the coordinator does not know this token");
        };
        let known = self.ledger.peers()?.into_iter().find(|peer| peer.key == key);
        match (&invite.used_by, known) {
            (Some(spender), Some(peer)) if spender == key && !peer.revoked => return Ok(invite.name),
            (Some(_), _) => return refuse("this token has already been used"),
            (None, Some(_)) => return refuse("this key is already enrolled"),
            (None, None) if invite.expires_at < self.now() => {
                return refuse(&format!("this token expired at {}", invite.expires_at));
            }
            (None, None) => {}
        }
        self.ledger.spend_invite(secret, key)?;
        self.ledger.add_peer(key, &invite.name, invite.role, self.clock.wall)?;
        self.load_peers()?;
        Ok(invite.name)
    }

    pub fn revoke(&mut self, name: &PeerName, by: &str) -> anyhow::Result<()> {
        if &**name == crate::home::LOCAL_OPERATOR {
            return Err(Refusal::Invalid(format!(
                "{name} is the coordinator's own operator, which holds the authority's key"
            ))
            .into());
        }
        if !self.ledger.revoke(name, by, self.clock.wall)? {
            return Err(Refusal::NotFound(format!("nobody named {name} has a certificate or an invitation")).into());
        }
        self.load_peers()?;
        self.agents.entry(name.clone()).or_default().link = None;
        self.touched.extend(self.jobs.keys().cloned());
        // It can never report on them.
        for id in self.sent_to(name).map(|run| run.id.clone()).collect::<Vec<_>>() {
            self.conclude(
                &id,
                outcome::new(State::Lost, format!("the agent {name} was revoked while this was running")).into(),
            )?;
        }
        Ok(())
    }

    pub fn is_enrolled(&self, name: &PeerName) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.enrolled)
    }
}
