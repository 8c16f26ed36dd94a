//! Checked names. Each is safe to use as a file name, in a URL and on a command line.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $what:literal, $longest:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl TryFrom<String> for $type {
            type Error = anyhow::Error;

            fn try_from(text: String) -> anyhow::Result<Self> {
                check(&text, $what, $longest).map(|()| Self(text))
            }
        }

        impl FromStr for $type {
            type Err = anyhow::Error;

            fn from_str(text: &str) -> anyhow::Result<Self> {
                text.to_owned().try_into()
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// A job: its file's name without `.toml`.
    JobName, "job name", 80
);
name!(
    /// An agent or an operator: the name on its certificate.
    PeerName, "name", 64
);
name!(
    /// A run.
    RunId, "run id", 200
);
name!(
    /// A change made on an agent's machine.
    ChangeId, "change id", 64
);

fn check(text: &str, what: &str, longest: usize) -> anyhow::Result<()> {
    let allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
    ensure!(
        !text.is_empty() && text.len() <= longest && text.chars().all(allowed) && !text.starts_with(['.', '-']),
        "{:?} is not a usable {what}: use up to {longest} letters, digits, `_`, `-` and `.`, and start with neither of the last two",
        crate::text::excerpt(text, 100),
    );
    Ok(())
}

/// Hexadecimal digits for `bytes` random bytes from the operating system.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the operating system gives random bytes");
    crate::text::hex(&random)
}

impl RunId {
    /// The same job, agent of a group and due time always give the same id.
    pub fn scheduled(job: &JobName, member: Option<&PeerName>, due: jiff::Timestamp) -> Self {
        let member = member.map(|agent| format!("..{agent}")).unwrap_or_default();
        Self(format!("{job}{member}-{}", due.strftime("%Y%m%dT%H%M%S%.fZ")))
    }
}

impl ChangeId {
    pub fn random() -> Self {
        Self(format!("c{}", random_hex(6)))
    }
}

/// Something that an agent offers, as `AGENT/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Target {
    pub agent: PeerName,
    pub name: String,
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parts = text.split_once('/').filter(|(_, name)| !name.is_empty() && !name.contains('/'));
        let (agent, name) = parts.with_context(|| format!("{text:?} must be AGENT/NAME, such as firefly/cards"))?;
        Ok(Self { agent: agent.parse()?, name: name.to_owned() })
    }
}

impl TryFrom<String> for Target {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.agent, self.name)
    }
}

impl schemars::JsonSchema for Target {
    fn schema_name() -> Cow<'static, str> {
        "Target".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "pattern": "^[^/]+/[^/]+$", "examples": ["firefly/cards"] })
    }
}

/// Whether `name` fits a pattern in which `*` and `?` are wildcards.
pub fn glob_matches(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(name)
}
