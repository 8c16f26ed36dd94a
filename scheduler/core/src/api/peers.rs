//! Inviting and revoking.

use lantern_base::names::PeerName;
use lantern_proto::token::{Role, Token};
use lantern_proto::v1;
use tonic::Status;

use super::{Api, parse};
use crate::engine::{Records, Refusal};
use crate::settings::Settings;

/// Records an invitation and makes its token.
pub(super) fn token(
    records: Records<'_>,
    fingerprint: String,
    settings: &Settings,
    request: &v1::InviteRequest,
    by: &str,
) -> anyhow::Result<v1::Invitation> {
    let invalid = |cause: anyhow::Error| Refusal::Invalid(format!("{cause:#}"));
    let name: PeerName = request.name.parse().map_err(invalid)?;
    let valid_for = if request.valid_for.is_empty() { "1h" } else { &request.valid_for };
    let valid_for = valid_for.parse().map_err(invalid)?;
    let role = if request.operator { Role::Operator } else { Role::Agent };
    let (secret, expires_at) = records.invite(&name, role, valid_for, by)?;
    let token = Token { name: name.to_string(), role, addresses: settings.addresses(), fingerprint, secret };
    Ok(v1::Invitation { token: token.to_string(), expires_at: expires_at.to_string() })
}

impl Api {
    pub async fn invite(&self, request: v1::InviteRequest) -> Result<v1::Invitation, Status> {
        self.notice_edits().await?;
        let fingerprint = self.coordinator.authority.fingerprint();
        let settings = self.coordinator.settings();
        let by = self.by.clone();
        self.coordinator.act(move |engine| token(engine.records(), fingerprint, &settings, &request, &by)).await
    }

    pub async fn revoke(&self, name: &str) -> Result<(), Status> {
        let name = parse(name)?;
        let by = self.by.clone();
        self.coordinator.act(move |engine| engine.revoke(&name, &by)).await
    }
}
