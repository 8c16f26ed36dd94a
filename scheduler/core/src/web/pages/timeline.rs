//! A job's recent and coming runs as a row of marks on either side of now.
//!
//! Each run takes one mark, whatever its time, so a job of every second and one of every week both read at a glance.

use jiff::Timestamp;
use lantern_base::moment;
use lantern_base::state::State;
use lantern_base::text::excerpt;
use lantern_jobs::job::{Job, Trigger};
use lantern_proto::v1;
use maud::{Markup, html};

use crate::api::RunSummary;
use crate::web::login::Visit;
use crate::web::standing::Standing;
use crate::web::widgets::{self, Tone, mark, run_path, time};

pub const RECENT: u32 = 18;
pub const COMING: usize = 4;

/// The engine knows the next due time, and the calendar those after it.
pub fn coming(status: &v1::JobStatus, job: Option<&Job>) -> Vec<Timestamp> {
    let Some(next) = time(&status.next_at) else { return Vec::new() };
    let repeating = job.map(|job| &job.trigger).filter(|trigger| matches!(trigger, Trigger::Repeating(_)));
    [next].into_iter().chain(repeating.into_iter().flat_map(|trigger| trigger.known_after(next, COMING - 1))).collect()
}

/// Why this due time will be skipped as things stand, in a word.
pub fn skipped_as(status: &v1::JobStatus, due: Timestamp) -> Option<&'static str> {
    if status.paused && time(&status.paused_until).is_none_or(|until| due < until) {
        return Some("paused");
    }
    status.off.as_ref().map(|_| "off")
}

/// `runs` are newest first. The marks are no tab stops, since the job's page lists the same runs.
pub fn strip(visit: &Visit, status: &v1::JobStatus, runs: &[RunSummary], coming: &[Timestamp]) -> Markup {
    html! {
        div.strip {
            div.past {
                @for run in runs {
                    @let Standing { tone, sign, words, .. } = Standing::of_run(run);
                    @let label = format!("{words}, due {}", moment::local(run.scheduled_at, &visit.zone));
                    a class={ "mark " (tone.class()) } href=(run_path(&run.id)) tabindex="-1" aria-label=(label)
                        title={ (label) "\n" (excerpt(&run.reason, 120)) } { (sign) }
                }
            }
            div.coming {
                @for due in coming {
                    @let skipped = skipped_as(status, *due);
                    @let label = format!("{} at {}", skipped.unwrap_or("due"), moment::local(*due, &visit.zone));
                    span.mark.due role="img" aria-label=(label) title=(label) { @if skipped.is_some() { "–" } }
                }
            }
        }
    }
}

pub fn legend() -> Markup {
    html! {
        p.legend {
            @for state in State::ALL { (widgets::state(state)) }
            span.state { (mark(Tone::Quiet, "R")) "rehearsed" }
            span.state { (mark(Tone::Warn, "!")) "look closer" }
            span.state { span.mark.due {} "to come" }
        }
    }
}
