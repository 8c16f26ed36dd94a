//! The part of a store's path that is a glob, and the walk over the folders that it reaches.

use std::fmt::Write;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{ffi, fs};

use anyhow::{Context, anyhow, ensure};
use glob::MatchOptions;
use lantern_jobs::stores::files::Check;
use lantern_proto::listing::LONGEST_NAME_BYTES;

use super::rotation::Name;
use crate::symlinks::{self, Folder};

/// As in a shell.
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

enum Step {
    /// `**`, which enters no link and no hidden folder.
    AnyDepth,
    Name(glob::Pattern),
}

/// Its last step is a name.
pub struct Pattern(Vec<Step>);

/// An entry of a folder, which is a file or a link.
pub struct Entry {
    /// Its path below the store's folder.
    pub name: String,
    /// With no link above it.
    pub path: PathBuf,
    pub is_behind_link: bool,
}

impl Entry {
    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}

impl Pattern {
    /// Every file at any depth.
    pub fn everything() -> anyhow::Result<Self> {
        Self::parse(["**"].into_iter().map(Into::into))
    }

    /// The folder above the path's first wildcard, and the rest. `None` if it has no wildcard.
    pub fn split(path: &Path) -> anyhow::Result<Option<(PathBuf, Self)>> {
        let mut folder = PathBuf::new();
        for (depth, part) in path.iter().enumerate() {
            let name = part.to_string_lossy();
            // Brackets are common enough in real names.
            if name.contains('*') || (name.contains(['?', '[']) && !folder.join(part).exists()) {
                let rest = path.iter().skip(depth).map(|part| part.to_string_lossy().into_owned());
                return Ok(Some((folder, Self::parse(rest)?)));
            }
            folder.push(part);
        }
        Ok(None)
    }

    fn parse(parts: impl Iterator<Item = String>) -> anyhow::Result<Self> {
        let mut steps = Vec::new();
        for part in parts {
            let has_choice = part.split_once('{').is_some_and(|(_, rest)| rest.contains(',') && rest.contains('}'));
            ensure!(!has_choice, "a glob cannot choose with braces, as {part:?} does; use `*`, or two stores");
            ensure!(part != "..", "a glob cannot have `..` after a wildcard");
            if part == "**" {
                steps.push(Step::AnyDepth);
                continue;
            }
            let pattern = glob::Pattern::new(&part).map_err(|error| anyhow!("{part:?} is no glob: {}", error.msg))?;
            steps.push(Step::Name(pattern));
        }
        if !matches!(steps.last(), Some(Step::Name(_))) {
            steps.push(Step::Name(glob::Pattern::new("*")?));
        }
        Ok(Self(steps))
    }

    /// Gives each entry that matches, and `with_parts` those whose names match once rotation is taken off them.
    pub fn walk(
        &self,
        folder: &Path,
        with_parts: bool,
        check: Check<'_>,
        take: &mut dyn FnMut(Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let top = Entry { name: String::new(), path: folder.to_owned(), is_behind_link: false };
        let mut waiting = vec![(top, vec![0])];
        while let Some((folder, reached)) = waiting.pop() {
            let steps = self.with_next_steps(reached);
            for (file_name, kind) in list(&folder.path)? {
                check()?;
                let written = as_text(&file_name);
                let (is_match, inside) = self.advance(&steps, &written, kind.is_symlink(), with_parts);
                if !is_match && inside.is_empty() {
                    continue;
                }
                let name = if folder.name.is_empty() { written } else { format!("{}/{written}", folder.name) };
                let is_behind_link = folder.is_behind_link || kind.is_symlink();
                let mut entry = Entry { name, path: folder.path.join(file_name), is_behind_link };
                let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path.is_dir());
                if is_folder && !inside.is_empty() {
                    ensure!(
                        entry.name.len() < LONGEST_NAME_BYTES,
                        "its folders' paths are over {LONGEST_NAME_BYTES} bytes"
                    );
                    if kind.is_symlink() {
                        entry.path = symlinks::resolve_folder(&entry.path)?;
                    }
                    waiting.push((entry, inside));
                } else if !is_folder && is_match {
                    take(entry)?;
                }
            }
        }
        Ok(())
    }

    /// `**` may stand for no folder at all.
    fn with_next_steps(&self, mut reached: Vec<usize>) -> Vec<usize> {
        for (number, step) in self.0.iter().enumerate() {
            if matches!(step, Step::AnyDepth) && reached.contains(&number) {
                reached.push(number + 1);
            }
        }
        reached.sort_unstable();
        reached.dedup();
        reached
    }

    /// Whether a file of this name would match, and the steps that a folder of this name would reach.
    fn advance(&self, steps: &[usize], name: &str, is_link: bool, with_parts: bool) -> (bool, Vec<usize>) {
        let mut is_match = false;
        let mut inside = Vec::new();
        for &number in steps {
            match &self.0[number] {
                Step::AnyDepth if is_link || name.starts_with('.') => {}
                Step::AnyDepth => inside.push(number),
                Step::Name(pattern) if number + 1 == self.0.len() => {
                    let matches = |name| pattern.matches_with(name, OPTIONS);
                    is_match = matches(name) || (with_parts && matches(Name::split(name).log));
                }
                Step::Name(pattern) if pattern.matches_with(name, OPTIONS) => inside.push(number + 1),
                Step::Name(_) => {}
            }
        }
        (is_match, inside)
    }
}

/// The entries of a folder with no link in its path. One that has just been removed has none.
pub fn list(folder: &Path) -> anyhow::Result<Vec<(ffi::OsString, fs::FileType)>> {
    let unlisted = || format!("cannot list the folder {}", folder.display());
    let mut entries = Vec::new();
    let listed = match Folder::at(folder).and_then(|opened| opened.list()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(entries),
        other => other.with_context(unlisted)?,
    };
    for entry in listed {
        match entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?))) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => entries.push(other.with_context(unlisted)?),
        }
    }
    Ok(entries)
}

/// A byte that is not UTF-8 is written as `%E9`, so that two names stay two.
pub fn as_text(name: &ffi::OsStr) -> String {
    let mut text = String::new();
    for chunk in name.as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text
}
