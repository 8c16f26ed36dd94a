//! Credentials on disk: `identity.pem` (key and certificate), `ca.pem` and `link.json`.

use std::path::Path;

use anyhow::Context;
use lantern_proto::credentials::Credentials;
use lantern_proto::token::{Role, Token};

use crate::durable::{self, PRIVATE};
use crate::terminal::{Usage, usage};
use crate::text;

pub const IDENTITY_FILE: &str = "identity.pem";
pub const AUTHORITY_FILE: &str = "ca.pem";
pub const LINK_FILE: &str = "link.json";

pub fn exists(home: &Path) -> bool {
    home.join(LINK_FILE).exists()
}

pub fn load(home: &Path) -> anyhow::Result<Credentials> {
    let damaged = |file: &str| format!("{} is damaged; invite and join again", home.join(file).display());
    let link = text::read(&home.join(LINK_FILE))?;
    let mut credentials: Credentials = serde_json::from_str(&link).with_context(|| damaged(LINK_FILE))?;
    let identity = text::read(&home.join(IDENTITY_FILE))?;
    let (key, certificate) =
        identity.split_at(identity.find("-----BEGIN CERTIFICATE").with_context(|| damaged(IDENTITY_FILE))?);
    credentials.key_pem = key.to_owned();
    credentials.certificate_pem = certificate.to_owned();
    credentials.authority_pem = text::read(&home.join(AUTHORITY_FILE))?;
    Ok(credentials)
}

pub fn save(home: &Path, credentials: &Credentials) -> anyhow::Result<()> {
    let identity = format!("{}{}", credentials.key_pem, credentials.certificate_pem);
    durable::write(&home.join(AUTHORITY_FILE), credentials.authority_pem.as_bytes(), 0o644)?;
    durable::write(&home.join(IDENTITY_FILE), identity.as_bytes(), PRIVATE)?;
    durable::write(&home.join(LINK_FILE), &serde_json::to_vec_pretty(credentials)?, PRIVATE)
}

/// Spends a token of the right role, once it is sure that the result can be kept.
pub async fn join(home: &Path, token: &str, role: Role, to: &[String]) -> anyhow::Result<Credentials> {
    let token: Token = token.parse().usage()?;
    match (token.role, role) {
        (Role::Operator, Role::Agent) => Err(usage("this token is for an operator; use it with `lantern join`"))?,
        (Role::Agent, Role::Operator) => Err(usage("this token is for an agent; use it with `lantern-agent join`"))?,
        _ => {}
    }
    if let Some(address) = to.iter().find(|to| to.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err()))
    {
        return Err(usage(format!("--to {address} must be HOST:PORT")));
    }
    durable::private_folder(home)?;
    tempfile::tempfile_in(home).with_context(|| format!("cannot write in {}", home.display()))?;
    let credentials = Credentials::enrol(&token, to).await?;
    save(home, &credentials)?;
    Ok(credentials)
}
