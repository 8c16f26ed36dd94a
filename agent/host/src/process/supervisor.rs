//! The supervisor process: starts one program at a time, relays its output and outlives its descendants.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags};

use super::executable::Executable;
use super::frames::{Frame, readable};
use super::{Exit, Inherits, Program, Stream, privileges, tree};

/// The program name that a supervisor is started under.
pub const NAME: &str = "lantern-supervisor";
const READ_BYTES: usize = 64 << 10;

/// Becomes a supervisor, and never returns, if this process was started as one.
pub fn supervise_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        std::process::exit(i32::from(serve().is_err()));
    }
}

fn serve() -> anyhow::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let mut socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    while let Ok(frame) = Frame::read(&mut socket) {
        // An order to end that crossed the end of its program is passed over.
        if let Frame::Run(program) = frame {
            let ended = keep(&program, &mut socket).map_err(|cause| format!("{cause:#}"));
            Frame::Ended(ended).write(&mut socket)?;
        }
    }
    Ok(())
}

fn keep(program: &Program, socket: &mut UnixStream) -> anyhow::Result<Exit> {
    let (pid, mut outputs) = start(program).with_context(|| format!("cannot start {}", program.argv[0]))?;
    let mut children = tree::Children::of(pid);
    // Kernels before 5.3 have no pidfd; there the timeout alone finds the exit.
    let mut exited = rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok();
    let mut pipes = if program.starts_daemons { Vec::new() } else { std::mem::take(&mut outputs) };
    let stopped = loop {
        let patience = Timespec::try_from(Duration::from_millis(if exited.is_some() { 500 } else { 5 }))?;
        let watched = pipes.iter().map(|(_, pipe)| pipe.as_fd()).chain([socket.as_fd()]);
        let mut watched: Vec<_> = (watched.chain(exited.as_ref().map(AsFd::as_fd)))
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
            .collect();
        let _ = rustix::event::poll(&mut watched, Some(&patience));
        let ready: Vec<bool> = watched.iter().map(|source| !source.revents().is_empty()).collect();
        if ready[pipes.len()] {
            // An order to stop and lantern's death mean the same.
            let Ok(Frame::Terminate) = Frame::read(socket) else { break true };
            children.terminate();
            // A shell ends at once, while its child may still be saving. So all are waited for.
            exited = None;
        }
        let mut ready = ready.into_iter();
        pipes.retain_mut(|(stream, pipe)| ready.next() != Some(true) || relay(*stream, pipe, socket));
        let some_are_left = children.reap();
        let is_over = if children.were_terminated() { !some_are_left } else { children.exit().is_some() };
        if is_over {
            break false;
        }
    };
    if stopped || !program.starts_daemons {
        children.end_all();
    }
    for (stream, file) in &mut outputs {
        let mut bytes = vec![0; READ_BYTES];
        let length = std::os::unix::fs::FileExt::read_at(file, &mut bytes, 0)?;
        Frame::Output(*stream, bytes[..length].to_vec()).write(socket)?;
    }
    for (stream, pipe) in &mut pipes {
        // Bounded, in case the pipe was passed to a process outside the tree.
        for _ in 0..64 {
            if !(readable(pipe, Duration::ZERO) && relay(*stream, pipe, socket)) {
                break;
            }
        }
    }
    children.exit().context("its processes could not be ended")
}

/// False once the pipe has ended.
fn relay(stream: Stream, pipe: &mut File, socket: &mut UnixStream) -> bool {
    let mut bytes = vec![0; READ_BYTES];
    let length = pipe.read(&mut bytes).unwrap_or(0);
    bytes.truncate(length);
    length > 0 && Frame::Output(stream, bytes).write(socket).is_ok()
}

fn start(program: &Program) -> anyhow::Result<(Pid, Vec<(Stream, File)>)> {
    let executable = Executable::of(program)?;
    let (ours, stdout) = channel(program)?;
    let mut outputs = vec![(Stream::Out, ours)];
    let stderr = if program.split_stderr {
        let (ours, stderr) = channel(program)?;
        outputs.push((Stream::Err, ours));
        stderr
    } else {
        stdout.try_clone()?
    };
    let mut command = Command::new(if executable.needs_shell { "/bin/sh".as_ref() } else { executable.path.as_path() });
    if executable.needs_shell {
        command.arg(&executable.path);
    } else {
        command.arg0(&program.argv[0]);
    }
    match &program.inherits {
        Inherits::AllBut(names) => names.iter().fold(&mut command, Command::env_remove),
        Inherits::Nothing => command.env_clear(),
    };
    command.args(&program.argv[1..]).envs(&program.env);
    match &program.user {
        None => _ = command.current_dir(&program.cwd).process_group(0),
        Some(user) => {
            // Or the program could not open /dev/stdout and /dev/stderr.
            fchown(&stdout, Some(user.uid), None)?;
            fchown(&stderr, Some(user.uid), None)?;
            privileges::give_up(&mut command, user, &program.cwd)?;
        }
    }
    command.stdin(input(&program.stdin)?).stdout(stdout).stderr(stderr);
    let child = match &program.sandbox {
        Some(sandbox) => sandbox.spawn(command)?,
        None => command.spawn()?,
    };
    Ok((Pid::from_child(&child), outputs))
}

/// A file in memory, since a pipe would block on a program that does not read it.
fn input(text: &str) -> std::io::Result<Stdio> {
    if text.is_empty() {
        return Ok(Stdio::null());
    }
    let mut file = File::from(rustix::fs::memfd_create("stdin", MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}

/// A daemon keeps its output open after the supervisor has gone, so it gets a nameless file: a pipe
/// would kill it at its next write.
fn channel(program: &Program) -> std::io::Result<(File, OwnedFd)> {
    if program.starts_daemons {
        let file = tempfile::tempfile()?;
        return Ok((file.try_clone()?, file.into()));
    }
    let (reader, writer) = std::io::pipe()?;
    Ok((OwnedFd::from(reader).into(), writer.into()))
}
