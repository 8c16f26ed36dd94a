//! Finding in the afternoon what would stop a readout at night, without running its program.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lantern_base::config::resolve;

use super::Spec;
use super::answers::Answers;
use super::spot::Sources;
use crate::chain::RowsFile;
use crate::freeze::{is_executable, is_script};
use crate::headline::Statistic;
use crate::rows::Source;

/// Checks that the baseline reads and could be scored, and that `run` and `rehearse` can start.
pub fn rehearse(spec: &Spec, home: &Path) -> anyhow::Result<()> {
    // Which run's file it will be is only known when the readout runs.
    if let Some(baseline) = spec.baseline.as_ref().and_then(RowsFile::as_path) {
        check_baseline(spec, &resolve(home, baseline)).context("the baseline is not usable")?;
    }
    for (key, argv) in [("run", &spec.run), ("rehearse", &spec.rehearse)] {
        check_program(argv, home).with_context(|| format!("the program in `{key}` cannot start"))?;
    }
    Ok(())
}

fn check_baseline(spec: &Spec, path: &Path) -> anyhow::Result<()> {
    if spec.statistic == Statistic::External {
        return path.metadata().map(drop).with_context(|| format!("cannot read {}", path.display()));
    }
    let mut answers = Answers::new(spec, Sources { baseline: Some(Source::File(path)), run: None });
    answers.read_baseline()?;
    ensure!(answers.baseline.rows > 0, "{} has no rows; fill it, or remove `baseline`", path.display());
    answers.flaw().map_or(Ok(()), |reason| bail!("every run would be void: {reason}"))
}

fn check_program(argv: &[String], home: &Path) -> anyhow::Result<()> {
    let Some((program, arguments)) = argv.split_first() else { return Ok(()) };
    let path = locate(program, home)?;
    check_interpreter(&path, home).with_context(|| path.display().to_string())?;
    // In ["python3", "score.py"] the program that matters is the second word.
    let script = arguments.iter().find(|word| !word.starts_with('-')).filter(|word| !word.contains([' ', '$', '=']));
    if let Some(script) = script.map(|word| resolve(home, word)).filter(|script| is_script(script))
        && is_interpreter(&path)
    {
        File::open(&script).with_context(|| format!("cannot read its script {}", script.display()))?;
    }
    Ok(())
}

fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    ["python", "sh", "bash", "dash", "zsh", "node", "Rscript", "ruby", "perl", "julia"].contains(&name)
}

/// The file that starting `program` in the home would run.
fn locate(program: &str, home: &Path) -> anyhow::Result<PathBuf> {
    let in_home = resolve(home, program);
    let remedy = if program.contains(' ') {
        "give each argument as its own item of the list"
    } else {
        "install it, or fix the name"
    };
    if program.contains('/') {
        ensure!(in_home.exists(), "{} does not exist; {remedy}", in_home.display());
        ensure!(in_home.is_file(), "{} is not a file; name the program itself", in_home.display());
        ensure!(is_executable(&in_home), "{0} is not executable; run chmod +x {0}", in_home.display());
        return Ok(in_home);
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let found =
        std::env::split_paths(&folders).map(|folder| home.join(folder).join(program)).find(|path| is_executable(path));
    found.with_context(|| {
        if in_home.is_file() {
            format!("{program:?} is not on PATH; write \"./{program}\" for the file in the home")
        } else {
            format!("{program:?} is not on PATH; {remedy}")
        }
    })
}

/// Reads a `#!` line as the kernel does.
fn check_interpreter(program: &Path, home: &Path) -> anyhow::Result<()> {
    let mut start = Vec::new();
    // A compiled program need not be readable to be run.
    let Ok(file) = File::open(program) else { return Ok(()) };
    file.take(256).read_to_end(&mut start)?;
    let Some(rest) = start.strip_prefix(b"#!") else {
        ensure!(!start.starts_with(b"\xEF\xBB\xBF"), "a byte-order mark hides its #! line; save it without one");
        // Text with no such line is given to `sh`.
        let is_for_sh = program.extension().is_none_or(|ending| ending == "sh") || !is_script(program);
        let has_crlf = start.windows(2).any(|pair| pair == b"\r\n");
        ensure!(
            start.contains(&0) || is_for_sh && !has_crlf,
            "it has no #! line; start it with one, such as #!/bin/sh"
        );
        return Ok(());
    };
    let text = String::from_utf8_lossy(rest);
    let line = text.split('\n').next().unwrap_or_default();
    ensure!(!line.ends_with('\r'), "its #! line ends in CRLF; save it with Unix line ends");
    let mut words = line.split_whitespace();
    let interpreter = words.next().context("its #! line names no interpreter; add one, as in #!/bin/sh")?;
    ensure!(
        is_executable(&home.join(interpreter)),
        "its interpreter {interpreter} is missing; install it, or fix the #! line"
    );
    if Path::new(interpreter).ends_with("env") {
        let words: Vec<&str> = words.collect();
        let named = match words[..] {
            [name] => Some(name),
            ["-S", ref split @ ..] => split.iter().copied().find(|word| !word.contains('=')),
            [first, ..] if !first.starts_with('-') => {
                bail!("env takes the rest of its #! line as one name; use env -S")
            }
            _ => None,
        };
        if let Some(name) = named.filter(|name| !name.starts_with('-')) {
            locate(name, home).context("its interpreter is missing")?;
        }
    }
    Ok(())
}
