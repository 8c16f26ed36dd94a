//! Reading flags, and carrying out the operator's changes.

use anyhow::Context;
use lantern_base::moment;
use lantern_base::stop::Stop;
use lantern_proto::v1::answer::Answer;
use lantern_proto::v1::{self, change_action};

use super::{unable, uptime_ms};
use crate::agent::Agent;
use crate::changes::{self, Action, Order};
use crate::policy::{Policy, Section};

/// An order that took longer than this to arrive has been given up by the operator.
const ORDER_FRESH_MS: u64 = 25_000;

pub(super) fn read_flags(agent: &Agent, policy: &Policy, only: Option<&str>) -> anyhow::Result<v1::Flags> {
    only.map(|name| policy.flag(name)).transpose()?;
    let flags = policy.flags.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)).map(|(name, flag)| {
        let value = changes::read_flag(policy, name);
        v1::Flag {
            flag: name.clone(),
            error: value.as_ref().err().map(|cause| format!("{cause:#}")),
            value: value.unwrap_or_default(),
            read_at: moment::now().to_string(),
            values: flag.values.iter().map(|value| value.0.clone()).collect(),
            file: flag.file.display().to_string(),
            restart: flag.restart.clone(),
            nothing_to_restore: agent.changes.has_standing_set(policy, name).is_ok_and(|stands| !stands),
        }
    });
    let faulty = policy.faults_in(Section::Flag).map(|fault| v1::Flag {
        flag: fault.name.clone(),
        error: Some(fault.to_string()),
        read_at: moment::now().to_string(),
        ..Default::default()
    });
    Ok(v1::Flags { flags: if only.is_some() { flags.collect() } else { flags.chain(faulty).collect() } })
}

pub(super) fn change(agent: &Agent, policy: &Policy, order: v1::ChangeOrder, stop: &Stop) -> anyhow::Result<Answer> {
    if uptime_ms(agent).abs_diff(order.pong_ms) > ORDER_FRESH_MS {
        return Ok(unable("the order took too long to reach the agent, so nothing was changed"));
    }
    if agent.is_draining() {
        return Ok(unable("the agent is shutting down, so nothing was changed"));
    }
    let action = read_action(order.action)?;
    let run = order.run.as_deref().map(str::parse).transpose()?;
    let order = Order { id: order.id.parse()?, by: order.by, why: order.why, force: order.force, run, action };
    let ended = match &order.action {
        Action::Undo { change } if agent.writebacks.owns(change)? => {
            agent.writebacks.undo(order.id, change, &order.by, order.why, policy, stop)?
        }
        _ => agent.changes.submit(order, policy, stop)?,
    };
    agent.refresh_offer();
    // The operator hears of a change through the journal, which a full disk can keep it out of.
    if !agent.records.get(&ended.id)?.is_some_and(|record| record.change.state.has_ended()) {
        return Ok(unable(ended.outcome));
    }
    Ok(Answer::Done(v1::Done {}))
}

/// What an order would do, or why it could not.
pub(super) fn forecast(agent: &Agent, policy: &Policy, asked: v1::ChangeAction) -> anyhow::Result<Answer> {
    let forecast = match read_action(Some(asked))? {
        Action::Undo { change } if agent.writebacks.owns(&change)? => {
            let takes_back = vec![change.to_string()];
            agent.writebacks.undo_record(&change).map(|_| v1::Forecast { takes_back, ..Default::default() })
        }
        action => agent.changes.forecast(action, policy),
    };
    Ok(forecast.map_or_else(|cause| unable(format!("{cause:#}")), Answer::Forecast))
}

fn read_action(asked: Option<v1::ChangeAction>) -> anyhow::Result<Action> {
    let action = asked.and_then(|asked| asked.action).context("this agent does not know that change; upgrade it")?;
    Ok(match action {
        change_action::Action::SetFlag(set) => Action::SetFlags {
            flags: vec![(set.flag, set.value)],
            lasting: set.lasting.as_deref().map(str::parse).transpose()?,
        },
        change_action::Action::SetFlags(set) => Action::SetFlags {
            flags: set.flags.into_iter().map(|each| (each.flag, each.value)).collect(),
            lasting: set.lasting.as_deref().map(str::parse).transpose()?,
        },
        change_action::Action::SetHeldFlag(set) => {
            Action::SetHeldFlag { holder: set.holder, flag: set.flag, value: set.value, at_most: set.at_most.parse()? }
        }
        change_action::Action::RestoreFlag(flag) => Action::RestoreFlag { flag, only: None },
        change_action::Action::RestoreSet(restore) => {
            Action::RestoreFlag { flag: restore.flag, only: Some(restore.set.parse()?) }
        }
        change_action::Action::Restart(service) => Action::Restart { service },
        change_action::Action::Install(install) => {
            Action::Install { files: install.files.into_iter().map(|file| (file.name, file.content.into())).collect() }
        }
        change_action::Action::Undo(change) => Action::Undo { change: change.parse()? },
    })
}
