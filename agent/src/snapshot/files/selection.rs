//! Which files make up a store now, and in what order.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lantern_base::durable::folder_of;
use lantern_jobs::stores::Format;
use lantern_jobs::stores::files::Check;
use lantern_proto::listing::MOST_FILES;
use lantern_proto::v1::snapshot_up::Shape;

use super::open_file::{Rewritten, Version};
use super::pattern::{self, Entry, Pattern};
use super::rotation::{Name, Stamp};
use crate::snapshot::access::{self, Missing};
use crate::symlinks;

pub enum Selection {
    /// One file, and if it is `rotated` the parts beside it.
    Log {
        path: PathBuf,
        format: Format,
        rotated: bool,
    },
    Glob {
        folder: PathBuf,
        pattern: Pattern,
        format: Option<Format>,
        rotated: bool,
    },
    /// The files at any depth that are named for their format.
    Folder {
        folder: PathBuf,
        format: Option<Format>,
        rotated: bool,
    },
}

/// A file as it was when its folder was listed.
pub struct Found {
    /// Its path below the store's folder.
    pub name: String,
    /// With no link in it.
    pub path: PathBuf,
    pub format: Format,
    pub stamp: Option<Stamp>,
    pub compression: Option<&'static str>,
    pub version: Version,
}

pub struct Findings {
    pub format: Format,
    /// By the name that its files had while they were written to, each log's files from the oldest. Most files of a
    /// folder are alone in theirs.
    pub logs: BTreeMap<String, Vec<Found>>,
    /// The text files that were passed over, since others are JSON and no `format` says which are meant.
    pub texts_passed_over: usize,
}

impl Selection {
    /// `None` for a database.
    pub fn of(path: &Path, format: Option<Format>, rotated: Option<bool>) -> anyhow::Result<Option<Self>> {
        let named = Name::split(&file_name(path)).format();
        if let Some((folder, pattern)) = Pattern::split(path)? {
            let format = format.or(named);
            ensure!(format != Some(Format::Sqlite), "a glob cannot be of databases; give each a store of its own");
            return Ok(Some(Self::Glob { folder, pattern, format, rotated: rotated.unwrap_or(false) }));
        }
        if format.or(named) != Some(Format::Sqlite) && path.is_dir() {
            return Ok(Some(Self::Folder { folder: path.to_owned(), format, rotated: rotated.unwrap_or(true) }));
        }
        let Some(format) = format.or(named) else { return Ok(None) };
        let rotated = format.syntax().map(|syntax| rotated.unwrap_or(syntax.is_log));
        Ok(rotated.map(|rotated| Self::Log { path: path.to_owned(), format, rotated }))
    }

    pub fn shape(&self) -> Shape {
        if matches!(self, Self::Log { .. }) { Shape::Joined } else { Shape::Archive }
    }

    /// Fails with [`Rewritten`] if a log's part is renamed meanwhile.
    pub(super) fn find(&self, check: Check<'_>) -> anyhow::Result<Findings> {
        match self {
            Self::Log { path, format, rotated } => find_log(path, *format, *rotated),
            Self::Glob { folder, pattern, format, rotated } => {
                let format_of = |name: &Name<'_>| format.or_else(|| of_files(name.format()));
                find_matching(folder, pattern, *format, *rotated, &format_of, check)
            }
            Self::Folder { folder, format, rotated } => {
                let format_of = |name: &Name<'_>| {
                    let named = of_files(name.format())?;
                    let chosen = format.unwrap_or(named);
                    let is_log = chosen.syntax()?.is_log;
                    // Any kind of line is commonly kept in a `.log`.
                    let fits = named == chosen || (is_log && name.log.ends_with(".log"));
                    (fits && (name.stamp.is_none() || (*rotated && is_log))).then_some(chosen)
                };
                find_matching(folder, &Pattern::everything()?, *format, false, &format_of, check)
            }
        }
    }
}

fn of_files(format: Option<Format>) -> Option<Format> {
    format.filter(|format| format.syntax().is_some())
}

fn file_name(path: &Path) -> String {
    pattern::as_text(path.file_name().unwrap_or_default())
}

fn find_log(path: &Path, format: Format, rotated: bool) -> anyhow::Result<Findings> {
    let name = file_name(path);
    let mut files = Vec::new();
    let mut places = vec![path.to_owned()];
    match access::locate(path) {
        Ok((real, found)) => {
            let compression = Name::split(&name).compression;
            let version = Version::of(&found)?;
            files.push(Found { name: name.clone(), path: real.clone(), format, stamp: None, compression, version });
            // If the path is a link, the log may be rotated under either name.
            places.extend((real != path).then_some(real));
        }
        Err(error) if error.is::<Missing>() => {}
        Err(error) => return Err(error),
    }
    let mut seen: HashSet<PathBuf> = files.iter().map(|file| file.path.clone()).collect();
    for place in if rotated { places } else { Vec::new() } {
        let folder = symlinks::resolve_folder(folder_of(&place))?;
        let log = file_name(&place);
        let entries = pattern::list(&folder).context("its rotated parts cannot be found, unless `rotated = false`")?;
        for (entry_name, _) in entries {
            let name = pattern::as_text(&entry_name);
            let Some(part) = Name::of_part(&log, &name) else { continue };
            let found = look_at(name, folder.join(entry_name), format, part.stamp, part.compression)?;
            files.extend(found.filter(|found| seen.insert(found.path.clone())));
        }
    }
    ensure!(!files.is_empty(), Missing);
    Ok(Findings { format, logs: BTreeMap::from([(name, oldest_first(files))]), texts_passed_over: 0 })
}

fn find_matching(
    folder: &Path,
    pattern: &Pattern,
    format: Option<Format>,
    with_parts: bool,
    format_of: &dyn Fn(&Name<'_>) -> Option<Format>,
    check: Check<'_>,
) -> anyhow::Result<Findings> {
    let real = symlinks::resolve_folder(folder)?;
    ensure!(real.is_dir(), "the folder {} does not exist; correct the path in agent.toml", folder.display());
    let mut entries: Vec<(Entry, Format)> = Vec::new();
    let mut unknown = None;
    pattern.walk(&real, with_parts, check, &mut |entry| {
        match format_of(&Name::split(entry.file_name())) {
            Some(format) => entries.push((entry, format)),
            None => unknown = Some(entry.name),
        }
        ensure!(entries.len() <= MOST_FILES, "it has over {MOST_FILES} files; narrow its path in agent.toml");
        Ok(())
    })?;
    let first_format = |wanted| entries.iter().any(|(_, format)| *format == wanted).then_some(wanted);
    let format = match format.or_else(|| [Format::Jsonl, Format::Json, Format::Text].into_iter().find_map(first_format))
    {
        Some(format) => format,
        None if let Some(name) = unknown => bail!(
            "no name of its files, such as {name:?}, tells a format; in agent.toml, give it a `format` and a glob"
        ),
        None => Format::Json,
    };
    let matched = entries.len();
    entries.retain(|(_, of_file)| (*of_file == Format::Text) == (format == Format::Text));
    let texts_passed_over = matched - entries.len();

    // A file that a link also leads to, as `latest` does, counts once, and under its own name.
    entries.sort_by(|(a, _), (b, _)| (a.is_behind_link, &a.name).cmp(&(b.is_behind_link, &b.name)));
    let mut seen = HashSet::new();
    let mut logs: BTreeMap<String, Vec<Found>> = BTreeMap::new();
    for (entry, format) in entries {
        check()?;
        let Name { log, stamp, compression } = Name::split(entry.file_name());
        let log = entry.name[..entry.name.len() - entry.file_name().len() + log.len()].to_owned();
        let found = look_at(entry.name, entry.path, format, stamp, compression)?;
        if let Some(found) = found.filter(|found| seen.insert(found.path.clone())) {
            logs.entry(log).or_default().push(found);
        }
    }
    let logs = logs.into_iter().map(|(log, files)| (log, oldest_first(files))).collect();
    Ok(Findings { format, logs, texts_passed_over })
}

/// `None` for what is not a file, nor a link to one.
fn look_at(
    name: String,
    mut path: PathBuf,
    format: Format,
    stamp: Option<Stamp>,
    compression: Option<&'static str>,
) -> anyhow::Result<Option<Found>> {
    let mut found = fs::symlink_metadata(&path);
    if found.as_ref().is_ok_and(fs::Metadata::is_symlink) {
        if !path.exists() {
            return Ok(None);
        }
        path = symlinks::resolve(&path)?;
        found = fs::symlink_metadata(&path);
    }
    let found = match found {
        Err(error) if error.kind() == ErrorKind::NotFound && stamp.is_some() => bail!(Rewritten),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("cannot read {name}"))?,
    };
    let version = Version::of(&found)?;
    Ok(found.is_file().then_some(Found { name, path, format, stamp, compression, version }))
}

/// Names order the parts of one kind, and a compressed file comes before the plain one of its name. Only if a log has
/// both dated and counted parts do the files' times have a say.
fn oldest_first(mut files: Vec<Found>) -> Vec<Found> {
    files.sort_by_cached_key(|file| (file.stamp.clone(), file.compression.is_none(), file.name.clone()));
    let (parts, current): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.stamp.is_some());
    let (dated, counted): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|file| matches!(file.stamp, Some(Stamp::Dated(..))));
    let mut dated = dated.into_iter().peekable();
    let mut ordered = Vec::new();
    for part in counted {
        ordered.extend(std::iter::from_fn(|| dated.next_if(|other| other.version.modified <= part.version.modified)));
        ordered.push(part);
    }
    ordered.extend(dated.chain(current));
    ordered
}
