//! The way into the dashboard: where it is served, the link that logs an operator in, and whether a login still holds.

use std::net::IpAddr;

use anyhow::Context;
use lantern_base::moment;
use lantern_proto::token::Role;
use tonic::Status;

use super::ticket::{Key, Purpose, Redeemed, Ticket};
use super::{Api, Gate};
use crate::ledger::Ledger;
use crate::settings;

/// What the dashboard may be called by.
pub struct DashboardHosts {
    /// The address that it listens on.
    pub bound: IpAddr,
    /// `web` in `lantern.toml`.
    pub configured: String,
    /// `web_hosts` in `lantern.toml`.
    pub listed: Vec<String>,
}

impl Gate {
    pub fn dashboard_hosts(&self) -> DashboardHosts {
        let settings = self.coordinator.settings();
        DashboardHosts {
            bound: self.coordinator.web.ip(),
            configured: settings.web.clone(),
            listed: settings.web_hosts.clone(),
        }
    }

    /// Read afresh each time, so that deleting its file logs everyone out at once.
    pub async fn ticket_key(&self) -> Result<Key, Status> {
        self.coordinator.blocking(|coordinator| Key::of(&coordinator.home)).await
    }

    /// For the operator of a redeemed ticket, if it has not logged out and the certificate behind it is still in force.
    pub async fn for_ticket(&self, Redeemed { ticket, id, .. }: &Redeemed) -> Result<Api, Status> {
        let id = id.clone();
        let by = ticket.by.clone();
        let reading = self.coordinator.read(move |ledger| Ok((ledger.has_logged_out(&id)?, revocations(ledger, &by)?)));
        let (has_logged_out, revocations) = reading.await?;
        if has_logged_out {
            return Err(Status::unauthenticated("this login has been logged out"));
        }
        if revocations != Some(ticket.revocations) {
            return Err(Status::unauthenticated("the certificate behind this login has been revoked"));
        }
        if !self.coordinator.admits(certificate_name(&ticket.by)) {
            // It is starting or standing by, and the engine's refusal says which.
            self.coordinator.act(|_| Ok(())).await?;
        }
        Ok(Api { coordinator: self.coordinator.clone(), by: ticket.by.clone(), key: None })
    }
}

impl Api {
    /// Ends the login for every copy of its cookie.
    pub async fn log_out(&self, Redeemed { id, expires, .. }: Redeemed) -> Result<(), Status> {
        self.coordinator.act(move |engine| engine.records().log_out(&id, expires)).await
    }

    /// A link that logs this operator in.
    pub async fn dashboard_link(&self) -> Result<String, Status> {
        let by = self.by.clone();
        let issuing = self.coordinator.blocking(move |coordinator| {
            let revocations = coordinator.read_blocking(|ledger| revocations(ledger, &by))?;
            let revocations = revocations.with_context(|| format!("{by} holds no operator's certificate"))?;
            Ok(Key::of(&coordinator.home)?.issue(Purpose::Link, &Ticket { by, revocations }, moment::now()))
        });
        let ticket = issuing.await?;
        let address = settings::on_this_machine(&self.coordinator.web.to_string());
        Ok(format!("http://{address}/login?ticket={ticket}"))
    }
}

/// How many certificates of the operator's name have been revoked, if one is still in force.
fn revocations(ledger: &mut Ledger, by: &str) -> anyhow::Result<Option<usize>> {
    let mut peers = ledger.peers()?;
    peers.retain(|peer| *peer.name == *certificate_name(by));
    let in_force = peers.iter().any(|peer| !peer.revoked && peer.role == Role::Operator);
    Ok(in_force.then(|| peers.iter().filter(|peer| peer.revoked).count()))
}

fn certificate_name(by: &str) -> &str {
    by.split(' ').next().unwrap_or(by)
}
