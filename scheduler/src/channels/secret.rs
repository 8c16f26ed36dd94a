//! Tokens, keys and secret URLs: checking how they are configured without ever quoting them.

use anyhow::{anyhow, ensure};
use lantern_jobs::config::Invalid;
use reqwest::Url;

/// The value is not quoted, since the usual mistake is to paste the secret itself here.
pub(crate) fn check_variable(key: &str, name: Option<&str>) -> Result<(), Invalid> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if name.is_none_or(is_name) {
        return Ok(());
    }
    Err(Invalid::new(key, format!("`{key}` takes the name of an environment variable, without `$`, and not its value")))
}

pub(crate) fn web_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text.trim()).map_err(|cause| anyhow!("it is not a URL ({cause}); write https://HOST/…"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "it must start with https:// or http://");
    Ok(url)
}
