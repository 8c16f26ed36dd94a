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
use crate::web::widgets::{self, look, run_path, time, words};

pub const RECENT: u32 = 18;
pub const COMING: usize = 4;

/// The engine knows the next due time, and the calendar those after it.
pub fn coming(status: &v1::JobStatus, job: Option<&Job>) -> Vec<Timestamp> {
    let Some(next) = time(&status.next_at) else { return Vec::new() };
    let repeating = job.map(|job| &job.trigger).filter(|trigger| matches!(trigger, Trigger::Repeating(_)));
    [next].into_iter().chain(repeating.into_iter().flat_map(|trigger| trigger.known_after(next, COMING - 1))).collect()
}

/// Whether a pause will skip this due time.
pub fn is_paused_at(status: &v1::JobStatus, due: Timestamp) -> bool {
    status.paused && time(&status.paused_until).is_none_or(|until| due < until)
}

/// `runs` are newest first. The marks are no tab stops, since the job's page lists the same runs.
pub fn strip(visit: &Visit, status: &v1::JobStatus, runs: &[RunSummary], coming: &[Timestamp]) -> Markup {
    html! {
        div.strip {
            div.past {
                @for run in runs {
                    @let (tone, sign) = look(run.state);
                    @let label = format!("{}, due {}", words(run.state), moment::local(run.scheduled_at, &visit.zone));
                    a class={ "mark " (tone.class()) } href=(run_path(&run.id)) tabindex="-1" aria-label=(label)
                        title={ (label) "\n" (excerpt(&run.reason, 120)) } { (sign) }
                }
            }
            div.coming {
                @for due in coming {
                    @let paused = is_paused_at(status, *due);
                    @let label = format!("{} {}", if paused { "paused at" } else { "due" }, moment::local(*due, &visit.zone));
                    span.mark.due role="img" aria-label=(label) title=(label) { @if paused { "–" } }
                }
            }
        }
    }
}

pub fn legend() -> Markup {
    html! {
        p.legend {
            @for state in State::ALL { (widgets::state(state)) }
            span.state { span.mark.due {} "to come" }
        }
    }
}
