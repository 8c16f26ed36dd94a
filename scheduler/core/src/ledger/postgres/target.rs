//! What the options of a `postgres://` URL mean. Each is honoured as libpq honours it, or refused by name.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, LoadBalanceHosts, SslMode, SslNegotiation, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{Check, Tls};
use super::url::{self, Options, SYSTEM};

/// A leader that has had no answer for this long has lost the lead, and must let its agents go.
pub const PATIENCE: Duration = crate::ledger::LEASE;
const DEFAULT_PORT: u16 = 5432;
/// The lease decides how soon a silent server is given up. The rest change nothing that lantern does.
const WITHOUT_EFFECT: [&str; 10] = [
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "tcp_user_timeout",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "sslcompression",
];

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
        Options::of(url).and_then(|options| Self::of(options, password)).context("the ledger's URL cannot be used")
    }

    fn of(mut options: Options, password: Option<&str>) -> anyhow::Result<Self> {
        let mut config = Config::new();
        set_hosts(&mut config, &mut options)?;
        set_session(&mut config, &mut options, password)?;
        let (mode, fallback, check) = ssl_mode(&mut options)?;
        let tls = Tls::of(&mut options, check)?;

        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        if let Some(binding) = options.take_choice("channel_binding", &bindings)? {
            config.channel_binding(binding);
        }
        let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        if let Some(negotiation) = options.take_choice("sslnegotiation", &negotiations)? {
            let is_weak = negotiation == SslNegotiation::Direct && mode != SslMode::Require;
            ensure!(!is_weak, "sslnegotiation=direct needs sslmode=require, verify-ca or verify-full");
            config.ssl_negotiation(negotiation);
        }
        options.take_choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        for name in WITHOUT_EFFECT {
            options.take(name);
        }
        if let Some(name) = options.left_over() {
            bail!("{}", refusal(&name));
        }

        let hosts = config.get_hosts();
        let is_socket = !hosts.is_empty() && hosts.iter().all(|host| matches!(host, Host::Unix(_)));
        let (mode, fallback) = if is_socket { (SslMode::Disable, None) } else { (mode, fallback) };
        Ok(Self { config, tls: tls.connector()?, mode, fallback })
    }

    /// Long enough to try each host.
    pub fn patience(&self) -> Duration {
        let each = self.config.get_connect_timeout().copied().unwrap_or(PATIENCE);
        each.saturating_mul(self.config.get_hosts().len().max(1) as u32)
    }
}

fn set_hosts(config: &mut Config, options: &mut Options) -> anyhow::Result<()> {
    let addresses = options.take("hostaddr");
    for address in addresses.iter().flat_map(|list| list.split(',')) {
        config.hostaddr(address.parse().context("hostaddr must be an IP address")?);
    }
    let hosts = options.take("host").or(addresses).context("it names no host; for a socket, add host=/FOLDER")?;
    for host in hosts.split(',') {
        config.host(host);
    }
    for port in options.take("port").iter().flat_map(|list| list.split(',')) {
        config.port(if port.is_empty() { DEFAULT_PORT } else { url::number("the port", port)? });
    }

    // A server that takes writes is a primary. No other kind can keep a ledger.
    let kinds = [
        ("any", TargetSessionAttrs::Any),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("primary", TargetSessionAttrs::ReadWrite),
    ];
    if let Some(kind) = options.take_choice("target_session_attrs", &kinds)? {
        config.target_session_attrs(kind);
    }
    let orders = [("disable", LoadBalanceHosts::Disable), ("random", LoadBalanceHosts::Random)];
    if let Some(order) = options.take_choice("load_balance_hosts", &orders)? {
        config.load_balance_hosts(order);
    }

    let seconds = options.take_number::<i32>("connect_timeout")?.and_then(|seconds| u64::try_from(seconds).ok());
    let connect_timeout = seconds.filter(|seconds| *seconds > 0).map_or(PATIENCE, Duration::from_secs);
    config.connect_timeout(connect_timeout).tcp_user_timeout(PATIENCE);
    config.keepalives_idle(PATIENCE).keepalives_interval(Duration::from_secs(1));
    Ok(())
}

fn set_session(config: &mut Config, options: &mut Options, password: Option<&str>) -> anyhow::Result<()> {
    if let Some(user) = options.take("user") {
        config.user(user);
    }
    if let Some(password) = options.take("password").as_deref().or(password) {
        config.password(password);
    }
    if let Some(database) = options.take("dbname") {
        config.dbname(database);
    }
    if let Some(settings) = options.take("options") {
        config.options(settings);
    }
    let fallback_name = options.take("fallback_application_name");
    config.application_name(options.take("application_name").or(fallback_name).as_deref().unwrap_or("lantern"));
    options.take_choice("client_encoding", &["UTF8", "utf8", "UTF-8", "utf-8", "auto"].map(|word| (word, ())))?;
    Ok(())
}

/// What to try, what to try next, and how much of the server's certificate to check.
fn ssl_mode(options: &mut Options) -> anyhow::Result<(SslMode, Option<SslMode>, Check)> {
    let root = options.take("sslrootcert");
    let is_system = root.as_deref() == Some(SYSTEM);
    let name = options.take("sslmode").unwrap_or_else(|| if is_system { "verify-full" } else { "prefer" }.into());
    ensure!(!is_system || name == "verify-full", "sslrootcert=system needs sslmode=verify-full");
    let root_file = if is_system { None } else { root };
    let issuer = root_file.clone().map_or(Check::Nothing, Check::Issuer);
    Ok(match &*name {
        "disable" => (SslMode::Disable, None, Check::Nothing),
        "allow" => (SslMode::Disable, Some(SslMode::Require), Check::Nothing),
        "prefer" => (SslMode::Prefer, Some(SslMode::Disable), Check::Nothing),
        // Anyone can get a certificate for some name from a public authority.
        "verify-ca" if root_file.is_none() => bail!("sslmode=verify-ca needs sslrootcert=FILE; or use verify-full"),
        "require" | "verify-ca" => (SslMode::Require, None, issuer),
        "verify-full" => (SslMode::Require, None, Check::IssuerAndName(root_file)),
        _ => bail!("sslmode must be one of disable, allow, prefer, require, verify-ca and verify-full"),
    })
}

fn refusal(option: &str) -> String {
    let remedy = match option {
        "passfile" => "remove it, and name the password's file in `ledger_password_file`",
        "service" => "write that service's host, database and user in the URL",
        "sslpassword" => "remove it, and give `sslkey` a key that is not encrypted",
        "sslcrl" | "sslcrldir" => "it reads no list of revoked certificates, so remove it if you can do without",
        "require_auth" => "channel_binding=require also rules out every method but SCRAM",
        "pgbouncer" => "remove it, and use a pooler in session mode or the database's own port",
        _ => "remove it",
    };
    format!("lantern does not take the option {option}; {remedy}")
}
