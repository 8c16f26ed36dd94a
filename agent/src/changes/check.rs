//! Running a file's `check` on the candidate, in a private folder where its litter does no harm.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use lantern_base::durable::{self, folder_of};
use lantern_base::names::ChangeId;
use lantern_base::span::Span;
use lantern_base::stop::Stop;
use lantern_host::lent_folder::LentFolder;
use lantern_host::process::Program;
use lantern_host::run_folder::SCRATCH_FOLDER;
use lantern_host::user::may;
use rustix::fs::Access;

use super::order::Candidate;
use super::{Changes, Step, service};
use crate::run_as;

const CHECK_LIMIT: Span = Span::seconds(120);

pub fn folder(home: &Path, change: &ChangeId) -> PathBuf {
    home.join("candidates").join(&**change)
}

pub fn run(changes: &Changes, change: &ChangeId, files: &[Candidate], stop: &Stop) -> anyhow::Result<()> {
    let folder = folder(&changes.home, change);
    let checked = lay_out(&folder, &files.iter().collect::<Vec<_>>()).and_then(|copies| {
        (changes.observer)(Step::CandidatesLaidOut);
        files.iter().zip(&copies).try_for_each(|(file, copy)| check(changes, change, files, file, copy, stop))
    });
    checked.and(durable::remove(&folder))
}

/// Files that will be neighbours are neighbours here too, so that one can import another.
fn lay_out(folder: &Path, files: &[&Candidate]) -> anyhow::Result<Vec<PathBuf>> {
    let copy = |file: &&Candidate| {
        let declared = &file.target.declared;
        let group = files.iter().position(|other| folder_of(&other.target.declared) == folder_of(declared));
        let copy = folder.join(group.unwrap_or(0).to_string()).join(declared.file_name().unwrap_or_default());
        let executable = fs::metadata(declared).map_or(0, |found| found.permissions().mode() & 0o100);
        durable::private_folder(folder_of(&copy))?;
        fs::write(&copy, &file.bytes)
            .and_then(|()| fs::set_permissions(&copy, fs::Permissions::from_mode(durable::PRIVATE | executable)))
            .with_context(|| format!("cannot write the candidate {}", copy.display()))?;
        Ok(copy)
    };
    files.iter().map(copy).collect()
}

fn check(
    changes: &Changes,
    change: &ChangeId,
    files: &[Candidate],
    file: &Candidate,
    copy: &Path,
    stop: &Stop,
) -> anyhow::Result<()> {
    let Some(argv) = &file.check else { return Ok(()) };
    let name = &file.target.name;
    let mut program = Program::new(argv, &changes.home);
    let assigned = run_as::assign(&mut program, file.user.as_deref(), &changes.home);
    assigned.with_context(|| format!("the check of {name}"))?;
    let judge = |mut program: Program, copy: &Path| {
        program.argv = program.argv.iter().map(|word| word.replace("{}", &copy.to_string_lossy())).collect();
        let ran = changes.commands.capture(&program, &stop.within(CHECK_LIMIT));
        stop.check()?;
        service::succeeds(ran).with_context(|| format!("the candidate for {name} failed its check"))
    };
    let Some(user) = program.user.clone() else { return judge(program, copy) };

    // Copies of its own, so that this user cannot change what a later check runs as root.
    let lent = LentFolder::create(&changes.home.join(SCRATCH_FOLDER).join(&**change), &user)?;
    lent.brief(&mut program);
    let copies = user.acting(|| {
        let others = files.iter().filter(|other| other.target != file.target && may_be_read(&other.target.declared));
        lay_out(&lent.out(), &[file].into_iter().chain(others).collect::<Vec<_>>())
    });
    let checked = copies.and_then(|copies| judge(program, &copies[0]));
    if let Err(cause) = lent.remove() {
        tracing::warn!(%change, "{cause:#}");
    }
    checked
}

/// Whether the acting user could read the live file, so that its candidate is no secret either.
fn may_be_read(live: &Path) -> bool {
    may(Access::READ_OK, live).err().is_none_or(|error| error.kind() == ErrorKind::NotFound)
}
