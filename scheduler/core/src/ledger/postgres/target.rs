//! Reading a `postgres://` URL, with the meanings that libpq gives `sslmode` and `sslrootcert`.
//! The URL is never quoted in an error, in case it holds a password.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use lantern_base::config;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Check};

/// A leader that has had no answer for this long has lost the lead, and must let its agents go.
pub const PATIENCE: Duration = crate::ledger::LEASE;
const ROOT_KEY: &str = "sslrootcert=";
/// The value of `sslrootcert` that stands for the machine's own authorities.
const SYSTEM: &str = "system";

pub struct Target {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pub mode: SslMode,
    /// Tried when the server turns `mode` down.
    pub fallback: Option<SslMode>,
}

impl Target {
    /// A password in the URL wins over `password`.
    pub fn parse(url: &str, password: Option<&str>) -> anyhow::Result<Self> {
        let (base, pairs) = split(url);
        let (ours, others): (Vec<&str>, Vec<&str>) =
            pairs.partition(|pair| pair.starts_with("sslmode=") || pair.starts_with(ROOT_KEY));
        let value = |key: &str| ours.iter().rev().find_map(|pair| pair.strip_prefix(key)).map(decoded);
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().context("the ledger's URL cannot be read")?;
        if let (None, Some(password)) = (config.get_password(), password) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("lantern");
        }
        let connect_timeout = config.get_connect_timeout().copied().unwrap_or(PATIENCE);
        config.connect_timeout(connect_timeout).tcp_user_timeout(PATIENCE);
        config.keepalives_idle(PATIENCE).keepalives_interval(Duration::from_secs(1));

        let root = value(ROOT_KEY);
        let is_system = root.as_deref() == Some(SYSTEM);
        let name = value("sslmode=").unwrap_or_else(|| if is_system { "verify-full" } else { "prefer" }.into());
        let hosts = config.get_hosts();
        let is_socket = !hosts.is_empty() && hosts.iter().all(|host| matches!(host, Host::Unix(_)));
        let root_file = if is_system { None } else { root };
        let (mode, fallback, check) = match (&*name, root_file) {
            ("disable", _) => (SslMode::Disable, None, Check::Nothing),
            ("allow", _) => (SslMode::Disable, Some(SslMode::Require), Check::Nothing),
            ("prefer", _) => (SslMode::Prefer, Some(SslMode::Disable), Check::Nothing),
            ("require", None) => (SslMode::Require, None, Check::Nothing),
            ("require" | "verify-ca", Some(file)) => (SslMode::Require, None, Check::Issuer(file)),
            // Anyone can get a certificate for some name from a public authority.
            ("verify-ca", None) => bail!("sslmode=verify-ca needs sslrootcert=FILE; or use verify-full"),
            ("verify-full", file) => (SslMode::Require, None, Check::IssuerAndName(file)),
            _ => bail!("sslmode must be one of disable, allow, prefer, require, verify-ca and verify-full"),
        };
        ensure!(!is_system || name == "verify-full", "sslrootcert=system needs sslmode=verify-full");
        let (mode, fallback) = if is_socket { (SslMode::Disable, None) } else { (mode, fallback) };
        Ok(Self { config, tls: tls::connector(check)?, mode, fallback })
    }

    /// Long enough to try each host.
    pub fn patience(&self) -> Duration {
        let each = self.config.get_connect_timeout().copied().unwrap_or(PATIENCE);
        each.saturating_mul(self.config.get_hosts().len().max(1) as u32)
    }
}

/// The same URL, with a relative `sslrootcert` taken from `home`.
pub fn anchored(url: &str, home: &Path) -> String {
    let (base, pairs) = split(url);
    let pairs = pairs.map(|pair| match pair.strip_prefix(ROOT_KEY).filter(|file| *file != SYSTEM) {
        Some(file) => {
            let path = config::resolve(home, decoded(file));
            format!("{ROOT_KEY}{}", path.to_string_lossy().replace('%', "%25").replace('&', "%26"))
        }
        None => pair.to_owned(),
    });
    format!("{base}?{}", pairs.collect::<Vec<_>>().join("&"))
}

fn split(url: &str) -> (&str, impl Iterator<Item = &str>) {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    (base, query.split('&').filter(|pair| !pair.is_empty()))
}

/// Undoes percent-encoding. Unlike in a form, a `+` is itself.
fn decoded(value: &str) -> String {
    let form = reqwest::Url::parse(&format!("postgres:?v={}", value.replace('+', "%2B").replace('#', "%23")));
    form.ok().and_then(|form| Some(form.query_pairs().next()?.1.into_owned())).unwrap_or_default()
}
