//! The warnings of `status` that need neither files nor the ledger.

use std::fmt;

use lantern_base::names::{JobName, PeerName, glob_matches};
use lantern_base::span::Span;
use lantern_jobs::job::{Followed, Host, Job};
use lantern_proto::v1;

use super::Engine;
use super::agents::Link;

const NOTICE_LASTS: Span = Span::days(1);
/// A difference between the machines' clocks that is worth a warning.
const SKEW_MS: i64 = 5000;

#[derive(Debug, PartialEq, Eq)]
pub enum Warning {
    /// A job names something that its agent is known not to have.
    Unoffered {
        job: JobName,
        agent: PeerName,
        what: Offering,
        name: String,
    },
    Other(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Offering {
    Command,
    Store,
    FlagOrFile,
}

impl Offering {
    fn is_in(self, offer: &v1::Offer, name: &str) -> bool {
        let is_among = |offered: &[String]| offered.iter().any(|each| each == name);
        match self {
            Self::Command => is_among(&offer.commands),
            Self::Store => is_among(&offer.stores),
            Self::FlagOrFile => is_among(&offer.flags) || is_among(&offer.files),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unoffered { job, agent, what, name } => {
                let what = match what {
                    Offering::Command => "command",
                    Offering::Store => "store",
                    Offering::FlagOrFile => "flag or file",
                };
                write!(f, "job {job}: {agent} offers no {what} {name:?}; add it to its agent.toml")
            }
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl Engine {
    pub fn warnings(&self) -> Vec<Warning> {
        let recent = self.notices.values().filter(|(at_ms, _)| self.clock.monotonic_ms - at_ms < NOTICE_LASTS.ms());
        let noted = self.catalog.faults.iter().chain(recent.map(|(_, notice)| notice)).cloned();
        let links = self.agents.iter().filter_map(|(name, agent)| Some((name, agent.link.as_ref()?)));
        let of_agents = links.flat_map(|(name, link)| self.agent_warnings(name, link));
        noted.chain(of_agents).map(Warning::Other).chain(self.jobs().flat_map(|job| self.job_warnings(job))).collect()
    }

    fn agent_warnings(&self, name: &PeerName, Link { offer, skew_ms, .. }: &Link) -> Vec<String> {
        let mut warnings: Vec<_> = offer.faults.iter().map(|fault| format!("{name}: {fault}")).collect();
        if skew_ms.saturating_abs() > SKEW_MS {
            let skew = Span::roughly(skew_ms.saturating_abs());
            let way = if *skew_ms > 0 { "ahead of" } else { "behind" };
            warnings.push(format!("clock skew: {name} is {skew} {way} the coordinator"));
        }
        if offer.low_disk {
            warnings.push(format!("the disk of {name}'s home is nearly full; free some space, or its runs will fail"));
        }
        for pattern in offer.switches.iter().map(|switch| &switch.jobs).filter(|pattern| !pattern.is_empty()) {
            if !self.jobs().any(|job| glob_matches(pattern, &job.name) && job.touches(name)) {
                warnings.push(format!(
                    "the off switch {pattern:?} on {name} matches no job that runs there, so it stops nothing"
                ));
            }
        }
        warnings
    }

    fn job_warnings(&self, job: &Job) -> Vec<Warning> {
        let found = named_by(job).into_iter().filter_map(|(agent, what, name)| {
            if !self.is_enrolled(agent) {
                return Some(Warning::Other(format!("job {}: {}", job.name, self.why_unreachable(agent))));
            }
            let offer = &self.agents[agent].link.as_ref()?.offer;
            (offer.error.is_none() && !what.is_in(offer, name)).then(|| Warning::Unoffered {
                job: job.name.clone(),
                agent: agent.clone(),
                what,
                name: name.to_owned(),
            })
        });
        let mut warnings: Vec<_> = found.collect();
        warnings.dedup();
        warnings
    }
}

/// All that the job expects of particular agents.
fn named_by(job: &Job) -> Vec<(&PeerName, Offering, &str)> {
    let mut named: Vec<_> =
        job.snapshots().iter().map(|store| (&store.agent, Offering::Store, store.name.as_str())).collect();
    if let Host::Agent(agent) = &job.host {
        named.extend(job.kind.agent_command().map(|name| (agent, Offering::Command, name)));
        named.extend(job.kind.agent_stores().into_iter().map(|name| (agent, Offering::Store, name)));
    }
    if let Some(Followed::Change(target)) = job.trigger.followed() {
        named.push((&target.agent, Offering::FlagOrFile, &target.name));
    }
    named
}
