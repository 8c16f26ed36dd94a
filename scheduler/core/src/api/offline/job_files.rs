//! Reading job files outside the catalog, and writing a new one.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use lantern_base::durable::{TEMPORARY_PREFIX, folder_of};
use lantern_base::names::JobName;
use lantern_base::terminal::{Usage, usage};
use lantern_base::text;
use lantern_jobs::job::Job;

use crate::catalog::{EDITORS_OWN, JOBS_FOLDER, Scanner};
use crate::home;
use crate::settings::Settings;

/// One job, whatever is wrong with the others.
pub fn read_job(home: &Path, name: &str) -> anyhow::Result<Job> {
    let zone = Settings::load(home).usage()?.zone();
    let name: JobName = name.parse().usage()?;
    let path = home.join(JOBS_FOLDER).join(format!("{name}.toml"));
    if !path.exists() {
        return Err(usage(Scanner::new(home).usage()?.catalog.no_such_job(&name)));
    }
    text::read(&path).and_then(|text| Job::parse(name, &text, &zone)).usage()
}

/// By name, the texts of the job files in a laptop's home.
pub fn drafts(home: &Path) -> anyhow::Result<BTreeMap<String, String>> {
    let folder = home.join(JOBS_FOLDER);
    let mut drafts = BTreeMap::new();
    if !folder.exists() {
        return Ok(drafts);
    }
    for entry in std::fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".toml")
            && !name.starts_with(EDITORS_OWN)
        {
            drafts.insert(name.to_owned(), text::read(&entry.path()).usage()?);
        }
    }
    Ok(drafts)
}

/// Never replaces a file. Gives the new one's path.
pub fn write_job(home: &Path, name: &str, template: &str) -> anyhow::Result<PathBuf> {
    if !home::is_laptops(home) {
        Settings::load(home).usage()?;
    }
    let name: JobName = name.parse().usage()?;
    let path = home.join(JOBS_FOLDER).join(format!("{name}.toml"));
    // Written aside first, so that the coordinator never reads half a file.
    let write = || -> std::io::Result<()> {
        std::fs::create_dir_all(folder_of(&path))?;
        let mut draft = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder_of(&path))?;
        draft.write_all(template.replace("{name}", &name).as_bytes())?;
        Ok(draft.into_temp_path().persist_noclobber(&path)?)
    };
    match write() {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(usage(format!("{} already exists; edit it, or choose another name", path.display())));
        }
        written => written.with_context(|| format!("cannot create {}", path.display()))?,
    }
    Ok(path)
}
