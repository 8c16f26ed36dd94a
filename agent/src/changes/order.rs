//! What the operator asks for, and what `agent.toml` makes of it. Every error here is bad usage.

use anyhow::{bail, ensure};
use lantern_base::names::ChangeId;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_base::text::excerpt;
use lantern_jobs::change::{Change, ChangeKind};

use super::claims::Resource;
use super::detail::{Entry, Target};
use super::service::Service;
use crate::flags::{JsonType, Key};
use crate::journal::Records;
use crate::policy::Policy;
use crate::symlinks;

#[derive(Debug, Clone)]
pub struct Order {
    pub id: ChangeId,
    pub by: String,
    pub why: Option<String>,
    /// Restart without waiting. It needs a `why`.
    pub force: bool,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    SetFlag { flag: String, value: String, lasting: Option<Span> },
    RestoreFlag { flag: String },
    Restart { service: String },
    Install { files: Vec<(String, Vec<u8>)> },
    Undo { change: ChangeId },
}

/// An order with its names looked up.
pub struct Intent {
    pub goal: Goal,
    pub services: Vec<Service>,
    pub force: bool,
}

pub enum Goal {
    Set { target: Target, value: String, if_new: JsonType, lasting: Option<Span> },
    Restore { target: Target },
    Revert { target: Target, of: ChangeId },
    Undo { targets: Vec<Target>, of: ChangeId },
    Install { files: Vec<Candidate> },
    Restart,
    Refuse { because: String },
}

pub struct Candidate {
    pub target: Target,
    pub bytes: Vec<u8>,
    pub check: Option<Vec<String>>,
}

/// A goal, and the services that its flags and files name.
type Resolved<'a> = (Goal, Vec<&'a String>);

impl Intent {
    pub fn of(order: Order, policy: &Policy, records: &Records) -> anyhow::Result<(Change, Self)> {
        let why = order.why.filter(|why| !why.trim().is_empty());
        ensure!(!order.force || why.is_some(), "--force needs --reason, so that the override is on record");
        let new = |kind, names| Change { why, ..Change::new(order.id, kind, names, &order.by) };
        let (change, (goal, named)) = match order.action {
            Action::SetFlag { flag, value, lasting } => {
                (new(ChangeKind::Flag, vec![flag.clone()]), set(policy, &flag, value, lasting)?)
            }
            Action::RestoreFlag { flag: name } => {
                let flag = policy.flag(&name)?;
                let goal = Goal::Restore { target: Target::flag(&name, flag) };
                (new(ChangeKind::Restore, vec![name]), (goal, flag.restart.iter().collect()))
            }
            Action::Restart { ref service } => {
                (new(ChangeKind::Restart, vec![service.clone()]), (Goal::Restart, vec![service]))
            }
            Action::Install { files } => (
                new(ChangeKind::Install, files.iter().map(|(name, _)| name.clone()).collect()),
                install(policy, files)?,
            ),
            Action::Undo { change } => {
                let original = Entry::load(records, &change)?;
                let made = new(ChangeKind::Undo, original.change.names.clone());
                (Change { undoes: Some(change), ..made }, undo(policy, original)?)
            }
        };
        let mut services: Vec<Service> = Vec::new();
        for name in named {
            if services.iter().all(|service| service.name != *name) {
                services.push(Service::new(name, policy.service(name)?));
            }
        }
        Ok((change, Self { goal, services, force: order.force }))
    }

    /// The files, as their symlinks lead now.
    pub fn files(&self) -> anyhow::Result<Vec<Resource>> {
        let targets: Vec<&Target> = match &self.goal {
            Goal::Set { target, .. } | Goal::Restore { target } | Goal::Revert { target, .. } => vec![target],
            Goal::Undo { targets, .. } => targets.iter().collect(),
            Goal::Install { files } => files.iter().map(|file| &file.target).collect(),
            Goal::Restart | Goal::Refuse { .. } => Vec::new(),
        };
        targets.into_iter().map(|target| symlinks::resolve(&target.declared).map(Resource::File)).collect()
    }

    /// The files of an install in which any has a `check`.
    pub fn to_check(&self) -> Option<&[Candidate]> {
        match &self.goal {
            Goal::Install { files } if files.iter().any(|file| file.check.is_some()) => Some(files),
            _ => None,
        }
    }

    pub fn files_and_services(&self) -> anyhow::Result<Vec<Resource>> {
        Ok(self.files()?.into_iter().chain(self.services.iter().map(Service::resource)).collect())
    }
}

fn set<'a>(policy: &'a Policy, name: &str, value: String, lasting: Option<Span>) -> anyhow::Result<Resolved<'a>> {
    let flag = policy.flag(name)?;
    let values: Vec<&str> = flag.values.iter().map(|value| value.0.as_str()).collect();
    let (shown, allowed) = (excerpt(&value, 100), values.join(", "));
    ensure!(values.contains(&value.as_str()), "{shown:?} is not a value of the flag {name}; use one of: {allowed}");
    ensure!(lasting.is_none_or(|span| span.ms() > 0), "--for must be longer than 0s");
    let goal = Goal::Set { target: Target::flag(name, flag), value, if_new: JsonType::fitting(&values), lasting };
    Ok((goal, flag.restart.iter().collect()))
}

fn install(policy: &Policy, files: Vec<(String, Vec<u8>)>) -> anyhow::Result<Resolved<'_>> {
    ensure!(!files.is_empty(), "an install needs at least one file");
    let (mut candidates, mut services, mut paths) = (Vec::new(), Vec::new(), Vec::new());
    for (name, bytes) in files {
        let file = policy.file(&name)?;
        let path = symlinks::resolve(&file.path).unwrap_or_else(|_| file.path.clone());
        ensure!(!paths.contains(&path), "this install writes {} twice; name each file once", path.display());
        paths.push(path);
        services.extend(&file.restart);
        candidates.push(Candidate { target: Target::file(&name, file), bytes, check: file.check.clone() });
    }
    Ok((Goal::Install { files: candidates }, services))
}

fn undo(policy: &Policy, Entry { change, detail }: Entry) -> anyhow::Result<Resolved<'_>> {
    let (id, state) = (change.id, change.state);
    let refuse = |because| Ok((Goal::Refuse { because }, Vec::new()));
    if !state.has_ended() {
        return refuse(format!("change {id} is still {state}; undo it once it has ended"));
    } else if state != State::Succeeded {
        return refuse(format!("change {id} did not succeed ({state}), so there is nothing to undo"));
    } else if change.kind == ChangeKind::Restart {
        return refuse(format!("change {id} is a restart, which wrote no file, so there is nothing to undo"));
    }
    let (mut targets, mut services) = (Vec::new(), Vec::new());
    for then in detail.edits.into_iter().map(|edit| edit.target) {
        // An undo, too, reaches only what agent.toml lists today.
        let (now, service) = match then.key {
            Some(_) => policy.flag(&then.name).map(|flag| (Target::flag(&then.name, flag), &flag.restart))?,
            None => policy.file(&then.name).map(|file| (Target::file(&then.name, file), &file.restart))?,
        };
        if now.declared != then.declared || now.key.as_ref().map(Key::name) != then.key.as_ref().map(Key::name) {
            bail!("agent.toml has pointed {} elsewhere since change {id}; point it back to undo that", then.name);
        }
        targets.push(now);
        services.extend(service);
    }
    Ok((Goal::Undo { targets, of: id }, services))
}
