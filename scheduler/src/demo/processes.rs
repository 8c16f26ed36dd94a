//! The demo's processes. Each runs under a supervisor, which ends it and all that it started even if the demo is killed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, bail};
use lantern_base::stop::Stop;
use lantern_host::process::{Captured, Program, Stream, Supervisors};
use parking_lot::Mutex;

/// All of the caller's environment that gets through, so that no real home or secret can be picked up.
const INHERITED: [&str; 7] = ["PATH", "USER", "LOGNAME", "LANG", "TZ", "TZDIR", "LD_LIBRARY_PATH"];
/// How much of a background process's latest output is kept, to explain its end.
const TAIL_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Launcher {
    supervisors: Supervisors,
    root: PathBuf,
    environment: BTreeMap<String, String>,
}

impl Launcher {
    pub fn new(root: &Path) -> anyhow::Result<Self> {
        let executable = std::env::current_exe().context("cannot find this program's own file")?;
        for folder in ["bin", "tmp"] {
            std::fs::create_dir(root.join(folder))?;
        }
        // The one executable is either program, by the name that it is started under.
        for name in ["lantern", "lantern-agent"] {
            std::os::unix::fs::symlink(&executable, root.join("bin").join(name))?;
        }
        let inherited = INHERITED.iter().filter_map(|key| Some((*key, std::env::var(key).ok()?)));
        let own = [("HOME", ""), ("TMPDIR", "tmp"), ("LANTERN_HOME", "bench"), ("LANTERN_AGENT_HOME", "firefly")];
        let own = own.map(|(key, folder)| (key, root.join(folder).display().to_string()));
        let environment = inherited.chain(own).map(|(key, value)| (key.to_owned(), value)).collect();
        Ok(Self { supervisors: Supervisors::of_this_program(), root: root.to_owned(), environment })
    }

    /// Runs a command line in the demo's folder, to its end.
    pub fn run(&self, words: &[&str], stop: &Stop) -> anyhow::Result<Captured> {
        let mut kept = [Vec::new(), Vec::new()];
        let exit = self.supervisors.run(&self.program(words), stop, |stream, bytes| {
            kept[usize::from(stream == Stream::Err)].extend_from_slice(bytes);
        })?;
        let [stdout, stderr] = kept.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Captured { exit, stdout, stderr })
    }

    /// Starts a process that is meant to stay up.
    pub fn start(&self, words: &[&str]) -> anyhow::Result<Background> {
        let supervisors = self.supervisors.clone();
        let program = self.program(words);
        Background::spawn(&words.join(" "), move |stop| {
            let mut tail = Vec::new();
            let exit = supervisors.run(&program, stop, |_, bytes| {
                tail.extend_from_slice(bytes);
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            })?;
            bail!("it {exit}: {}", String::from_utf8_lossy(&tail).trim())
        })
    }

    fn program(&self, words: &[&str]) -> Program {
        let mut argv: Vec<_> = words.iter().map(|word| (*word).to_owned()).collect();
        if let Some(name) = argv.first_mut().filter(|name| name.starts_with("lantern")) {
            name.insert_str(0, "bin/");
        }
        Program { env: self.environment.clone(), split_stderr: true, ..Program::new(&argv, &self.root) }
    }
}

/// Work on a thread of its own, which is stopped and waited for when this is dropped.
pub struct Background {
    stop: Stop,
    fault: Arc<Mutex<Option<String>>>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn spawn(name: &str, work: impl FnOnce(&Stop) -> anyhow::Result<()> + Send + 'static) -> anyhow::Result<Self> {
        let stop = Stop::never();
        let fault = Arc::new(Mutex::new(None));
        let name = name.to_owned();
        let its_stop = stop.clone();
        let its_fault = fault.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            *its_fault.lock() = work(&its_stop).err().map(|cause| format!("{name} stopped: {cause:#}"));
        })?;
        Ok(Self { stop, fault, thread: Some(thread) })
    }

    /// An error if the work has failed.
    pub fn check(&self) -> anyhow::Result<()> {
        self.fault.lock().clone().map_or(Ok(()), |fault| bail!(fault))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.cancel("the demo is over");
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
