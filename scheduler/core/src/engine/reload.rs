//! Bringing the schedules, and the runs that wait on them, into step with the job files.

use std::sync::Arc;

use lantern_base::names::JobName;
use lantern_base::state::State;
use lantern_jobs::job::Job;

use super::dispatch::{Context, Dispatcher, FILE_REMOVED};
use super::schedules::Review;
use crate::catalog::{self, Catalog};

/// When the files were edited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edited {
    /// The old definitions may have due times that nobody has accounted for.
    WhileDown,
    WhileServing,
}

pub fn apply(
    dispatcher: &mut Dispatcher,
    context: &mut Context<'_>,
    catalog: &Arc<Catalog>,
    edited: Edited,
) -> anyhow::Result<()> {
    for name in context.schedules.begin_reload(catalog.clone()) {
        remove(dispatcher, context, &name, edited)?;
    }
    for (name, loaded) in &catalog.jobs {
        let error = match loaded {
            Ok(job) => define(dispatcher, context, job, edited)?,
            Err(error) => Some(error.clone()),
        };
        context.schedules.set_error(name, error);
    }
    context.schedules.end_reload();
    Ok(())
}

/// Gives the fault, if the definition cannot be taken on.
fn define(
    dispatcher: &mut Dispatcher,
    context: &mut Context<'_>,
    job: &Arc<Job>,
    edited: Edited,
) -> anyhow::Result<Option<String>> {
    match context.schedules.review(context.batch, job)? {
        Review::Refused(fault) => return Ok(Some(catalog::located(job, &fault))),
        Review::Unchanged => context.schedules.keep(job),
        Review::Changed(memory) => {
            if edited == Edited::WhileDown
                && let Some(old) = context.schedules.definition(&job.name)
                && old.trigger.to_string() != job.trigger.to_string()
            {
                let reason = "missed: the coordinator was down, and the schedule was edited meanwhile";
                dispatcher.abandon_dues(context, &old, reason)?;
            }
            context.schedules.define(context.batch, job, *memory)?;
        }
    }
    Ok(None)
}

fn remove(
    dispatcher: &mut Dispatcher,
    context: &mut Context<'_>,
    name: &JobName,
    edited: Edited,
) -> anyhow::Result<()> {
    context.schedules.set_error(name, None);
    let Some(job) = context.schedules.definition(name) else { return Ok(()) };
    if edited == Edited::WhileDown {
        let reason = "missed: the coordinator was down, and the job's file was removed meanwhile";
        dispatcher.abandon_dues(context, &job, reason)?;
    }
    context.schedules.withdraw(name);
    dispatcher.end_waiting(context, name, State::Cancelled, FILE_REMOVED)?;
    context.schedules.record_removal(context.batch, name)
}
