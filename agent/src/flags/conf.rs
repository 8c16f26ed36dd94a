//! Files such as `app.conf`, whose name allows INI or `KEY=value` lines. The text must show which.

use anyhow::{Context, bail, ensure};

use super::env::{self, Env};
use super::ini::{self, Ini};
use super::others::Others;
use super::syntax::Syntax;
use super::text::ends_line;
use super::toml::{self, Toml};
use super::value::JsonType;

const NAME_IT: &str = "if it is json, toml, yaml, ini or env, say so with the flag's `format`";

pub struct Conf;

impl Syntax for Conf {
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
        syntax_of(text)?.get(text, key)
    }

    fn set(&self, text: &[u8], key: &str, value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
        ensure!(
            !key.contains('.') || has_settings(text),
            "it has no settings yet to show whether the dot in `{key}` stands for a section; {NAME_IT}"
        );
        let edited = syntax_of(text)?.set(text, key, value, if_new)?;
        // Some programs keep TOML under these names, and a bare word would stop them from starting.
        if toml::is_spaced_and_quoted(text) && Toml.others(&edited, "key").is_err() {
            bail!("it may be TOML, which this edit would break; {NAME_IT}");
        }
        Ok(edited)
    }

    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        syntax_of(if has_settings(text) { text } else { earlier })?.put_back(text, key, earlier)
    }

    fn inherits(&self, text: &[u8], key: &str) -> anyhow::Result<bool> {
        syntax_of(text)?.inherits(text, key)
    }

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others> {
        syntax_of(text)?.others(text, key)
    }
}

fn syntax_of(text: &[u8]) -> anyhow::Result<&'static dyn Syntax> {
    let foreign = env::first_foreign_line(text);
    if matches!(foreign, Ok(None)) {
        return Ok(&Env::ShellWords);
    } else if ini::has_sections(text) {
        return Ok(&Ini);
    }
    let line = foreign.with_context(|| format!("it is not INI or KEY=value lines ({NAME_IT})"))?.unwrap_or_default();
    bail!("line {line} is not KEY=value, and the file is not INI with sections; {NAME_IT}")
}

fn has_settings(text: &[u8]) -> bool {
    let mut lines = text.split(|byte| ends_line(*byte)).map(<[u8]>::trim_ascii);
    lines.any(|line| !matches!(line, [] | [b'#' | b';', ..]))
}
