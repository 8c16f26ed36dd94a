//! What the agent offers and how its switches stand, as told to the coordinator.

use std::path::Path;

use anyhow::Context;
use indexmap::IndexMap;
use lantern_base::{durable, text};
use lantern_proto::v1;

use crate::gate;
use crate::policy::{Policy, Section, Store};
use crate::snapshot::{self, StoreKind};
use crate::switch::{self, Position};
use crate::writeback::engine::locate_extension;

const FAULTS_TOLD: usize = 20;
const FAULT_CHARACTERS: usize = 500;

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
        stores: names(policy, &policy.stores, Section::Store),
        commands: names(policy, &policy.commands, Section::Command),
        flags: names(policy, &policy.flags, Section::Flag),
        services: names(policy, &policy.services, Section::Service),
        files: names(policy, &policy.files, Section::File),
        draining,
        low_disk: false,
        fills_inbox: true,
        faults: told_faults(policy),
    }
}

/// A faulty entry is still offered, so that what uses it is told of the fault and not that it is missing.
fn names<T>(policy: &Policy, sound: &IndexMap<String, T>, section: Section) -> Vec<String> {
    sound.keys().chain(policy.faults_in(section).map(|fault| &fault.name)).cloned().collect()
}

/// Kept short, since an offer that is too long stops all work.
fn told_faults(policy: &Policy) -> Vec<String> {
    let first = policy.faults.iter().take(FAULTS_TOLD);
    let mut told: Vec<String> = first.map(|fault| text::excerpt(&fault.to_string(), FAULT_CHARACTERS)).collect();
    if policy.faults.len() > FAULTS_TOLD {
        told.push("agent.toml has more faults; `lantern-agent check` lists them all".into());
    }
    told
}

fn switches(policy: &Policy) -> Vec<v1::Switch> {
    let of_jobs = policy.off_switches.iter().map(|(jobs, file)| (jobs.as_str(), "", file));
    let of_stores =
        policy.stores.iter().filter_map(|(name, store)| Some(("", name.as_str(), store.off_switch.as_ref()?)));
    let read = of_jobs.chain(of_stores).map(|(jobs, store, file)| {
        let position = switch::read(file);
        let state = match position {
            Position::On => v1::SwitchState::On,
            Position::Shadow => v1::SwitchState::Shadow,
            Position::Off => v1::SwitchState::Off,
            Position::Unclear(_) => v1::SwitchState::Unclear,
        };
        v1::Switch {
            jobs: jobs.to_owned(),
            store: store.to_owned(),
            file: file.display().to_string(),
            position: position.word().to_owned(),
            state: state.into(),
            cause: if let Position::Unclear(cause) = position { Some(cause) } else { None },
        }
    });
    read.collect()
}

/// What `agent.toml` names that is not there now. None of it is an error, since it may come later.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let databases = policy.stores.iter().filter(|(_, store)| is_database(store));
    let stores = databases.map(|(name, store)| (format!("store {name}"), store.path.as_path()));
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
    missing
        .map(|(what, path)| format!("{what}: {} does not exist", path.display()))
        .chain(unclear)
        .chain(unusable_stores(policy))
        .chain(
            policy.flags.iter().filter_map(|(name, flag)| Some(format!("flag {name}: {:#}", flag.rehearse().err()?))),
        )
        .collect()
}

fn is_database(store: &Store) -> bool {
    matches!(store.declared().kind(), Ok(StoreKind::Database(_)))
}

fn unusable_stores(policy: &Policy) -> impl Iterator<Item = String> {
    let present = policy.stores.iter().filter(|(_, store)| store.path.exists() || !is_database(store));
    present.filter_map(|(name, store)| Some(format!("store {name}: {:#}", look_into(store).err()?)))
}

fn look_into(store: &Store) -> anyhow::Result<()> {
    for extension in &store.extensions {
        locate_extension(extension).with_context(|| format!("the extension {}", extension.display()))?;
    }
    if let StoreKind::Files(selection) = store.declared().kind()? {
        let path = store.path.display();
        let (_, warning) = selection.inspect().with_context(|| format!("cannot open {path}"))?;
        return warning.map_or(Ok(()), |warning| Err(anyhow::anyhow!("{path}: {warning}")));
    }
    let database = snapshot::open_read_only(&store.path)?;
    let mut columns = database.prepare(
        "SELECT 1 FROM sqlite_schema t JOIN pragma_table_info(t.name) c
         WHERE t.type = 'table' AND t.rootpage > 0 AND t.name || '.' || c.name = ?1 COLLATE NOCASE",
    )?;
    for column in &store.writable {
        let found = columns.exists([column])? || columns.exists([column.replace(['"', '`', '[', ']'], "")])?;
        anyhow::ensure!(found, "`writable` lists {column}, but the store has no such column");
    }
    Ok(())
}
