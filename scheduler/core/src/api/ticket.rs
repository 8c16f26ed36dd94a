//! Signed tickets: what a login link and a cookie carry. Only the key is stored, and which cookies have logged out.

use std::path::Path;

use anyhow::Context;
use jiff::Timestamp;
use lantern_base::span::Span;
use lantern_base::text::{from_hex, hex};
use lantern_base::{durable, moment, names};
use parking_lot::Mutex;

pub const LINK_MINUTES: i64 = 15;
const KEY_FILE: &str = "dashboard.key";
const FORMAT: &str = "lantern-dashboard-key-v1";

#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    Link,
    Cookie,
}

impl Purpose {
    pub const fn lifetime(self) -> Span {
        match self {
            Self::Link => Span::seconds(LINK_MINUTES * 60),
            Self::Cookie => Span::days(30),
        }
    }

    fn context(self) -> &'static str {
        match self {
            Self::Link => "link",
            Self::Cookie => "cookie",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ticket {
    /// The operator, as the record names them.
    pub by: String,
    /// How many certificates of that name had been revoked, so that enrolling the name again revives no login.
    pub revocations: usize,
}

/// A ticket that has been shown, and is in date.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Redeemed {
    pub ticket: Ticket,
    /// Tells it from any other ticket, and logs nobody in.
    pub(super) id: String,
    pub(super) expires: Timestamp,
}

pub struct Key([u8; blake3::KEY_LEN]);

impl Key {
    /// Makes one if there is none, so deleting the file logs everyone out.
    pub(super) fn of(home: &Path) -> anyhow::Result<Self> {
        static MAKING: Mutex<()> = Mutex::new(());
        let path = home.join(KEY_FILE);
        let _alone = MAKING.lock();
        if !path.exists() {
            let text = format!("{FORMAT} {}\n", names::random_hex(blake3::KEY_LEN));
            durable::write(&path, text.as_bytes(), durable::PRIVATE)?;
        }
        let text = lantern_base::text::read(&path)?;
        let key = text.strip_prefix(FORMAT).and_then(|hex| blake3::Hash::from_hex(hex.trim()).ok());
        let key = key.with_context(|| format!("{KEY_FILE} in the home is damaged; delete it, and log in again"))?;
        Ok(Self(key.into()))
    }

    pub fn sign(&self, context: &str, text: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.0, format!("{context}\n{text}").as_bytes())
    }

    pub fn issue(&self, purpose: Purpose, ticket: &Ticket, now: Timestamp) -> String {
        let by = hex(ticket.by.as_bytes());
        let expires = moment::plus_ms(now, purpose.lifetime().ms()).as_second();
        // So that logging one browser out leaves another, which logged in within the same second.
        let serial = names::random_hex(6);
        let claim = format!("{by}.{}.{expires}.{serial}", ticket.revocations);
        format!("{claim}.{}", self.sign(purpose.context(), &claim))
    }

    /// `None` unless this key issued it for this purpose, and it is still in date.
    pub fn redeem(&self, purpose: Purpose, text: &str, now: Timestamp) -> Option<Redeemed> {
        let (claim, signature) = text.rsplit_once('.')?;
        // Hashes compare in constant time.
        if blake3::Hash::from_hex(signature).ok()? != self.sign(purpose.context(), claim) {
            return None;
        }
        let [by, revocations, expires, ..] = claim.split('.').collect::<Vec<_>>()[..] else { return None };
        let by = String::from_utf8(from_hex(by)?).ok()?;
        let ticket = Ticket { by, revocations: revocations.parse().ok()? };
        let expires = Timestamp::from_second(expires.parse().ok()?).ok()?;
        (now < expires).then(|| Redeemed { ticket, id: self.sign("id", claim).to_string(), expires })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_holds_only_for_its_key_purpose_and_lifetime() {
        let key = Key([1; 32]);
        let now = moment::from_ms(1_800_000_000_000);
        let ticket = Ticket { by: "local (zoë.b)".into(), revocations: 2 };
        let link = key.issue(Purpose::Link, &ticket, now);
        let after_minutes = |minutes: i64| moment::plus_ms(now, minutes * 60_000);
        assert_eq!(key.redeem(Purpose::Link, &link, after_minutes(14)).unwrap().ticket, ticket);
        assert_eq!(key.redeem(Purpose::Link, &link, after_minutes(15)), None);
        assert_eq!(key.redeem(Purpose::Cookie, &link, now), None);
        assert_eq!(Key([2; 32]).redeem(Purpose::Link, &link, now), None);
        assert_eq!(key.redeem(Purpose::Link, &link.replacen(".2.", ".3.", 1), now), None);
    }
}
