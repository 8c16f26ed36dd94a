//! Linux's file leases, which are the one way to learn that no process is in the middle of writing a file.

// Neither the standard library nor rustix has these calls.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use libc::c_int;

/// The same on every architecture that Rust builds Linux programs for. The libc crate lacks it.
const F_SETSIG: c_int = 10;

/// While it is held, an `open` that conflicts with it waits. So hold it briefly.
pub struct Lease<'a>(&'a File);

pub enum Attempt<'a> {
    Held(Lease<'a>),
    /// Something else has the file open.
    InUse,
    /// The file system has no leases, or the file is another user's and the agent lacks `CAP_LEASE`.
    Unavailable,
}

/// Keeps writers out. `file` must be open for reading only.
pub fn against_writers(file: &File) -> Attempt<'_> {
    take(file, libc::F_RDLCK)
}

/// Keeps readers out too.
pub fn against_everyone(file: &File) -> Attempt<'_> {
    take(file, libc::F_WRLCK)
}

fn take(file: &File, kind: c_int) -> Attempt<'_> {
    // The holder is signalled when an `open` waits. The usual SIGIO would end the agent, and SIGURG is ignored.
    match fcntl(file, F_SETSIG, libc::SIGURG).and_then(|()| fcntl(file, libc::F_SETLEASE, kind)) {
        Ok(()) => Attempt::Held(Lease(file)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Attempt::InUse,
        Err(_) => Attempt::Unavailable,
    }
}

impl Drop for Lease<'_> {
    /// Closing the file is not enough: a child that is being started may share the descriptor.
    fn drop(&mut self) {
        let _ = fcntl(self.0, libc::F_SETLEASE, libc::F_UNLCK);
    }
}

fn fcntl(file: &File, command: c_int, argument: c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and both commands used here take a plain integer and touch no memory.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
