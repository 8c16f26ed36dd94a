//! Seeing that a held flag keeps its value, even against an edit that is put back at once.

use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use lantern_base::durable::folder_of;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::changes::detail::Target;
use crate::changes::read_target;
use crate::changes::reverse::shown;

/// An editor that saves a file leaves it missing or empty for an instant. So a flag that cannot be read, or has no
/// value, has moved only if it is so this many times running.
const CONFIRMATIONS: u32 = 10;
const BETWEEN_CONFIRMATIONS: Duration = Duration::from_millis(20);

/// What the flag is now, in words, unless that is `expected`.
pub fn other_than(target: &Target, expected: &Option<String>) -> Option<String> {
    let mut tries = 1;
    loop {
        match read_target(target) {
            Ok(found) if found == *expected => return None,
            Ok(found) if found.is_some() || tries == CONFIRMATIONS => return Some(shown(&found)),
            Err(cause) if tries == CONFIRMATIONS => return Some(format!("unreadable ({cause:#})")),
            _ => std::thread::sleep(BETWEEN_CONFIRMATIONS),
        }
        tries += 1;
    }
}

/// The kernel's word of each save of one file. Its folder is watched, since a save may replace the file.
pub struct Writes {
    /// `None` if the user has no watches left.
    events: Option<OwnedFd>,
    name: OsString,
}

impl Writes {
    pub fn to(path: &Path) -> Self {
        let saves = WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE;
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .and_then(|events| inotify::add_watch(&events, folder_of(path), saves).map(|_| events));
        let events = events.inspect_err(|cause| tracing::warn!("cannot watch {}: {cause}", path.display()));
        Self { events: events.ok(), name: path.file_name().unwrap_or_default().to_owned() }
    }

    /// Returns as soon as one comes. Without a watch, one may always have come.
    pub fn came_within(&self, patience: Duration) -> bool {
        let Some(events) = &self.events else {
            std::thread::sleep(patience);
            return true;
        };
        // Through the C library, so that a simulation can stand in for the wait.
        let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)], timeout);
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            // One without a name tells that events were lost.
            if event.file_name().is_none_or(|name| name.to_bytes() == self.name.as_bytes()) {
                return true;
            }
            if reader.is_buffer_empty() {
                break;
            }
        }
        false
    }
}
