//! The file in which each label's [`Basis`] is remembered. It holds a hash of each key, and nothing else of the store.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use lantern_base::durable;
use lantern_jobs::kinds::writeback::Outcome;
use lantern_jobs::kinds::writeback::basis::{Basis, PerSignal};
use rusqlite::types::ValueRef;
use tempfile::TempPath;
use xxhash_rust::xxh64::xxh64;

/// Entries follow in the order of their keys: the key, and then the basis, all little-endian.
const MAGIC: &[u8; 8] = b"LNTBAS01";
const ENTRY_BYTES: usize = 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    pub fn of<'a>(values: impl IntoIterator<Item = ValueRef<'a>>) -> Self {
        Self(values.into_iter().fold(0, |seed, value| match value {
            ValueRef::Null => xxh64(&[], seed),
            ValueRef::Integer(number) => xxh64(&number.to_le_bytes(), seed ^ 1),
            ValueRef::Real(number) => xxh64(&number.to_le_bytes(), seed ^ 2),
            ValueRef::Text(bytes) => xxh64(bytes, seed ^ 3),
            ValueRef::Blob(bytes) => xxh64(bytes, seed ^ 4),
        }))
    }
}

#[derive(Clone, Copy)]
struct Entry {
    key: Key,
    basis: PerSignal<u16>,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// No labelled row has been seen to have its key.
    Unclaimed,
    Wanted,
    Outdated,
}

pub struct Bases {
    path: PathBuf,
    /// In the order of their keys.
    earlier: Vec<Entry>,
    added: Vec<Entry>,
    is_edited: bool,
}

/// The new file, which takes the old one's place once the labels are committed.
pub struct Draft {
    file: TempPath,
    path: PathBuf,
}

/// Each column of labels has its own, whatever the job is called.
pub fn path(folder: &Path, store: &str, outcome: &Outcome) -> PathBuf {
    let names = [store, &outcome.table, &outcome.column].join("\0").to_lowercase();
    folder.join(&blake3::hash(names.as_bytes()).to_hex()[..32])
}

impl Bases {
    pub fn load(path: PathBuf) -> anyhow::Result<Self> {
        let earlier = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            file => file.map_err(anyhow::Error::from).and_then(read),
        };
        let earlier = earlier.with_context(|| {
            format!("cannot read what the labels rest on; restore {}, or delete it to start afresh", path.display())
        })?;
        Ok(Self { path, earlier, added: Vec::new(), is_edited: false })
    }

    /// Gives `decide` the key's basis, and remembers the one that it returns.
    pub fn revise(&mut self, key: Key, decide: impl FnOnce(Option<Basis>) -> Option<Basis>) {
        let known = self.find(key);
        let basis = decide(known.as_ref().map(|entry| Basis::unpack(entry.basis)));
        match (known, basis.map(Basis::pack)) {
            (Some(known), Some(basis)) => {
                known.fate = Fate::Wanted;
                self.is_edited |= std::mem::replace(&mut known.basis, basis) != basis;
            }
            (Some(known), None) => {
                known.fate = Fate::Outdated;
                self.is_edited = true;
            }
            (None, Some(basis)) => self.added.push(Entry { key, basis, fate: Fate::Wanted }),
            (None, None) => {}
        }
    }

    /// For a labelled row of which the signals say nothing.
    pub fn carry_over(&mut self, key: Key) {
        if let Some(entry) = self.find(key)
            && entry.fate == Fate::Unclaimed
        {
            entry.fate = Fate::Wanted;
        }
    }

    pub fn has_unclaimed(&self) -> bool {
        self.earlier.iter().any(|entry| entry.fate == Fate::Unclaimed)
    }

    fn find(&mut self, key: Key) -> Option<&mut Entry> {
        let at = self.earlier.binary_search_by_key(&key, |entry| entry.key).ok()?;
        self.earlier.get_mut(at)
    }

    /// `None` if nothing has changed.
    pub fn draft(self, scratch: &Path) -> io::Result<Option<Draft>> {
        if !self.is_edited && self.added.is_empty() && !self.has_unclaimed() {
            return Ok(None);
        }
        let Self { path, earlier, added, .. } = self;
        let (mut entries, more) = if earlier.len() > added.len() { (earlier, added) } else { (added, earlier) };
        entries.extend(more);
        entries.retain(|entry| entry.fate == Fate::Wanted);
        entries.sort_unstable_by_key(|entry| entry.key);
        let draft = tempfile::NamedTempFile::new_in(scratch)?;
        let mut file = BufWriter::with_capacity(1 << 16, draft.as_file());
        file.write_all(MAGIC)?;
        for entry in entries {
            file.write_all(&entry.key.0.to_le_bytes())?;
            file.write_all(entry.basis.map(u16::to_le_bytes).as_flattened())?;
        }
        file.into_inner()?.sync_all()?;
        Ok(Some(Draft { file: draft.into_temp_path(), path }))
    }
}

impl Draft {
    pub fn keep(self) -> anyhow::Result<()> {
        let folder = durable::folder_of(&self.path);
        durable::private_folder(folder)?;
        self.file.persist(&self.path)?;
        Ok(durable::sync_folder(folder)?)
    }
}

fn read(file: File) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::with_capacity(file.metadata()?.len() as usize / ENTRY_BYTES);
    let mut file = BufReader::with_capacity(1 << 16, file);
    let mut magic = [0; MAGIC.len()];
    file.read_exact(&mut magic)?;
    ensure!(magic == *MAGIC, "it is damaged, or a later lantern wrote it");
    while !file.fill_buf()?.is_empty() {
        let mut bytes = [0; ENTRY_BYTES];
        file.read_exact(&mut bytes)?;
        let [key @ .., a, b, c, d, e, f] = bytes;
        let basis = [[a, b], [c, d], [e, f]].map(u16::from_le_bytes);
        entries.push(Entry { key: Key(u64::from_le_bytes(key)), basis, fate: Fate::Unclaimed });
    }
    ensure!(entries.is_sorted_by_key(|entry| entry.key), "it is damaged");
    Ok(entries)
}
