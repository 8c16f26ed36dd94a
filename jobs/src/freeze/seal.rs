//! The hashes that `lantern freeze` pins, and what has changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lantern_base::names::{JobName, RunId};
use serde::{Deserialize, Serialize};

use super::rules::{self, Rules};

const FORMAT: u32 = 1;
/// Stands in for a folder's hash, so that an empty one is pinned too.
const FOLDER: &str = "folder";

/// A hash of the definition of each judge that a job names.
pub type JudgeDigests = BTreeMap<String, String>;

/// Nothing in a frozen folder is ignored: Python runs a planted `__pycache__` in place of the source beside it.
/// Links are followed, since what they lead to is what a program reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    format: u32,
    job: JobName,
    definition: String,
    /// BLAKE3 hashes by path, from the home where the file is in it.
    files: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    judges: JudgeDigests,
    /// The other runs' files that the job would have taken then, by the key that names each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub run_files: BTreeMap<String, Pinned>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pinned {
    pub run: RunId,
    pub file: String,
    pub digest: String,
}

impl Seal {
    /// `definition` is a canonical text of the job.
    pub fn take(
        home: &Path,
        job: &JobName,
        definition: &str,
        rules: Rules<'_>,
        judges: JudgeDigests,
    ) -> anyhow::Result<Self> {
        let mut files = BTreeMap::new();
        for (name, found) in Survey::of(home, rules) {
            let found = found.with_context(|| format!("cannot freeze {name}"))?;
            let Some(hash) = found else {
                bail!("cannot freeze {name}: it does not exist; create it, or fix jobs/{job}.toml")
            };
            files.insert(name, hash);
        }
        Ok(Self {
            format: FORMAT,
            job: job.clone(),
            definition: hash_text(definition),
            files,
            judges,
            run_files: BTreeMap::new(),
        })
    }

    /// One line for each file that is no longer as it was frozen. Empty if the rules stand.
    pub fn differences(&self, home: &Path, definition: &str, rules: Rules<'_>, judges: &JudgeDigests) -> Vec<String> {
        if self.format != FORMAT {
            return vec![format!("jobs/{}.toml was frozen by a newer lantern (format {})", self.job, self.format)];
        }
        let mut lines = Vec::new();
        if self.definition != hash_text(definition) {
            lines.push(format!("jobs/{}.toml was changed", self.job));
        }
        let changed = self.judges.iter().filter(|(name, digest)| judges.get(*name) != Some(digest));
        lines.extend(changed.map(|(name, _)| format!("the judge {name} was changed")));
        let now = Survey::of(home, rules);
        for name in self.files.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
            let (before, after) = match now.get(name) {
                Some(Err(error)) => {
                    lines.push(format!("{name} cannot be read: {error:#}"));
                    continue;
                }
                Some(Ok(after)) => (self.files.get(name), after.as_ref()),
                None => (self.files.get(name), None),
            };
            let what = match (before, after) {
                (Some(before), Some(after)) if before == after => continue,
                (Some(_), Some(_)) => "was changed",
                // A folder that came or went is told by the files in it.
                (Some(_), None) if has_children(&self.files, name) => continue,
                (None, Some(_)) if has_children(&now, name) => continue,
                (None, Some(_)) => "was added",
                (Some(_), None) if home.join(name).exists() => "is no longer frozen",
                (Some(_), None) => "was removed",
                (None, None) => "is missing",
            };
            lines.push(format!("{name} {what}"));
        }
        lines
    }

    /// One hash for the whole seal, in hexadecimal. The same rules give the same digest in any home.
    pub fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.definition.as_bytes());
        let run_files = self.run_files.iter().map(|(key, pinned)| (key, &pinned.digest));
        for (name, hash) in self.files.iter().chain(run_files) {
            hasher.update(format!("\0{name}\0{hash}").as_bytes());
        }
        for (name, digest) in &self.judges {
            hasher.update(format!("\0\0{name}\0{digest}").as_bytes());
        }
        hasher.finalize().to_string()
    }

    /// Each frozen file with its hash, in the order of their names.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().filter(|(_, hash)| *hash != FOLDER).map(|(name, hash)| (name.as_str(), hash.as_str()))
    }
}

fn hash_text(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_string()
}

fn has_children<T>(entries: &BTreeMap<String, T>, folder: &str) -> bool {
    let prefix = format!("{folder}/");
    entries.range(prefix.clone()..).next().is_some_and(|(name, _)| name.starts_with(&prefix))
}

/// A hash, `None` for a path with nothing at it, or why it cannot be hashed.
type Found = anyhow::Result<Option<String>>;

struct Survey<'a> {
    home: &'a Path,
    found: BTreeMap<String, Found>,
    /// The real paths of the folders being walked, by which a loop of links is seen.
    open_folders: Vec<PathBuf>,
}

impl Survey<'_> {
    fn of(home: &Path, rules: Rules<'_>) -> BTreeMap<String, Found> {
        let mut survey = Survey { home, found: BTreeMap::new(), open_folders: Vec::new() };
        rules::paths(rules, home).iter().for_each(|path| survey.visit(path));
        survey.found
    }

    fn visit(&mut self, path: &Path) {
        let name = self.name(path);
        if !self.found.contains_key(&name) {
            let found = self.hash(path);
            self.found.insert(name, found);
        }
    }

    fn hash(&mut self, path: &Path) -> Found {
        let metadata = match fs::metadata(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                ensure!(!path.is_symlink(), "it is a link to nothing; repair or remove it");
                return Ok(None);
            }
            other => other?,
        };
        if metadata.is_file() {
            return Ok(Some(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string()));
        }
        ensure!(metadata.is_dir(), "it is a pipe, a socket or a device; move it out of what is frozen");
        let real = path.canonicalize()?;
        let holds_home = self.home.canonicalize()?.starts_with(&real);
        ensure!(
            !holds_home,
            "it holds lantern's own files, which change with every run; freeze a folder inside the home"
        );
        // A link back to a folder above it adds no file, but where it leads is pinned.
        if let Some(steps_up) = self.open_folders.iter().rev().position(|open| *open == real) {
            return Ok(Some(hash_text(&format!("a link {steps_up} folders up"))));
        }
        let entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
        self.open_folders.push(real);
        entries.iter().for_each(|entry| self.visit(&entry.path()));
        self.open_folders.pop();
        Ok(Some(FOLDER.to_owned()))
    }

    /// No two paths share a name, even if they are not UTF-8, and a name is always one line.
    fn name(&self, path: &Path) -> String {
        let parts = path.strip_prefix(self.home).unwrap_or(path).components();
        let path: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
        match path.to_str() {
            Some("") => ".".to_owned(),
            Some(plain) if !plain.contains(|c: char| c.is_control() || c == '\\') => plain.to_owned(),
            _ => path.as_os_str().as_encoded_bytes().escape_ascii().to_string(),
        }
    }
}
