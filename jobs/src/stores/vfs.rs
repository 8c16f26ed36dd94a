//! The SQLite VFS of a job's connection. It reads a snapshot where it lies, and keeps temporary files within the
//! job's budget. Any other file goes to the default VFS.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Arc, LazyLock};
use std::{io, ptr, slice};

use anyhow::ensure;
use parking_lot::Mutex;
use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use super::Image;
use super::spill::SpillFile;

const NAME: &CStr = c"lantern";
const PREFIX: &str = "/lantern-vault/";

static MOUNTS: Mutex<BTreeMap<String, Arc<dyn Image>>> = Mutex::new(BTreeMap::new());
static REGISTERED: LazyLock<bool> = LazyLock::new(register);

pub fn name() -> anyhow::Result<&'static str> {
    ensure!(*REGISTERED, "SQLite refused the VFS that reads snapshots");
    Ok(NAME.to_str()?)
}

/// An image under a random name, so that one job's SQL cannot guess at another's snapshot.
pub struct Mount {
    path: String,
    vfs: &'static str,
}

impl Mount {
    pub fn new(image: Arc<dyn Image>) -> anyhow::Result<Self> {
        let mount = Self { path: format!("{PREFIX}{}", lantern_base::names::random_hex(16)), vfs: name()? };
        MOUNTS.lock().insert(mount.path.clone(), image);
        Ok(mount)
    }

    pub fn uri(&self) -> String {
        format!("file:{}?vfs={}&mode=ro&immutable=1", self.path, self.vfs)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        MOUNTS.lock().remove(&self.path);
    }
}

fn register() -> bool {
    // SAFETY: the default VFS is static. Its methods other than `xOpen` use nothing from the struct
    // that they are given, so a copy can share them. The copy is never freed.
    unsafe {
        let default = ffi::sqlite3_vfs_find(ptr::null());
        let Some(&original) = default.as_ref() else { return false };
        let ours = sqlite3_vfs {
            szOsFile: original.szOsFile.max(size_of::<OpenFile>() as c_int),
            pNext: ptr::null_mut(),
            zName: NAME.as_ptr(),
            pAppData: default.cast(),
            xOpen: Some(open),
            ..original
        };
        ffi::sqlite3_vfs_register(Box::into_raw(Box::new(ours)), 0) == ffi::SQLITE_OK
    }
}

#[repr(C)]
struct OpenFile {
    base: sqlite3_file,
    backing: Backing,
}

enum Backing {
    Snapshot(Arc<dyn Image>),
    Spill(SpillFile),
}

impl Backing {
    fn bytes(&self) -> u64 {
        match self {
            Self::Snapshot(image) => image.bytes(),
            Self::Spill(file) => file.bytes(),
        }
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> c_int {
        let present = self.bytes().saturating_sub(offset).min(buffer.len() as u64) as usize;
        let whole = if present < buffer.len() { ffi::SQLITE_IOERR_SHORT_READ } else { ffi::SQLITE_OK };
        match self {
            _ if present == 0 => whole,
            Self::Spill(file) => {
                file.read_at(&mut buffer[..present], offset).map_or(ffi::SQLITE_IOERR_READ, |()| whole)
            }
            Self::Snapshot(image) => match image.read_at(&mut buffer[..present], offset) {
                Ok(()) => whole,
                Err(error) => {
                    tracing::error!("{error:#}");
                    ffi::SQLITE_IOERR_CORRUPTFS
                }
            },
        }
    }

    fn change(&mut self, change: impl FnOnce(&mut SpillFile) -> io::Result<()>) -> c_int {
        let Self::Spill(file) = self else { return ffi::SQLITE_READONLY };
        match change(file) {
            Ok(()) => ffi::SQLITE_OK,
            Err(error) if error.kind() == io::ErrorKind::StorageFull => ffi::SQLITE_FULL,
            Err(_) => ffi::SQLITE_IOERR_WRITE,
        }
    }
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: SQLite passes our VFS, a string or null, `szOsFile` aligned bytes, and an int or null.
    unsafe {
        let path = (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy());
        let backing = match path {
            None => SpillFile::create().ok().map(Backing::Spill),
            Some(path) if path.starts_with(PREFIX) => MOUNTS.lock().get(&*path).cloned().map(Backing::Snapshot),
            Some(_) => {
                let default = (*vfs).pAppData.cast::<sqlite3_vfs>();
                let Some(open) = (*default).xOpen else { return ffi::SQLITE_CANTOPEN };
                return open(default, name, file, flags, out_flags);
            }
        };
        let Some(backing) = backing else {
            (*file).pMethods = ptr::null();
            return ffi::SQLITE_CANTOPEN;
        };
        if let Some(out_flags) = out_flags.as_mut() {
            *out_flags = if matches!(backing, Backing::Spill(_)) { flags } else { ffi::SQLITE_OPEN_READONLY };
        }
        file.cast::<OpenFile>().write(OpenFile { base: sqlite3_file { pMethods: &METHODS }, backing });
        ffi::SQLITE_OK
    }
}

/// Nobody else changes either kind of file, and neither outlives the process, so there is nothing to lock or sync.
static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 1,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(do_nothing),
    xFileSize: Some(size),
    xLock: Some(do_nothing),
    xUnlock: Some(do_nothing),
    xCheckReservedLock: Some(never_reserved),
    xFileControl: Some(no_controls),
    xSectorSize: None,
    xDeviceCharacteristics: Some(no_characteristics),
    xShmMap: None,
    xShmLock: None,
    xShmBarrier: None,
    xShmUnmap: None,
    xFetch: None,
    xUnfetch: None,
};

/// # Safety
///
/// `open` must have written the file, and one thread must use it at a time. SQLite sees to both.
unsafe fn backing<'f>(file: *mut sqlite3_file) -> &'f mut Backing {
    // SAFETY: as above.
    unsafe { &mut (*file.cast::<OpenFile>()).backing }
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `open` wrote it, and SQLite closes it once.
    unsafe { file.cast::<OpenFile>().drop_in_place() };
    ffi::SQLITE_OK
}

unsafe extern "C" fn read(file: *mut sqlite3_file, buffer: *mut c_void, length: c_int, offset: i64) -> c_int {
    let (Ok(length), Ok(offset)) = (usize::try_from(length), u64::try_from(offset)) else {
        return ffi::SQLITE_IOERR_READ;
    };
    // SAFETY: the buffer has this length. It is zeroed first, both to initialise it and because a short read must end
    // in zeros.
    unsafe {
        buffer.cast::<u8>().write_bytes(0, length);
        backing(file).read(slice::from_raw_parts_mut(buffer.cast(), length), offset)
    }
}

unsafe extern "C" fn write(file: *mut sqlite3_file, data: *const c_void, length: c_int, offset: i64) -> c_int {
    let (Ok(length), Ok(offset)) = (usize::try_from(length), u64::try_from(offset)) else {
        return ffi::SQLITE_IOERR_WRITE;
    };
    // SAFETY: the data has this length.
    unsafe { backing(file).change(|spill| spill.write_at(slice::from_raw_parts(data.cast(), length), offset)) }
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, bytes: i64) -> c_int {
    let Ok(bytes) = u64::try_from(bytes) else { return ffi::SQLITE_IOERR_TRUNCATE };
    // SAFETY: SQLite passes an open file.
    unsafe { backing(file).change(|spill| spill.resize(bytes)) }
}

unsafe extern "C" fn size(file: *mut sqlite3_file, bytes: *mut i64) -> c_int {
    // SAFETY: SQLite passes an open file, and a place for the answer.
    unsafe { bytes.write(backing(file).bytes() as i64) };
    ffi::SQLITE_OK
}

unsafe extern "C" fn never_reserved(_: *mut sqlite3_file, reserved: *mut c_int) -> c_int {
    // SAFETY: SQLite passes a place for the answer.
    unsafe { reserved.write(0) };
    ffi::SQLITE_OK
}

extern "C" fn do_nothing(_: *mut sqlite3_file, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

extern "C" fn no_controls(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

extern "C" fn no_characteristics(_: *mut sqlite3_file) -> c_int {
    0
}
