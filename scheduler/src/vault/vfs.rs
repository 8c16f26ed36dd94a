//! An SQLite VFS through which a connection reads a snapshot where it lies. Any other file, such as
//! a sorter's temporary one, goes to the default VFS.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Arc, LazyLock, Weak};
use std::{ptr, slice};

use anyhow::ensure;
use parking_lot::Mutex;
use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use super::reader::Image;

const NAME: &CStr = c"lantern-vault";
const PREFIX: &str = "/lantern-vault/";

static MOUNTS: Mutex<BTreeMap<String, Weak<Mount>>> = Mutex::new(BTreeMap::new());
static REGISTERED: LazyLock<bool> = LazyLock::new(register);

/// An image under a random name, so that one job's SQL cannot guess at another's snapshot.
pub struct Mount {
    path: String,
    open: Box<dyn Fn() -> Box<dyn Image> + Send + Sync>,
}

impl Mount {
    pub fn new(open: impl Fn() -> Box<dyn Image> + Send + Sync + 'static) -> Arc<Self> {
        let path = format!("{PREFIX}{}", lantern_base::names::random_hex(16));
        let mount = Arc::new(Self { path: path.clone(), open: Box::new(open) });
        MOUNTS.lock().insert(path, Arc::downgrade(&mount));
        mount
    }

    pub fn open(&self) -> Box<dyn Image> {
        (self.open)()
    }

    pub fn uri(&self) -> anyhow::Result<String> {
        ensure!(*REGISTERED, "SQLite refused the VFS that reads snapshots");
        Ok(format!("file:{}?vfs={}&mode=ro&immutable=1", self.path, NAME.to_string_lossy()))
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
    image: Box<dyn Image>,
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
        let Some(path) = path.filter(|path| path.starts_with(PREFIX)) else {
            let default = (*vfs).pAppData.cast::<sqlite3_vfs>();
            return (*default).xOpen.map_or(ffi::SQLITE_CANTOPEN, |open| open(default, name, file, flags, out_flags));
        };
        let mount = MOUNTS.lock().get(&*path).and_then(Weak::upgrade);
        let Some(mount) = mount else {
            (*file).pMethods = ptr::null();
            return ffi::SQLITE_CANTOPEN;
        };
        file.cast::<OpenFile>().write(OpenFile { base: sqlite3_file { pMethods: &METHODS }, image: mount.open() });
        if let Some(out_flags) = out_flags.as_mut() {
            *out_flags = ffi::SQLITE_OPEN_READONLY;
        }
        ffi::SQLITE_OK
    }
}

static METHODS: sqlite3_io_methods = sqlite3_io_methods {
    iVersion: 1,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(refuse_write),
    xTruncate: Some(refuse_truncate),
    xSync: Some(do_nothing),
    xFileSize: Some(size),
    xLock: Some(do_nothing),
    xUnlock: Some(do_nothing),
    xCheckReservedLock: Some(never_reserved),
    xFileControl: Some(no_controls),
    xSectorSize: None,
    xDeviceCharacteristics: Some(immutable),
    xShmMap: None,
    xShmLock: None,
    xShmBarrier: None,
    xShmUnmap: None,
    xFetch: None,
    xUnfetch: None,
};

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `open` wrote it, and SQLite closes it once.
    unsafe { file.cast::<OpenFile>().drop_in_place() };
    ffi::SQLITE_OK
}

unsafe extern "C" fn read(file: *mut sqlite3_file, buffer: *mut c_void, length: c_int, offset: i64) -> c_int {
    let (Ok(length), Ok(offset)) = (usize::try_from(length), u64::try_from(offset)) else {
        return ffi::SQLITE_IOERR_READ;
    };
    // SAFETY: `open` wrote the file, one thread uses it at a time, and the buffer has this length.
    // It is zeroed first, both to initialise it and because a short read must end in zeros.
    let (image, buffer) = unsafe {
        buffer.cast::<u8>().write_bytes(0, length);
        (&mut (*file.cast::<OpenFile>()).image, slice::from_raw_parts_mut(buffer.cast::<u8>(), length))
    };
    let present = image.bytes().saturating_sub(offset).min(length as u64) as usize;
    if present > 0
        && let Err(error) = image.read_at(&mut buffer[..present], offset)
    {
        tracing::error!("{error:#}");
        return ffi::SQLITE_IOERR_CORRUPTFS;
    }
    if present < length { ffi::SQLITE_IOERR_SHORT_READ } else { ffi::SQLITE_OK }
}

unsafe extern "C" fn size(file: *mut sqlite3_file, bytes: *mut i64) -> c_int {
    // SAFETY: `open` wrote the file, and SQLite passes a place for the answer.
    unsafe { bytes.write((*file.cast::<OpenFile>()).image.bytes() as i64) };
    ffi::SQLITE_OK
}

unsafe extern "C" fn never_reserved(_: *mut sqlite3_file, reserved: *mut c_int) -> c_int {
    // SAFETY: SQLite passes a place for the answer.
    unsafe { reserved.write(0) };
    ffi::SQLITE_OK
}

extern "C" fn refuse_write(_: *mut sqlite3_file, _: *const c_void, _: c_int, _: i64) -> c_int {
    ffi::SQLITE_READONLY
}

extern "C" fn refuse_truncate(_: *mut sqlite3_file, _: i64) -> c_int {
    ffi::SQLITE_READONLY
}

extern "C" fn do_nothing(_: *mut sqlite3_file, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

extern "C" fn no_controls(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

extern "C" fn immutable(_: *mut sqlite3_file) -> c_int {
    ffi::SQLITE_IOCAP_IMMUTABLE
}
