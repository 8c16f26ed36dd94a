//! Reading the values that clap has no parser for.

use lantern_base::span::Span;

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

pub fn positive_span(text: &str) -> anyhow::Result<Span> {
    let span: Span = text.parse()?;
    anyhow::ensure!(span.ms() > 0, "it must be longer than nothing");
    Ok(span)
}
