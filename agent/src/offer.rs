//! What the agent offers and how its switches stand, as told to the coordinator.

use std::path::Path;

use lantern_jobs::durable;
use lantern_jobs::switch::{self, Position};
use lantern_proto::v1;

use crate::gate::{self, Closed};
use crate::policy::Policy;

/// Reads every switch now.
pub fn read(home: &Path, policy: Result<&Policy, &str>, draining: bool) -> v1::Offer {
    let master_off = gate::master_is_off(home);
    let policy = match policy {
        Ok(policy) => policy,
        Err(cause) => {
            let max_runs = Policy::default().max_runs as u32;
            return v1::Offer { master_off, draining, max_runs, error: Some(cause.to_owned()), ..Default::default() };
        }
    };
    v1::Offer {
        max_runs: policy.max_runs.try_into().unwrap_or(u32::MAX),
        master_off,
        error: None,
        switches: switches(policy),
        stores: policy.stores.keys().cloned().collect(),
        commands: policy.commands.keys().cloned().collect(),
        flags: policy.flags.keys().cloned().collect(),
        services: policy.services.keys().cloned().collect(),
        files: policy.files.keys().cloned().collect(),
        draining,
    }
}

fn switches(policy: &Policy) -> Vec<v1::Switch> {
    let of_jobs = policy.off_switches.iter().map(|(jobs, file)| (jobs.as_str(), "", file));
    let of_stores =
        policy.stores.iter().filter_map(|(name, store)| Some(("", name.as_str(), store.off_switch.as_ref()?)));
    let read = of_jobs.chain(of_stores).map(|(jobs, store, file)| {
        let position = switch::read(file);
        v1::Switch {
            jobs: jobs.to_owned(),
            store: store.to_owned(),
            file: file.display().to_string(),
            position: position.word().to_owned(),
            cause: if let Position::Unclear(cause) = position { Some(cause) } else { None },
        }
    });
    read.collect()
}

/// What would stop this job, going by an offer. The agent itself always reads the files again.
pub fn obstacle(offer: &v1::Offer, job: &str, writes: Option<&str>) -> Option<Closed> {
    if offer.master_off {
        return Some(Closed { reason: gate::MASTER_IS_OFF.into(), unclear: false });
    }
    let applies =
        |switch: &&v1::Switch| lantern_jobs::names::glob_matches(&switch.jobs, job) || writes == Some(&switch.store);
    offer.switches.iter().filter(applies).find_map(|switch| {
        let position = match (switch.position.as_str(), &switch.cause) {
            (_, Some(cause)) => Position::Unclear(cause.clone()),
            ("off", _) => Position::Off,
            _ => Position::On,
        };
        gate::passage(&position, &switch.file).err()
    })
}

/// What `agent.toml` names that is not there now. None of it is an error, since it may come later.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let stores = policy.stores.iter().map(|(name, store)| (format!("store {name}"), store.path.as_path()));
    let flags = policy.flags.iter().map(|(name, flag)| (format!("flag {name}"), durable::folder_of(&flag.file)));
    let files = policy.files.iter().map(|(name, file)| (format!("file {name}"), durable::folder_of(&file.path)));
    let folders =
        policy.commands.iter().filter_map(|(name, command)| Some((format!("command {name}"), command.cwd.as_deref()?)));
    let switch_folders =
        policy.off_switches.iter().map(|(jobs, file)| (format!("the switch of {jobs}"), durable::folder_of(file)));
    let missing =
        stores.chain(flags).chain(files).chain(folders).chain(switch_folders).filter(|(_, path)| !path.exists());
    let unclear = switches(policy)
        .into_iter()
        .filter_map(|switch| Some(format!("{} is unclear: {}", switch.file, switch.cause?)));
    missing.map(|(what, path)| format!("{what}: {} does not exist", path.display())).chain(unclear).collect()
}
