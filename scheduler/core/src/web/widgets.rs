//! The small parts that pages are made of: states, times and links.

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between};
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_proto::v1;
use maud::{Markup, html};

use super::login::Visit;
pub use super::paths::{change_path, escaped, job_path, run_path};
pub use super::prose::{prose, sentence};
use crate::api::{Caveat, RunSummary};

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

    /// How long it ran, or is known to have been running.
    pub fn took(&self, run: &RunSummary) -> Option<Span> {
        let is_running = run.state == State::Running && !matches!(run.caveat, Some(Caveat::Unheard { .. }));
        let end = run.finished_at.or(is_running.then_some(self.now))?;
        Some(Span::roughly(ms_between(run.started_at?, end)))
    }
}

/// In two units, since one would make 1h 59m an hour.
fn coarse(ms: i64) -> String {
    let seconds = ms / 1000;
    let (large, small) = match seconds {
        ..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, "m"), (seconds % 60, "s")),
        3600..86_400 => ((seconds / 3600, "h"), (seconds / 60 % 60, "m")),
        _ => ((seconds / 86_400, "d"), (seconds / 3600 % 24, "h")),
    };
    let parts = [large, small].into_iter().filter(|(count, _)| *count > 0);
    parts.map(|(count, unit)| format!("{count}{unit}")).collect::<Vec<_>>().join(" ")
}

/// A time as the API gives it.
pub fn time(text: &Option<String>) -> Option<Timestamp> {
    text.as_ref()?.parse().ok()
}

pub fn fact(name: &str, value: impl maud::Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

/// The jobs or the store that a switch stops.
pub fn governed(switch: &v1::Switch) -> &str {
    if switch.jobs.is_empty() { &switch.store } else { &switch.jobs }
}
