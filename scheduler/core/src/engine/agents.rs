//! Agents that come and go, and what they say. Nothing that an agent sends is trusted.

use std::collections::BTreeSet;

use jiff::Timestamp;
use lantern_base::moment;
use lantern_base::names::{JobName, PeerName};
use lantern_base::outcome;
use lantern_host::dispatch::Dispatch;
use lantern_proto::v1::to_agent::Message;
use lantern_proto::v1::{self, from_agent};

use super::endings::inquiry;
use super::{Effect, Engine, Refusal};

/// How stale the ledger's note of when an agent was last seen may get.
const SEEN_SAVED_EVERY_MS: i64 = 60_000;

#[derive(Default)]
pub(super) struct Agent {
    pub enrolled: bool,
    pub link: Option<Link>,
    pub seen_at: Option<Timestamp>,
    seen_saved_ms: i64,
    /// On the monotonic clock.
    pub offline_since_ms: i64,
    /// When its being offline was last alerted, on the wall clock.
    pub alerted_at: Option<Timestamp>,
    pub running: usize,
    /// The jobs with a run that waits for it to connect, or for its switches.
    pub awaited_by: BTreeSet<JobName>,
}

pub(super) struct Link {
    pub session: u64,
    pub instance: String,
    pub version: String,
    pub offer: v1::Offer,
    pub skew_ms: i64,
}

impl Engine {
    pub(super) fn sent_to<'a>(&'a self, name: &'a PeerName) -> impl Iterator<Item = &'a crate::run::Run> {
        let jobs: BTreeSet<&JobName> = self.active.values().collect();
        let running = jobs.into_iter().flat_map(|job| self.jobs[job].running.values());
        running.filter(move |run| run.detail.sent_to.as_ref().is_some_and(|(agent, _)| agent == name))
    }

    /// `session` tells this link from an earlier one whose end has yet to be noticed.
    pub fn attach(&mut self, name: &PeerName, session: u64, hello: v1::Hello) -> anyhow::Result<()> {
        if hello.lease > self.setup.lease {
            let stale = "the agent has seen a newer leader than this coordinator; if the ledger was replaced, invite and join again";
            return Err(Refusal::NotNow(stale.into()).into());
        }
        let welcome = v1::Welcome {
            lease: self.setup.lease,
            heartbeat_ms: self.heartbeat_ms(),
            change_revisions: self.ledger.change_revisions(name)?,
        };
        let messages = std::iter::once(Message::Welcome(welcome)).chain(self.sent_to(name).map(inquiry));
        self.effects.extend(messages.map(|message| Effect::Send(name.clone(), message)).collect::<Vec<_>>());
        let short = |text: &str| lantern_base::text::excerpt(text, 64);
        let skew_ms = hello.now_ms.saturating_sub(self.now().as_millisecond());
        let link = Link {
            session,
            instance: short(&hello.instance),
            version: short(&hello.version),
            offer: hello.offer.unwrap_or_default(),
            skew_ms,
        };
        let agent = self.agents.entry(name.clone()).or_default();
        agent.link = Some(link);
        self.touched.append(&mut agent.awaited_by);
        self.saw(name, true)?;
        self.alert_agent_back(name)
    }

    /// With a standby, a silent leader must be noticed within seconds.
    pub fn heartbeat_ms(&self) -> u32 {
        if self.ledger.is_shared() { 1000 } else { 5000 }
    }

    pub fn detach(&mut self, name: &PeerName, session: u64) -> anyhow::Result<()> {
        let Some(agent) = self.agents.get_mut(name) else { return Ok(()) };
        if agent.link.take_if(|link| link.session == session).is_none() {
            return Ok(());
        }
        agent.offline_since_ms = self.clock.monotonic_ms;
        self.touched.append(&mut agent.awaited_by);
        self.touched.extend(self.queues.remove(&Some(name.clone())).into_iter().flatten().map(|(_, job)| job));
        agent.seen_at.map_or(Ok(()), |seen_at| self.ledger.saw(name, seen_at))
    }

    pub fn receive(&mut self, name: &PeerName, session: u64, message: from_agent::Message) -> anyhow::Result<()> {
        let Some(agent) = self.agents.get_mut(name) else { return Ok(()) };
        let Some(link) = agent.link.as_mut().filter(|link| link.session == session) else { return Ok(()) };
        match message {
            from_agent::Message::Heartbeat(beat) => {
                link.skew_ms = beat.now_ms.saturating_sub(self.clock.wall.as_millisecond())
            }
            from_agent::Message::Offer(offer) => {
                link.offer = offer;
                self.touched.append(&mut agent.awaited_by);
            }
            from_agent::Message::Finished(finished) => self.finished_on(name, finished)?,
            from_agent::Message::Change(report) => self.change_reported(name, &report.change_json)?,
            from_agent::Message::Hello(_) | from_agent::Message::Answer(_) => {}
        }
        self.saw(name, false)
    }

    fn saw(&mut self, name: &PeerName, save: bool) -> anyhow::Result<()> {
        let Some(agent) = self.agents.get_mut(name) else { return Ok(()) };
        agent.seen_at = Some(self.clock.wall);
        if save || self.clock.monotonic_ms - agent.seen_saved_ms > SEEN_SAVED_EVERY_MS {
            agent.seen_saved_ms = self.clock.monotonic_ms;
            self.ledger.saw(name, self.clock.wall)?;
        }
        Ok(())
    }

    /// A report on anything but this agent's current dispatch of a run changes nothing. It is
    /// acknowledged all the same, or the agent would repeat it for ever.
    fn finished_on(&mut self, name: &PeerName, finished: v1::Finished) -> anyhow::Result<()> {
        let (Some(dispatch), Some(mut outcome)) = (Dispatch::read(finished.dispatch.as_ref()), finished.outcome) else {
            return Ok(());
        };
        if self.is_running(&dispatch, Some(name)) {
            if outcome
                .result_json
                .take_if(|result| serde_json::from_str::<serde_json::Value>(result).is_err())
                .is_some()
            {
                outcome::spoil(&mut outcome, "its result could not be read");
            }
            // Its log and files came here just before, whichever coordinator started it.
            if let Some(run) =
                self.active.get(&dispatch.run).and_then(|job| self.jobs.get_mut(job)?.running.get_mut(&dispatch.run))
            {
                run.detail.pass_to(&self.setup.coordinator);
            }
            self.conclude(&dispatch.run, outcome.into())?;
        }
        self.effects.push(Effect::Send(name.clone(), Message::Acknowledge(dispatch.message())));
        Ok(())
    }

    pub fn why_unreachable(&self, name: &PeerName) -> String {
        match self.agents.get(name).filter(|agent| agent.enrolled).map(|agent| agent.seen_at) {
            None => format!("no agent named {name} is enrolled; check the name, or run `lantern invite {name}`"),
            Some(None) => {
                format!("the agent {name} is offline, and has never connected; run `lantern-agent serve` there")
            }
            Some(Some(at)) => format!(
                "the agent {name} is offline; it was last seen at {}",
                moment::local(at, &self.catalog.settings.zone())
            ),
        }
    }
}
