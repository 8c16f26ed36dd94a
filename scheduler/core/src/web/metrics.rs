//! `/metrics`, in Prometheus's text format. It holds names and numbers, and no text of a run or a store.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::extract::State as Shared;
use axum::http::header;
use axum::response::IntoResponse;
use lantern_base::names::JobName;
use lantern_base::state::State;
use lantern_base::switches;
use lantern_proto::v1;
use lantern_proto::v1::SwitchState;

use super::Web;
use super::widgets::time;
use crate::api::Histogram;

/// A metric's name, its help, and its value for one job or agent, if it has one.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const AGENT_GAUGES: [Gauge<v1::AgentStatus>; 5] = [
    ("agent_online", "Whether the agent is connected.", |agent| Some(agent.online.into())),
    ("agent_last_seen_timestamp_seconds", "When the agent was last heard from.", |agent| seconds(&agent.seen_at)),
    ("agent_master_off", "Whether the agent's master switch is off.", |agent| agent.master_off.map(f64::from)),
    ("agent_clock_skew_seconds", "The agent's clock minus ours.", |agent| Some(agent.skew_ms? as f64 / 1e3)),
    ("agent_switches_off", "Off switches that are off or unclear.", |agent| {
        let off = agent
            .switches
            .iter()
            .filter(|switch| matches!(switches::state(switch), SwitchState::Off | SwitchState::Unclear));
        agent.online.then(|| off.count() as f64)
    }),
];

const JOB_GAUGES: [Gauge<v1::JobStatus>; 7] = [
    ("job_last_success_timestamp_seconds", "When the job last succeeded.", |job| seconds(&job.last_success_at)),
    ("job_next_due_timestamp_seconds", "When the job is next due.", |job| seconds(&job.next_at)),
    ("job_running", "Runs under way.", |job| Some(job.running.into())),
    ("job_waiting", "Runs that wait to start.", |job| Some(job.waiting.into())),
    ("job_late", "Whether a run is waiting past its time.", |job| Some(job.late.into())),
    ("job_paused", "Whether the job is paused.", |job| Some(job.paused.into())),
    ("job_broken", "Whether the job's file has an error.", |job| Some(job.error.is_some().into())),
];

pub async fn show(Shared(web): Shared<Arc<Web>>) -> impl IntoResponse {
    let figures = web.gate.metrics().await;
    let mut text = Exposition::default();
    text.family("build_info", "gauge", "The coordinator's version.");
    text.sample("build_info", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    text.family("leader", "gauge", "Whether this coordinator is scheduling. If not, it gives no other figures.");
    text.sample("leader", &[], u8::from(figures.is_ok()));
    if let Ok(figures) = figures {
        text.runs(&figures.ended);
        text.lateness(&figures.lateness);
        text.gauges(&AGENT_GAUGES, &figures.agents, |agent| ("agent", &agent.name));
        text.gauges(&JOB_GAUGES, &figures.jobs, |job| ("job", &job.name));
        if let Some(unsent) = &figures.unsent {
            text.family("outbox_unsent", "gauge", "Messages that wait to be sent.");
            for (channel, count) in unsent {
                text.sample("outbox_unsent", &[("channel", channel)], count);
            }
        }
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.0)
}

fn seconds(at: &Option<String>) -> Option<f64> {
    Some(time(at)?.as_millisecond() as f64 / 1e3)
}

/// Writing to a `String` cannot fail.
#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP lantern_{name} {help}\n# TYPE lantern_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        self.0.extend(["lantern_", name]);
        for (index, (label, text)) in labels.iter().enumerate() {
            self.0.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
            for c in text.chars() {
                match c {
                    '"' | '\\' => self.0.extend(['\\', c]),
                    '\n' => self.0.push_str("\\n"),
                    _ => self.0.push(c),
                }
            }
            self.0.push('"');
        }
        let _ = writeln!(self.0, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    fn gauges<T>(&mut self, gauges: &[Gauge<T>], items: &[T], label: fn(&T) -> (&str, &str)) {
        for (name, help, value) in gauges {
            self.family(name, "gauge", help);
            for (item, value) in items.iter().filter_map(|item| Some((item, value(item)?))) {
                self.sample(name, &[label(item)], value);
            }
        }
    }

    /// Zeros too, or `increase()` would miss a job's first failure.
    fn runs(&mut self, ended: &[(JobName, BTreeMap<State, u64>)]) {
        self.family("runs_total", "counter", "Runs that have ended, by job and state.");
        for (job, counts) in ended {
            for state in State::ALL.into_iter().filter(|state| state.has_ended()) {
                self.sample("runs_total", &[("job", job), ("state", state.as_str())], counts.get(&state).unwrap_or(&0));
            }
        }
    }

    fn lateness(&mut self, lateness: &Histogram) {
        self.family("run_lateness_seconds", "histogram", "How long after their time scheduled runs started.");
        let bounds = Histogram::BOUNDS_MS.map(|ms| (ms as f64 / 1e3).to_string());
        for (bound, count) in bounds.iter().map(String::as_str).zip(lateness.within).chain([("+Inf", lateness.count)]) {
            self.sample("run_lateness_seconds_bucket", &[("le", bound)], count);
        }
        self.sample("run_lateness_seconds_sum", &[], lateness.sum_ms as f64 / 1e3);
        self.sample("run_lateness_seconds_count", &[], lateness.count);
    }
}
