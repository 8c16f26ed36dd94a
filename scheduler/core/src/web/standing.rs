//! How a run or a change really stands, where its state alone would mislead.

use lantern_base::state::State;
use lantern_base::text::counted;
use lantern_jobs::change::{Change, ChangeKind};
use maud::{Markup, Render, html};

use super::widgets::{Tone, look, mark, words};
use crate::api::{Caveat, RunSummary};

pub struct Standing {
    state: State,
    pub tone: Tone,
    pub sign: &'static str,
    pub words: String,
}

impl Standing {
    fn of(state: State) -> Self {
        let (tone, sign) = look(state);
        Self { state, tone, sign, words: words(state) }
    }

    pub fn of_run(run: &RunSummary) -> Self {
        let state = run.state;
        match &run.caveat {
            None => Self::of(state),
            Some(Caveat::Rehearsal) => Self { state, tone: Tone::Quiet, sign: "R", words: "rehearsed".into() },
            Some(Caveat::LateCancel(_)) => Self::doubtful(state, "cancel too late"),
            Some(Caveat::Unheard { .. }) => Self::doubtful(state, "agent unreachable"),
        }
    }

    pub fn of_change(change: &Change) -> Self {
        match change.shortfall() {
            Some((back, all)) => Self::doubtful(change.state, format!("restored {back} of {}", counted(all, "row"))),
            None if change.kind == ChangeKind::Revert && change.state == State::Waiting => {
                Self::doubtful(change.state, "overdue")
            }
            None => Self::of(change.state),
        }
    }

    pub fn doubtful(state: State, words: impl Into<String>) -> Self {
        Self { state, tone: Tone::Warn, sign: "!", words: words.into() }
    }
}

impl Render for Standing {
    fn render(&self) -> Markup {
        html! { span.state data-state=(self.state) { (mark(self.tone, self.sign)) (self.words) } }
    }
}
