//! Taking a `postgres://` URL apart as libpq does. No error quotes a value, in case it is a password.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow};
use lantern_base::config;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// The value of `sslrootcert` that stands for the machine's own authorities.
pub const SYSTEM: &str = "system";
const FILE_OPTIONS: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];

/// By libpq's names. Each is taken out as it is used, so that none is passed over unseen.
pub struct Options(BTreeMap<String, String>);

impl Options {
    pub fn of(url: &str) -> anyhow::Result<Self> {
        let parts = Parts::of(url);
        let mut options = Self(BTreeMap::new());
        let (user, password) = parts.credentials.split_once(':').unwrap_or((parts.credentials, ""));
        options.set("user", user)?;
        options.set("password", password)?;
        let (hosts, database) = parts.place.split_once('/').unwrap_or((parts.place, ""));
        let (hosts, ports): (Vec<&str>, Vec<&str>) = hosts.split(',').map(host_and_port).unzip();
        options.set("host", &hosts.join(","))?;
        options.set("port", &ports.join(","))?;
        options.set("dbname", database)?;
        for pair in parts.pairs() {
            let (name, value) = pair.split_once('=').context("an option has no `=`")?;
            match (&*decoded(name)?, value) {
                // JDBC's spelling, and an old one of libpq's.
                ("ssl", "true") | ("requiressl", "1") => options.set("sslmode", "require")?,
                (name, value) => options.set(name, value)?,
            }
        }
        Ok(options)
    }

    /// A later value wins, and an empty one stands for the default.
    fn set(&mut self, name: &str, encoded: &str) -> anyhow::Result<()> {
        self.0.insert(name.to_owned(), decoded(encoded)?);
        Ok(())
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    pub fn take_number<T: FromStr>(&mut self, name: &str) -> anyhow::Result<Option<T>> {
        self.take(name).map(|text| number(name, &text)).transpose()
    }

    /// What the option's value means, of the values that lantern can honour.
    pub fn take_choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> anyhow::Result<Option<T>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| *word == value).map(|(_, meaning)| *meaning);
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        chosen.map(Some).with_context(|| format!("lantern takes only these values of {name}: {}", words.join(", ")))
    }

    /// The name of one that nothing took.
    pub fn left_over(self) -> Option<String> {
        self.0.into_keys().next()
    }
}

pub fn number<T: FromStr>(name: &str, text: &str) -> anyhow::Result<T> {
    text.trim().parse().map_err(|_| anyhow!("{name} must be a whole number"))
}

/// The same URL, with the files that it names by a relative path taken from `home`.
pub fn anchored(url: &str, home: &Path) -> String {
    let parts = Parts::of(url);
    let anchor = |pair: &str| {
        let (name, file) = pair.split_once('=')?;
        if !FILE_OPTIONS.contains(&name) || file.is_empty() || file == SYSTEM {
            return None;
        }
        let path = config::resolve(home, decoded(file).ok()?);
        Some(format!("{name}={}", utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC)))
    };
    let pairs: Vec<String> = parts.pairs().map(|pair| anchor(pair).unwrap_or_else(|| pair.to_owned())).collect();
    format!("{}{}", &url[..url.len() - parts.query.len()], pairs.join("&"))
}

struct Parts<'a> {
    credentials: &'a str,
    /// The hosts, and the database after a slash.
    place: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    fn of(url: &'a str) -> Self {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        // A password may hold a `/` or a `?`, while an `@` after both lies in an option.
        let (credentials, rest) = match rest.split_once('@') {
            Some((before, after)) if !(before.contains('/') && before.contains('?')) => (before, after),
            _ => ("", rest),
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        Self { credentials, place, query }
    }

    fn pairs(&self) -> impl Iterator<Item = &'a str> {
        self.query.split('&').filter(|pair| !pair.is_empty())
    }
}

fn host_and_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|bracketed| bracketed.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

fn decoded(text: &str) -> anyhow::Result<String> {
    Ok(percent_decode_str(text).decode_utf8().context("a part of it is not UTF-8")?.into_owned())
}
