//! Which files a job's rules rest on.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use lantern_base::config::resolve;
use rustix::fs::{Access, access};

use crate::chain::RowsFile;

const SCRIPT_ENDINGS: [&str; 12] = ["py", "sh", "bash", "r", "js", "mjs", "ts", "rb", "pl", "jl", "awk", "sql"];

/// The keys of a job that name files.
#[derive(Debug, Clone, Copy)]
pub struct Rules<'a> {
    pub frozen: &'a [String],
    pub baseline: Option<&'a RowsFile>,
    /// A program and its arguments.
    pub run: &'a [String],
}

/// The `frozen` files and folders and the baseline, which must exist, and the files in the home that `run` names.
pub fn paths(rules: Rules<'_>, home: &Path) -> Vec<PathBuf> {
    let named = rules.frozen.iter().map(Path::new).chain(rules.baseline.and_then(RowsFile::as_path));
    let mut paths: Vec<PathBuf> = named.map(|path| resolve(home, path)).collect();
    paths.extend(named_by(rules.run, home).into_iter().filter(|path| is_inside(home, path)));
    paths
}

/// A hash of each file that a judge's command rests on: those that it names in the home, and scripts anywhere.
pub fn program_hashes(argv: &[String], home: &Path) -> Vec<String> {
    let hash = |path: &Path| Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string());
    let is_text_program = |path: &Path| {
        let mut start = [0; 2];
        is_script(path) || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
    };
    let files = named_by(argv, home).into_iter().filter(|path| is_inside(home, path) || is_text_program(path));
    files.map(|path| hash(&path).unwrap_or_else(|error: std::io::Error| error.kind().to_string())).collect()
}

fn named_by(argv: &[String], home: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for argument in argv {
        let value = argument.split_once('=').map(|(_, value)| value);
        let after_flag = argument.strip_prefix('@').or_else(|| argument.strip_prefix('-')?.get(1..));
        let whole = [Some(argument.as_str()), value, after_flag].into_iter().flatten().map(|word| resolve(home, word));
        // Of the files inside a line of shell, only programs: the others may as well be what it writes.
        let words = argument.split(|c: char| c.is_whitespace() || "\"';&|()<>=`".contains(c));
        let programs = words.map(|word| resolve(home, word)).filter(|path| is_script(path) || is_executable(path));
        paths.extend(whole.chain(programs).filter(|path| path.is_file()));
    }
    paths
}

pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// A link in the home counts wherever it leads, and so does a file in the home by whatever way it is reached.
fn is_inside(home: &Path, path: &Path) -> bool {
    let really_inside = |path: &Path| {
        home.canonicalize().is_ok_and(|home| path.canonicalize().is_ok_and(|path| path.starts_with(home)))
    };
    let as_written =
        path.strip_prefix(home).is_ok_and(|rest| rest.components().all(|part| part != Component::ParentDir));
    as_written || really_inside(path) || path.parent().is_some_and(really_inside)
}
