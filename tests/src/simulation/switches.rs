//! An agent's off switches, as real files whose meaning the simulation knows without parsing them.

use std::path::Path;

use lantern_agent::gate::MASTER_FILE;

/// The part of `agent.toml` that names them.
pub const POLICY: &str = "[off_switches]\nj0 = 'j0.json'\nj1 = 'j1.json'\n'j*' = 'all.json'\n";
/// Two that say off, one that is empty and one that is unclear.
pub const FORBIDDING: [&str; 4] = ["off", r#"{"mode": "on", "enabled": false}"#, "", r#"{"mode": "of"#];
pub const ALLOWING: [Option<&str>; 3] = [None, Some("on"), Some(r#"{"mode": "shadow"}"#)];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Switch {
    Master,
    EveryJob,
    Job(usize),
}

impl Switch {
    pub const ALL: [Self; 4] = [Self::Master, Self::EveryJob, Self::Job(0), Self::Job(1)];

    pub fn covers(self, job: usize) -> bool {
        !matches!(self, Self::Job(other) if other != job)
    }

    /// `None` removes the file.
    pub fn write(self, home: &Path, text: Option<&str>) -> std::io::Result<()> {
        let path = home.join(match self {
            Self::Master => MASTER_FILE.to_owned(),
            Self::EveryJob => "all.json".to_owned(),
            Self::Job(job) => format!("j{job}.json"),
        });
        match text {
            Some(text) => std::fs::write(path, text),
            None if path.exists() => std::fs::remove_file(path),
            None => Ok(()),
        }
    }
}
