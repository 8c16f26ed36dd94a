//! Who is told what. Each kind of trouble is told once, then daily while it lasts, and then its end.

use jiff::Timestamp;
use lantern_base::moment::{self, ms_between, plus_ms};
use lantern_base::names::{PeerName, RunId};
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_jobs::notice::{Block, Notice};
use serde_json::json;

use super::{Effect, Engine, Topic};
use crate::run::{Origin, Run};

pub(super) const OFFLINE_NOTE: &str = "alerted offline ";
const REMINDER: Span = Span::days(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trouble {
    Ended(State),
    Missed,
    Overdue,
    Held,
    UnclearSwitch,
}

impl Trouble {
    /// Also the key that it is remembered by.
    fn words(self) -> &'static str {
        match self {
            Self::Ended(State::TimedOut) => "timed out",
            Self::Ended(State::Void) => "was void",
            Self::Ended(State::Lost) => "was lost",
            Self::Ended(_) => "failed",
            Self::Missed => "was missed",
            Self::Overdue => "is overdue",
            Self::Held => "is held",
            Self::UnclearSwitch => "has an unclear switch",
        }
    }
}

fn is_news(last_told: Option<Timestamp>, now: Timestamp) -> bool {
    last_told.is_none_or(|told| ms_between(told, now).abs() >= REMINDER.ms())
}

fn notice(kind: &str, title: String, lines: Vec<String>, data: serde_json::Value) -> Notice {
    Notice { kind: kind.into(), title, blocks: vec![Block { heading: None, lines }], data }
}

impl Engine {
    /// Gives the time of the next reminder, if the job has anyone to remind.
    pub(super) fn alert(&mut self, run: &Run, trouble: Trouble, reason: &str) -> anyhow::Result<Option<Timestamp>> {
        let Some(job) = self.definition(&run.job).filter(|job| !job.alert.is_empty() && !run.detail.dry_run) else {
            return Ok(None);
        };
        let key = alert_key(run, trouble.words());
        let now = self.now();
        let mut told = self.slot(&job.name).memory.alerted.get(&key).copied();
        if is_news(told, now) {
            let reminder = if told.is_some() { "Reminder: " } else { "" };
            told = Some(now);
            self.memory(&job.name).alerted.insert(key, now);
            let lines =
                vec![reason.to_owned(), format!("Due {}, run {}", moment::local(run.scheduled_at, &job.zone), run.id)];
            let data = json!({ "job": job.name, "run": run.id, "trouble": trouble.words(), "reason": reason });
            self.tell_of(
                Some(&run.id),
                &job.alert,
                &notice("alert", format!("{reminder}{} {}", subject(run), trouble.words()), lines, data),
            )?;
        }
        Ok(told.map(|told| plus_ms(told, REMINDER.ms())))
    }

    /// A run has ended: its alert or recovery, and its result for `send`.
    pub(super) fn announce(&mut self, run: &Run, own: Option<Notice>) -> anyhow::Result<()> {
        let Some(job) = self.definition(&run.job) else { return Ok(()) };
        let went_wrong = matches!(run.state, State::Failed | State::TimedOut | State::Void | State::Lost);
        if went_wrong {
            self.alert(run, Trouble::Ended(run.state), &run.reason)?;
        }
        let lane = alert_key(run, "");
        let alerted = &mut self.memory(&job.name).alerted;
        if run.state == State::Succeeded && alerted.extract_if(.., |key, _| key.starts_with(&lane)).count() > 0 {
            let data = json!({ "job": job.name, "run": run.id });
            self.tell(
                &job.alert,
                &notice(
                    "recovery",
                    format!("{} has recovered", subject(run)),
                    vec![format!("Run {} succeeded.", run.id)],
                    data,
                ),
            )?;
        }
        // Somebody expects a report, or a one-off's result, so its absence is news as well.
        let expected = job.kind.issues_reports() || run.detail.origin.is_one_off();
        let absent =
            expected && run.detail.origin != Origin::Manual && run.state == State::Skipped && self.is_latest_due(run);
        if job.send.is_empty() || !(run.state == State::Succeeded || went_wrong || absent) {
            return Ok(());
        }
        // A channel in both lists hears of trouble from the alert, which does not repeat itself.
        let alert_tells = run.state != State::Succeeded && !expected;
        let channels: Vec<String> =
            job.send.iter().filter(|name| !(alert_tells && job.alert.contains(name))).cloned().collect();
        let title = match run.state {
            State::Skipped => format!("{}: no result, because the run was skipped", subject(run)),
            state => format!("{}: {}", subject(run), state.as_str().replace('_', " ")),
        };
        let lines = crate::message::lines(run, &job.zone);
        self.tell_of(
            Some(&run.id),
            &channels,
            &own.unwrap_or_else(|| notice("result", title, lines, json!(run.clone().view()))),
        )
    }

    /// Of many times missed together, only the last is worth a message.
    fn is_latest_due(&self, run: &Run) -> bool {
        run.detail.origin.is_one_off()
            || self.jobs.get(&run.job).is_none_or(|slot| slot.memory.mark <= run.scheduled_at)
    }

    pub(super) fn alert_offline_agents(&mut self) -> anyhow::Result<()> {
        let now = self.now();
        let patience = self.catalog.settings.offline_after;
        let due = self.agents.iter().filter(|(_, agent)| {
            agent.enrolled
                && agent.link.is_none()
                && self.clock.monotonic_ms - agent.offline_since_ms >= patience.ms()
                && is_news(agent.alerted_at, now)
        });
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.set_alerted(&name, Some(now))?;
            let alert = notice(
                "alert",
                format!("The agent {name} is offline"),
                vec![self.why_unreachable(&name)],
                json!({ "agent": name }),
            );
            self.tell(&self.watchers_of(&name), &alert)?;
        }
        Ok(())
    }

    pub(super) fn alert_agent_back(&mut self, name: &PeerName) -> anyhow::Result<()> {
        if self.agents.get(name).is_none_or(|agent| agent.alerted_at.is_none()) {
            return Ok(());
        }
        self.set_alerted(name, None)?;
        self.tell(
            &self.watchers_of(name),
            &notice("recovery", format!("The agent {name} is back online"), Vec::new(), json!({ "agent": name })),
        )
    }

    fn set_alerted(&mut self, name: &PeerName, at: Option<Timestamp>) -> anyhow::Result<()> {
        self.agents.entry(name.clone()).or_default().alerted_at = at;
        self.ledger.set_note(&format!("{OFFLINE_NOTE}{name}"), &at)
    }

    fn watchers_of(&self, agent: &PeerName) -> Vec<String> {
        let jobs = self.jobs.values().filter_map(|slot| slot.job.as_ref()).filter(|job| job.touches(agent));
        jobs.flat_map(|job| &job.alert).chain(&self.catalog.settings.alert).cloned().collect()
    }

    /// Puts the notice in the outbox of each channel, in this transaction.
    pub fn tell(&mut self, channels: &[String], notice: &Notice) -> anyhow::Result<()> {
        self.tell_of(None, channels, notice)
    }

    /// `run` is the one whose reason or result the notice quotes.
    fn tell_of(&mut self, run: Option<&RunId>, channels: &[String], notice: &Notice) -> anyhow::Result<()> {
        let settings = self.catalog.settings.clone();
        for name in channels.iter().collect::<std::collections::BTreeSet<_>>() {
            match settings.channel(name) {
                Ok(channel) => {
                    for payload in channel.payloads(notice) {
                        self.ledger.enqueue_for(
                            run,
                            name,
                            &payload.replace('\0', "\u{fffd}"),
                            &notice.kind,
                            self.clock.wall,
                        )?;
                    }
                    self.effects.push(Effect::Changed(Topic::Outbox));
                }
                Err(cause) => self.warn(&format!("channel {name}"), format!("a message was not sent: {cause}")),
            }
        }
        Ok(())
    }
}

fn subject(run: &Run) -> String {
    run.detail.member.as_ref().map_or_else(|| run.job.to_string(), |agent| format!("{} on {agent}", run.job))
}

/// Each agent of a group fails and recovers by itself.
fn alert_key(run: &Run, trouble: &str) -> String {
    format!("{}/{trouble}", run.detail.member.as_deref().unwrap_or_default())
}
