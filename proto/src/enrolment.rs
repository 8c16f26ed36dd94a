//! Getting credentials from the coordinator, and keeping them up to date.

use crate::authority;
use crate::credentials::Credentials;
use crate::dial::{self, Connection};
use crate::token::Token;
use crate::v1::enrolment_client::EnrolmentClient;
use crate::v1::membership_client::MembershipClient;
use crate::{v1, version};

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
            let renewed = MembershipClient::new(connection.channel.clone()).renew(v1::RenewRequest {}).await?;
            self.adopt(renewed.into_inner());
        }
        Ok(*self != before)
    }
}
