//! Running other people's programs so that none of their processes outlives its run.
//!
//! Each program is the child of a supervisor: a small copy of this executable that adopts the program's
//! orphans, and ends them all when the program exits, when told to, or when lantern itself dies.
//! Supervisors are reused, so a run costs one process start and not two.

pub(crate) mod executable;
mod frames;
mod privileges;
mod sandbox;
mod supervisor;
mod tree;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use lantern_base::stop::Stop;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::user::User;
use frames::Frame;

pub use sandbox::{SHARED_MEMORY, Sandbox};
pub use supervisor::supervise_if_asked;
pub use tree::end_strays;

/// How often a running program's `Stop` is looked at.
const STOP_POLL: Duration = Duration::from_millis(20);
const SUPERVISOR_IDLE: Duration = Duration::from_secs(5);
const CAPTURE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// Set on top of what it inherits.
    pub env: BTreeMap<String, String>,
    pub inherits: Inherits,
    pub stdin: String,
    /// If set, the kernel refuses the program's other writes.
    pub sandbox: Option<Sandbox>,
    /// Keeps stderr apart from stdout. Otherwise both arrive as `Stream::Out`, in their true order.
    pub split_stderr: bool,
    /// Leaves running whatever the program started, as a restart script needs, unless it is stopped.
    pub starts_daemons: bool,
    /// Whom it runs as, if not this process's own user.
    pub user: Option<User>,
}

/// Which of this process's variables a program gets. A supervisor has the same ones, so they need not travel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Inherits {
    AllBut(Vec<String>),
    Nothing,
}

impl Program {
    /// With this process's environment. A program named by a relative path is looked for from `cwd`.
    pub fn new(argv: &[String], cwd: &Path) -> Self {
        let mut argv = argv.to_vec();
        for (index, word) in argv.iter_mut().enumerate() {
            if word.starts_with("~/") || (index == 0 && word.contains('/')) {
                *word = lantern_base::config::resolve(cwd, &*word).to_string_lossy().into_owned();
            }
        }
        Self {
            argv,
            cwd: cwd.to_owned(),
            env: BTreeMap::new(),
            inherits: Inherits::AllBut(Vec::new()),
            stdin: String::new(),
            sandbox: None,
            split_stderr: false,
            starts_daemons: false,
            user: None,
        }
    }

    /// The `PATH` in which it is looked for.
    pub fn search_path(&self) -> OsString {
        let own = self.env.get("PATH").map(OsString::from);
        own.or_else(|| std::env::var_os("PATH")).unwrap_or_else(|| "/bin:/usr/bin".into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }

    pub fn code(self) -> Option<i32> {
        match self {
            Self::Code(code) => Some(code),
            Self::Signal(_) => None,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}

/// A short program's exit and the first 64 KiB of each stream.
#[derive(Debug, Clone)]
pub struct Captured {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

/// The pool of supervisors.
#[derive(Debug, Clone)]
pub struct Supervisors {
    executable: PathBuf,
    idle: Arc<Mutex<Vec<(Supervisor, Instant)>>>,
}

impl Supervisors {
    /// Supervisors made from the running executable, even after an upgrade has replaced its file.
    pub fn of_this_program() -> Self {
        Self::of("/proc/self/exe")
    }

    /// `executable` must call `supervise_if_asked` first thing.
    pub fn of(executable: impl Into<PathBuf>) -> Self {
        Self { executable: executable.into(), idle: Arc::default() }
    }

    /// Runs the program to its end. If `stop` ends it, the error is the `Halt`.
    pub fn run(&self, program: &Program, stop: &Stop, mut output: impl FnMut(Stream, &[u8])) -> anyhow::Result<Exit> {
        stop.check()?;
        let mut supervisor = self.hand_over(program)?;
        let mut halt = None;
        let mut grace_began = None;
        let ended = loop {
            // A supervisor that cannot be told is dead, which the read below finds out.
            if halt.is_none()
                && let Err(raised) = stop.check()
            {
                halt = Some(raised);
                grace_began = Some(Instant::now());
                let _ = Frame::Terminate.write(&mut supervisor.socket);
            }
            if grace_began.take_if(|began| began.elapsed() >= stop.grace()).is_some() {
                let _ = Frame::Stop.write(&mut supervisor.socket);
            }
            if !frames::readable(&supervisor.socket, STOP_POLL) {
                continue;
            }
            match Frame::read(&mut supervisor.socket) {
                Ok(Frame::Output(stream, bytes)) => output(stream, &bytes),
                Ok(Frame::Ended(ended)) => break ended,
                _ => {
                    program.env.get("LANTERN_OUT").inspect(|out| end_strays(Path::new(out)));
                    bail!("the process that watched over {} was killed", program.argv[0]);
                }
            }
        };
        if !program.starts_daemons {
            self.idle.lock().push((supervisor, Instant::now()));
        }
        match halt {
            Some(halt) => Err(halt.into()),
            None => ended.map_err(anyhow::Error::msg),
        }
    }

    pub fn capture(&self, program: &Program, stop: &Stop) -> anyhow::Result<Captured> {
        let mut kept = [Vec::new(), Vec::new()];
        let exit = self.run(program, stop, |stream, bytes| {
            let kept = &mut kept[stream as usize];
            kept.extend(bytes.iter().take(CAPTURE_BYTES - kept.len()));
        })?;
        let [stdout, stderr] = kept.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Captured { exit, stdout, stderr })
    }

    /// Lets go of the supervisors that have had no work for a while.
    pub fn retire_idle(&self) {
        let retired: Vec<_> = self.idle.lock().extract_if(.., |(_, since)| since.elapsed() > SUPERVISOR_IDLE).collect();
        drop(retired);
    }

    fn hand_over(&self, program: &Program) -> anyhow::Result<Supervisor> {
        let order = Frame::Run(Box::new(program.clone()));
        let idle = std::iter::from_fn(|| self.idle.lock().pop());
        for (mut supervisor, _) in idle {
            if order.write(&mut supervisor.socket).is_ok() {
                return Ok(supervisor);
            }
        }
        let mut supervisor = Supervisor::start(&self.executable).context("cannot start a process")?;
        order.write(&mut supervisor.socket).context("cannot start a process")?;
        Ok(supervisor)
    }
}

#[derive(Debug)]
struct Supervisor {
    process: Child,
    socket: UnixStream,
}

impl Supervisor {
    fn start(executable: &Path) -> std::io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // A group of its own keeps Ctrl-C, or a kill of lantern's group, from ending the supervisor first.
        let process = (Command::new(executable).arg0(supervisor::NAME).process_group(0))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, socket })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.process.wait();
    }
}
