//! What well-known programs do with their arguments.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Shell,
    /// Runs the script that is its first operand.
    Interpreter,
    /// Takes its script from `-f`, and its operands are data.
    Filter,
    /// Runs the rest of its arguments as a command.
    Wrapper,
    /// The same, as the user whom they name.
    UserChanger,
    /// Runs recipes from the files and folders that it is given.
    Builder,
    /// Runs none of its arguments.
    Reader,
    Unknown,
}

const KINDS: [(Kind, &str); 7] = [
    (Kind::Shell, "sh bash dash ash ksh mksh zsh fish csh tcsh"),
    (Kind::Interpreter, "python pypy perl ruby node nodejs php lua luajit Rscript julia tclsh expect java pwsh"),
    (Kind::Filter, "awk gawk mawk sed"),
    (
        Kind::Wrapper,
        "env nice ionice nohup timeout stdbuf setsid flock chrt taskset time xargs busybox chronic prlimit",
    ),
    (Kind::UserChanger, "runuser su sudo doas setpriv gosu chpst systemd-run"),
    (Kind::Builder, "make just ninja cargo go npm npx yarn pnpm deno bun uv poetry pipenv conda pytest run-parts"),
    (
        Kind::Reader,
        "cat head tail wc grep egrep fgrep rg cut sort uniq diff cmp jq ls stat du df file test [ echo printf \
         readlink realpath basename dirname cksum md5sum sha1sum sha256sum sha512sum b2sum base gzip zcat cp mv rm \
         touch chmod chown tee pgrep pkill pidof systemctl journalctl",
    ),
];

/// Options of interpreters whose value is more code: a file, or folders of libraries.
pub const CODE_OPTIONS: [&str; 8] = ["-I", "-r", "--require", "--import", "-cp", "-classpath", "--rcfile", "-jar"];
/// Options of interpreters that take the place of a script.
pub const INLINE_OPTIONS: [&str; 5] = ["-c", "-m", "-e", "--eval", "-p"];
/// Variables that name code, or folders in which it is looked for.
pub const CODE_VARIABLES: [&str; 12] = [
    "PATH",
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
    "BASH_ENV",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "VIRTUAL_ENV",
    "NODE_PATH",
    "PERL5LIB",
    "RUBYLIB",
    "CLASSPATH",
];

impl Kind {
    pub fn of(program: &str) -> Self {
        let name = name_of(program);
        let known = KINDS.iter().find(|(_, names)| names.split_whitespace().any(|known| known == name));
        known.map_or(Self::Unknown, |(kind, _)| *kind)
    }
}

/// Without its folder and its version: `python` for `/usr/bin/python3.11`.
pub fn name_of(program: &str) -> &str {
    let name = Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}
