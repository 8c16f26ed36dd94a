//! Starting a program under Landlock, so that the kernel refuses its writes.

use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::Context;
use landlock::{ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

/// Landlock binds the calling thread and its children, so a thread of its own leaves the supervisor free.
pub fn spawn(mut command: Command, writable: &[PathBuf]) -> anyhow::Result<Child> {
    let confined = || {
        confine(writable).context("it is `read_only`, which needs Landlock (Linux 6.2 or later)")?;
        Ok(command.spawn()?)
    };
    std::thread::scope(|scope| scope.spawn(confined).join()).ok().context("the sandbox could not be set up")?
}

fn confine(writable: &[PathBuf]) -> anyhow::Result<()> {
    // The third version is the first that also refuses truncation.
    let writes = AccessFs::from_write(ABI::V3);
    (Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(writes)?.create()?)
        .add_rules(path_beneath_rules(writable, writes))?
        .add_rules(path_beneath_rules(["/dev/null"], AccessFs::WriteFile | AccessFs::Truncate))?
        .restrict_self()?;
    Ok(())
}
