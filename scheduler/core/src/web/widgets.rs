//! The small parts that pages are made of: states, times and links.

use std::fmt::Write;

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::span::Span;
use lantern_base::state::State;
use maud::{Markup, html};

use super::login::Visit;
use crate::api::RunSummary;

/// A colour, which never stands alone: a sign or a word goes with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Good,
    Quiet,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Warn => "warn",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Quiet => "idle",
        }
    }
}

pub fn look(state: State) -> (Tone, &'static str) {
    match state {
        State::Waiting => (Tone::Busy, "…"),
        State::Running => (Tone::Busy, "▸"),
        State::Succeeded => (Tone::Good, "✓"),
        State::Failed => (Tone::Bad, "✕"),
        State::TimedOut => (Tone::Bad, "T"),
        State::Lost => (Tone::Bad, "?"),
        State::Void => (Tone::Warn, "Ø"),
        State::Cancelled => (Tone::Quiet, "■"),
        State::Skipped => (Tone::Quiet, "–"),
    }
}

pub fn words(state: State) -> String {
    state.as_str().replace('_', " ")
}

pub fn mark(tone: Tone, sign: &str) -> Markup {
    html! { span class={ "mark " (tone.class()) } aria-hidden="true" { (sign) } }
}

pub fn state(state: State) -> Markup {
    let (tone, sign) = look(state);
    html! { span.state data-state=(state) { (mark(tone, sign)) (words(state)) } }
}

pub fn tag(tone: Tone, text: &str) -> Markup {
    html! { span class={ "tag " (tone.class()) } { (text) } }
}

impl Visit {
    /// Such as `4m ago` or `in 2h`.
    pub fn relative(&self, time: Timestamp) -> Markup {
        let ms = ms_between(self.now, time);
        html! {
            time datetime=(time) title=(moment::local(time, &self.zone)) {
                @match ms {
                    -999..1000 => "just now",
                    1000.. => { "in " (coarse(ms)) },
                    _ => { (coarse(-ms)) " ago" },
                }
            }
        }
    }

    /// For a due time, which is never shown as past before its run exists.
    pub fn until(&self, due: Timestamp) -> Markup {
        let ms = ms_between(self.now, due).max(1000);
        html! { time datetime=(due) title=(moment::local(due, &self.zone)) { "in " (coarse(ms)) } }
    }

    /// With the year only if it is another.
    pub fn absolute(&self, time: Timestamp) -> Markup {
        let then = time.to_zoned_datetime(self.zone.clone());
        let now = self.now.to_zoned_datetime(self.zone.clone());
        let format = if then.year() == now.year() { "%b %-d, %H:%M:%S" } else { "%b %-d %Y, %H:%M:%S" };
        html! { time datetime=(time) title=(moment::local(time, &self.zone)) { (then.strftime(format)) } }
    }

    pub fn both(&self, time: Timestamp) -> Markup {
        html! { (self.absolute(time)) " " span.quiet { "(" (self.relative(time)) ")" } }
    }

    /// How long it ran, or has been running.
    pub fn took(&self, run: &RunSummary) -> Option<Span> {
        let end = run.finished_at.or((run.state == State::Running).then_some(self.now))?;
        Some(Span::roughly(ms_between(run.started_at?, end)))
    }
}

fn coarse(ms: i64) -> String {
    match ms / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A time as the API gives it.
pub fn time(text: &Option<String>) -> Option<Timestamp> {
    text.as_ref()?.parse().ok()
}

/// One of lantern's messages, whose commands and keys stand between backticks.
pub fn prose(text: &str) -> Markup {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
        } @else { (text) }
    }
}

/// The same, standing alone.
pub fn sentence(text: &str) -> Markup {
    html! { span.sentence { (prose(text)) } }
}

/// For a path or a query's value. Slashes stay.
pub fn escaped(text: &str) -> String {
    text.bytes().fold(String::new(), |mut url, byte| {
        if byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
            url.push(byte.into());
        } else {
            let _ = write!(url, "%{byte:02X}");
        }
        url
    })
}

pub fn job_path(job: &str) -> String {
    format!("/jobs/{}", escaped(job))
}

pub fn run_path(run: &str) -> String {
    format!("/runs/{}", escaped(run))
}

pub fn change_path(change: &str) -> String {
    format!("/changes/{}", escaped(change))
}

pub fn fact(name: &str, value: impl maud::Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}
