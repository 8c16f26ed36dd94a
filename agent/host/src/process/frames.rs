//! The messages between lantern and a supervisor: a tag, a length and that many bytes.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{Exit, Program, Stream};

pub enum Frame {
    Run(Box<Program>),
    /// Asks the processes to end, and leaves them to it.
    Terminate,
    /// Ends them.
    Stop,
    Output(Stream, Vec<u8>),
    /// The exit, or why the program could not start.
    Ended(Result<Exit, String>),
}

impl Frame {
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let mut frame = vec![0; 5];
        frame[0] = match self {
            Self::Run(program) => serde_json::to_writer(&mut frame, program).map(|()| b'r')?,
            Self::Terminate => b't',
            Self::Stop => b's',
            Self::Output(stream, bytes) => {
                frame.extend_from_slice(bytes);
                if *stream == Stream::Out { b'1' } else { b'2' }
            }
            Self::Ended(ended) => serde_json::to_writer(&mut frame, ended).map(|()| b'e')?,
        };
        let length = u32::try_from(frame.len() - 5).map_err(io::Error::other)?;
        frame[1..5].copy_from_slice(&length.to_le_bytes());
        to.write_all(&frame)
    }

    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut head = [0; 5];
        from.read_exact(&mut head)?;
        let [tag, length @ ..] = head;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        from.read_exact(&mut body)?;
        Ok(match tag {
            b'r' => Self::Run(serde_json::from_slice(&body)?),
            b't' => Self::Terminate,
            b's' => Self::Stop,
            b'1' => Self::Output(Stream::Out, body),
            b'2' => Self::Output(Stream::Err, body),
            b'e' => Self::Ended(serde_json::from_slice(&body)?),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        })
    }
}

/// Waits until there is something to read, or the other end has closed.
pub fn readable(source: &impl AsFd, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).ok();
    rustix::event::poll(&mut [PollFd::new(source, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}
