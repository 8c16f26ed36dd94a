//! What an agent or an operator holds to reach the coordinator, and how it gets and renews it.

use std::time::Duration;

use anyhow::Context;
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};

use crate::authority::{self, Authority};
use crate::dial::{self, Connection};
use crate::token::Token;
use crate::v1::enrolment_client::EnrolmentClient;
use crate::v1::membership_client::MembershipClient;
use crate::{v1, version};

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
    /// Spends the token. The key is made here and stays here.
    pub async fn enrol(token: &Token, to: &[String]) -> anyhow::Result<Self> {
        let key = authority::new_key()?;
        let addresses = if to.is_empty() { &token.addresses } else { to };
        let request = v1::EnrolRequest {
            protocol: version::PROTOCOL,
            secret: token.secret.clone(),
            public_key: key.public_key_raw().to_vec().into(),
        };
        let tls = dial::tls(&token.fingerprint, None)?;
        let certificate = dial::first_to_answer(addresses, tls, move |_, channel| {
            let request = request.clone();
            async move { Ok(EnrolmentClient::new(channel).enrol(request).await?.into_inner()) }
        });
        let mut credentials = Self::new(&token.name, &token.fingerprint, &key, certificate.await?);
        credentials.addresses = addresses.to_vec();
        credentials.addresses_fixed = !to.is_empty();
        Ok(credentials)
    }

    /// For the operator at the coordinator's own home, who needs no token.
    pub fn issued_by(authority: &Authority, name: &str, lifetime: Duration) -> anyhow::Result<Self> {
        let key = authority::new_key()?;
        Ok(Self::new(name, &authority.fingerprint(), &key, authority.issue(name, key.public_key_raw(), lifetime)?))
    }

    fn new(name: &str, fingerprint: &str, key: &KeyPair, certificate: v1::Certificate) -> Self {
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

    /// Learns the coordinators' addresses, and renews if it is time by the coordinator's clock.
    /// True if anything changed.
    pub async fn refresh(&mut self, connection: &Connection, now: i64) -> Result<bool, tonic::Status> {
        let before = self.clone();
        let known = &connection.greeted.addresses;
        if !self.addresses_fixed && !known.is_empty() {
            // The address that worked stays, in case the coordinator's own list is wrong.
            let working = (!known.contains(&connection.address)).then(|| connection.address.clone());
            self.addresses = known.iter().cloned().chain(working).collect();
        }
        if now >= self.renew_at {
            self.adopt(
                MembershipClient::new(connection.channel.clone()).renew(v1::RenewRequest {}).await?.into_inner(),
            );
        }
        Ok(*self != before)
    }

    fn adopt(&mut self, certificate: v1::Certificate) {
        self.certificate_pem = certificate.certificate_pem;
        self.renew_at = certificate.renew_at;
    }
}
