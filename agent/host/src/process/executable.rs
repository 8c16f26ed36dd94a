//! Finding a program's file, and the true cause where the kernel would only say "No such file" or "Exec format error".

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use rustix::fs::{Access, OFlags};

use super::Program;
use crate::user::may;

/// As much as the kernel reads to find a `#!` line.
const HEAD_BYTES: u64 = 256;
const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF"];
/// The endings of scripts that `sh` cannot run.
pub(crate) const OTHER_LANGUAGES: [&str; 13] =
    ["py", "pyz", "pl", "rb", "js", "mjs", "cjs", "ts", "php", "lua", "R", "jl", "tcl"];

pub struct Executable {
    pub path: PathBuf,
    /// It is text with no `#!` line, which a shell gives to `sh`.
    pub needs_shell: bool,
}

impl Executable {
    /// Looks with the rights of the user who will run it.
    pub fn of(program: &Program) -> anyhow::Result<Self> {
        match &program.user {
            Some(user) => user.acting(|| Self::look(program).with_context(|| format!("as {user}"))),
            None => Self::look(program),
        }
    }

    fn look(program: &Program) -> anyhow::Result<Self> {
        let cwd = &program.cwd;
        match may(Access::EXEC_OK, cwd) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("its folder {} cannot be entered: {error}", cwd.display())
            }
            _ => ensure!(cwd.is_dir(), "its folder {} does not exist", cwd.display()),
        }
        let name = &program.argv[0];
        let search = program.search_path();
        let path = find(name, &search, cwd).with_context(|| format!("{name} is missing or not executable"))?;
        // A binary may be run without the right to read it.
        let head = head(&path).unwrap_or_default();
        let shown = path.display();
        ensure!(
            !BYTE_ORDER_MARKS.iter().any(|mark| head.starts_with(mark)),
            "{shown} starts with a byte-order mark (BOM), where its #! line must be; save it as UTF-8 without one"
        );
        if let Some(line) = interpreter_line(&head) {
            check_interpreter(&line, &search, cwd).with_context(|| format!("the #! line of {shown}"))?;
            return Ok(Self { path, needs_shell: false });
        }
        let needs_shell = !head.is_empty() && !head.contains(&0) || path.metadata()?.len() == 0;
        if needs_shell {
            let is_foreign = path.extension().is_some_and(|end| OTHER_LANGUAGES.iter().any(|other| end == *other));
            ensure!(!is_foreign, "the #! line of {shown} is missing; add one, or start `argv` with its interpreter");
            ensure!(
                !head.windows(2).any(|pair| pair == b"\r\n"),
                "the #! line of {shown} is missing, and sh cannot read its CRLF line ends; save it with LF"
            );
        }
        Ok(Self { path, needs_shell })
    }
}

/// The file that a name leads to: through the folders of `search`, unless it has a slash.
pub(crate) fn find(name: &str, search: &OsStr, cwd: &Path) -> io::Result<PathBuf> {
    let runnable = |path: PathBuf| {
        may(Access::EXEC_OK, &path)?;
        if path.is_file() { Ok(path) } else { Err(ErrorKind::IsADirectory.into()) }
    };
    if name.contains('/') {
        return runnable(cwd.join(name));
    }
    let found = std::env::split_paths(search).find_map(|folder| runnable(cwd.join(folder).join(name)).ok());
    found.ok_or_else(|| rustix::io::Errno::NOENT.into())
}

pub(crate) fn head(path: &Path) -> io::Result<Vec<u8>> {
    // Without NONBLOCK, a named pipe put in its place would hang this.
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

/// What follows `#!`, up to the line feed.
pub(crate) fn interpreter_line(head: &[u8]) -> Option<String> {
    let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into_owned())
}

fn check_interpreter(line: &str, search: &OsStr, cwd: &Path) -> anyhow::Result<()> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let interpreter = *words.first().context("it names no interpreter")?;
    // These two read their own options, and pass over the carriage return.
    let is_tolerant = words.len() > 1 && ["perl", "ruby"].iter().any(|name| interpreter.contains(name));
    ensure!(
        !line.ends_with('\r') || is_tolerant,
        "it ends in a carriage return, since the file has CRLF line ends; save it with LF"
    );
    let missing = |name: &str| format!("its interpreter {name} is missing or not executable");
    may(Access::EXEC_OK, &cwd.join(interpreter)).with_context(|| missing(interpreter))?;
    if let [_, name] = words[..]
        && interpreter.ends_with("/env")
        && !name.starts_with('-')
    {
        find(name, search, cwd).with_context(|| missing(name))?;
    }
    Ok(())
}
