//! What an agent or an operator holds to reach the coordinator.

use std::time::Duration;

use anyhow::Context;
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};

use crate::authority::{self, Authority};
use crate::v1;

/// Not `Debug`, so that the key cannot slip into a log. The PEM texts are kept in files of their own.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub name: String,
    pub addresses: Vec<String>,
    /// The addresses came from `--to`, so the coordinator's own list does not replace them.
    pub addresses_fixed: bool,
    pub fingerprint: String,
    #[serde(skip)]
    pub authority_pem: String,
    #[serde(skip)]
    pub certificate_pem: String,
    #[serde(skip)]
    pub key_pem: String,
    /// In epoch seconds.
    pub renew_at: i64,
}

impl Credentials {
    /// For the operator at the coordinator's own home, who needs no token.
    pub fn issued_by(authority: &Authority, name: &str, lifetime: Duration) -> anyhow::Result<Self> {
        let key = authority::new_key()?;
        Ok(Self::new(name, &authority.fingerprint(), &key, authority.issue(name, key.public_key_raw(), lifetime)?))
    }

    pub(crate) fn new(name: &str, fingerprint: &str, key: &KeyPair, certificate: v1::Certificate) -> Self {
        Self {
            name: name.to_owned(),
            addresses: Vec::new(),
            addresses_fixed: false,
            fingerprint: fingerprint.to_owned(),
            authority_pem: certificate.authority_pem,
            certificate_pem: certificate.certificate_pem,
            key_pem: key.serialize_pem(),
            renew_at: certificate.renew_at,
        }
    }

    pub fn public_key(&self) -> anyhow::Result<Vec<u8>> {
        Ok(KeyPair::from_pem(&self.key_pem).context("the private key is damaged")?.public_key_raw().to_vec())
    }

    /// Renews straight from the authority if it is time, even after expiry. True if it did.
    pub fn renew_from(&mut self, authority: &Authority, lifetime: Duration) -> anyhow::Result<bool> {
        let due = authority::since_epoch().as_secs().cast_signed() >= self.renew_at;
        if due {
            self.adopt(authority.issue(&self.name, &self.public_key()?, lifetime)?);
        }
        Ok(due)
    }

    pub(crate) fn adopt(&mut self, certificate: v1::Certificate) {
        self.certificate_pem = certificate.certificate_pem;
        self.renew_at = certificate.renew_at;
    }
}
