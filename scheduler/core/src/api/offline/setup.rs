//! Writing a new home's `lantern.toml`, and the keys that put its ledger in PostgreSQL.

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_base::terminal::Usage;
use serde_json::json;

use super::unavailable;
use crate::home;
use crate::ledger::Verdict;
use crate::settings::{self, Settings};

const TEMPLATE: &str = include_str!("lantern.toml");

pub struct NewHome {
    pub listen: String,
    pub web: String,
    pub names: Vec<String>,
    /// `None` for the built-in one.
    pub ledger: Option<Postgres>,
}

pub struct Postgres {
    pub url: String,
    pub password_file: Option<PathBuf>,
}

/// Gives the addresses that other machines will dial.
pub fn init(home: &Path, new: &NewHome) -> anyhow::Result<Vec<String>> {
    let system = TimeZone::system();
    let timezone = system.iana_name().filter(|name| moment::zone(name).is_ok()).unwrap_or("UTC");
    let ledger = new.ledger.as_ref().map(|postgres| postgres.keys(home)).transpose()?;
    // A JSON string or list is also a TOML one.
    let text = TEMPLATE
        .replace("{ledger}", &ledger.unwrap_or_default())
        .replace("{listen}", &json!(with_real_port(&new.listen)?).to_string())
        .replace("{web}", &json!(with_real_port(&new.web)?).to_string())
        .replace("{names}", &json!(new.names).to_string())
        .replace("{timezone}", &json!(timezone).to_string());
    home::init(home, &text).map_err(unavailable)?;
    Ok(Settings::parse(&text)?.addresses())
}

pub fn move_ledger(home: &Path, to: &Postgres) -> anyhow::Result<Verdict> {
    home::move_ledger(home, &to.keys(home)?).map_err(unavailable)
}

/// Port 0 asks for a free one, which is then kept, since agents must find it again.
fn with_real_port(address: &str) -> anyhow::Result<String> {
    let (host, port) = settings::split_address(address).usage()?;
    if port != 0 {
        return Ok(address.to_owned());
    }
    let free = TcpListener::bind(address).and_then(|listener| listener.local_addr()).usage()?;
    Ok(format!("{host}:{}", free.port()))
}

impl Postgres {
    /// The lines of `lantern.toml` that name it.
    fn keys(&self, home: &Path) -> anyhow::Result<String> {
        let mut lines = format!("# Where the ledger is, in place of ledger.db.\nledger = {}\n", json!(self.url));
        if let Some(file) = &self.password_file {
            let file = std::path::absolute(file)?;
            // Relative if it lies in the home, so that a copy of the home uses its own.
            let file = file.strip_prefix(home).unwrap_or(&file);
            lines += &format!("ledger_password_file = {}\n", json!(file.to_string_lossy()));
        }
        Ok(lines + "\n")
    }
}
