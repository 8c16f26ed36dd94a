//! The labels that are waiting for the write lock, kept in a nameless file so that memory stays flat.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use rusqlite::types::ValueRef;

use lantern_jobs::kinds::writeback::value::Value;

pub struct Spool(BufWriter<File>);

pub struct Replay(BufReader<File>);

impl Spool {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self(BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(folder)?)))
    }

    pub fn push(&mut self, value: ValueRef<'_>) -> io::Result<()> {
        let (tag, word, bytes): (u8, u64, &[u8]) = match value {
            ValueRef::Null => (b'n', 0, &[]),
            ValueRef::Integer(number) => (b'i', number.cast_unsigned(), &[]),
            ValueRef::Real(number) => (b'r', number.to_bits(), &[]),
            ValueRef::Text(bytes) => (b't', bytes.len() as u64, bytes),
            ValueRef::Blob(bytes) => (b'b', bytes.len() as u64, bytes),
        };
        self.0.write_all(&[tag])?;
        self.0.write_all(&word.to_le_bytes())?;
        self.0.write_all(bytes)
    }

    pub fn replay(&mut self) -> io::Result<Replay> {
        self.0.flush()?;
        let mut file = self.0.get_ref().try_clone()?;
        file.rewind()?;
        Ok(Replay(BufReader::with_capacity(1 << 16, file)))
    }
}

impl Replay {
    pub fn is_over(&mut self) -> io::Result<bool> {
        Ok(self.0.fill_buf()?.is_empty())
    }

    /// Replaces `value` with the next one, which takes over its buffer.
    pub fn read_into(&mut self, value: &mut Value) -> io::Result<()> {
        let mut head = [0; 9];
        self.0.read_exact(&mut head)?;
        let [tag, word @ ..] = head;
        let word = u64::from_le_bytes(word);
        let mut bytes = match std::mem::replace(value, Value::Null) {
            Value::Text(bytes) | Value::Blob(bytes) => bytes,
            _ => Vec::new(),
        };
        if matches!(tag, b't' | b'b') {
            bytes.resize(word as usize, 0);
            self.0.read_exact(&mut bytes)?;
        }
        *value = match tag {
            b'i' => Value::Integer(word.cast_signed()),
            b'r' => Value::Real(f64::from_bits(word)),
            b't' => Value::Text(bytes),
            b'b' => Value::Blob(bytes),
            _ => Value::Null,
        };
        Ok(())
    }
}
