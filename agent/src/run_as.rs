//! As whom a program of `agent.toml` runs: its `user`, or else under a root agent the owner of its code.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use lantern_host::owner;
use lantern_host::process::{Inherits, Program};
use lantern_host::user::{RUNTIME_VARIABLE, User, may, runtime_folder};
use rustix::fs::Access;

/// All of the agent's environment that a `read_only` command or another user's sees, with the `LC_` variables.
const HARMLESS_VARIABLES: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ"];

pub enum RunsAs {
    Agent,
    Declared(User),
    Owner { user: User, of: PathBuf },
}

impl RunsAs {
    pub fn user(&self) -> anyhow::Result<User> {
        match self {
            Self::Agent => User::numbered(rustix::process::geteuid().as_raw()),
            Self::Declared(user) | Self::Owner { user, .. } => Ok(user.clone()),
        }
    }
}

impl fmt::Display for RunsAs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent => write!(f, "{}", self.user().map_err(|_| fmt::Error)?),
            Self::Declared(user) => write!(f, "{user}, as `user` says"),
            Self::Owner { user, of } => write!(f, "{user}, who can change {}", of.display()),
        }
    }
}

/// Gives the program its user, with that user's variables beneath its own. The files are looked at afresh each time.
pub fn assign(program: &mut Program, declared: Option<&str>, home: &Path) -> anyhow::Result<RunsAs> {
    let runs_as = choose_user(program, declared, home)?;
    // A system unit gets none of a login's variables.
    if program.user.is_none()
        && std::env::var_os(RUNTIME_VARIABLE).is_none()
        && let Some(folder) = runtime_folder(rustix::process::geteuid().as_raw())
    {
        program.env.entry(RUNTIME_VARIABLE.into()).or_insert(folder);
    }
    Ok(runs_as)
}

fn choose_user(program: &mut Program, declared: Option<&str>, home: &Path) -> anyhow::Result<RunsAs> {
    let agent = rustix::process::geteuid();
    let runs_as = match declared {
        Some(name) => RunsAs::Declared(User::named(name)?),
        None if !agent.is_root() => return Ok(RunsAs::Agent),
        None => match owner::of(program, home)? {
            Some(owner) => RunsAs::Owner { user: owner.user, of: owner.path },
            None => {
                let search = owner::roots_search_path(program)?;
                if search != program.search_path() {
                    program.env.insert("PATH".into(), search.to_string_lossy().into_owned());
                }
                return Ok(RunsAs::Agent);
            }
        },
    };
    let user = runs_as.user()?;
    if user.uid != agent.as_raw() {
        ensure!(
            agent.is_root(),
            "`user` is {user}, but the agent runs as {}, and only root can change user; \
             remove `user`, or run the agent as root",
            RunsAs::Agent
        );
        hand_to(user, program, home).with_context(|| format!("it runs as {runs_as}"))?;
    }
    Ok(runs_as)
}

fn hand_to(user: User, program: &mut Program, home: &Path) -> anyhow::Result<()> {
    // Root's PATH may lead to programs in root's own folders first.
    let open_folders = user.acting(|| {
        let is_open = |folder: &PathBuf| may(Access::EXEC_OK, &program.cwd.join(folder)).is_ok();
        Ok(std::env::join_paths(std::env::split_paths(&program.search_path()).filter(is_open))?)
    })?;
    if !open_folders.is_empty() {
        program.env.entry("PATH".into()).or_insert_with(|| open_folders.to_string_lossy().into_owned());
    }
    let mut scripts = owner::scripts(program, home);
    scripts.retain(|script| script.exists());
    let home_is_closed = user.acting(|| {
        for script in &scripts {
            let usable = may(Access::READ_OK, script).or_else(|_| may(Access::EXEC_OK, script));
            ensure!(
                usable.is_ok(),
                "that user cannot reach {}; move it to a folder that the user can enter, or set `user`",
                script.display()
            );
        }
        Ok(may(Access::EXEC_OK, home).is_err())
    })?;
    if program.cwd == home && home_is_closed {
        program.cwd = "/".into();
    }
    for (name, value) in user.variables() {
        program.env.entry(name).or_insert(value);
    }
    withhold_secrets(program);
    program.user = Some(user);
    Ok(())
}

/// Leaves the program, beside the variables that it has been given, only the harmless ones of the agent's.
pub fn withhold_secrets(program: &mut Program) {
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && (HARMLESS_VARIABLES.contains(&name) || name.starts_with("LC_"))
        {
            program.env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    program.inherits = Inherits::Nothing;
}
