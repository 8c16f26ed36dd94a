//! Giving up root between the fork and the exec.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Gid, Uid};
use rustix::io::FdFlags;
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::user::User;

/// The program starts as `user` in `cwd`, with neither root's terminal nor any descriptor that lantern inherited.
pub fn give_up(command: &mut Command, user: &User, cwd: &Path) -> std::io::Result<()> {
    let uid = Uid::from_raw(user.uid);
    let gid = Gid::from_raw(user.gid);
    let groups = user.group_ids();
    let cwd = CString::new(cwd.as_os_str().as_bytes())?;
    keep_descriptors_back()?;
    let become_user = move || {
        rustix::process::setsid()?;
        set_thread_groups(&groups)?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        // Only now, or root would carry the user past a folder that is closed to it.
        Ok(rustix::process::chdir(cwd.as_c_str())?)
    };
    // SAFETY: the closure makes plain system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(become_user) };
    Ok(())
}

fn keep_descriptors_back() -> std::io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let number = entry?.file_name().to_string_lossy().parse::<RawFd>().map_err(std::io::Error::other)?;
        if number > 2 {
            // SAFETY: it was just listed as open, and a supervisor has no other thread that could close it.
            rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC)?;
        }
    }
    Ok(())
}
