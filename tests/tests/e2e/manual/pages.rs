//! Every example in the manual parses, and every link in it leads somewhere.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use lantern_agent::policy::Policy;
use lantern_core::settings::Settings;
use lantern_jobs::job::Job;

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

/// A fenced block, with the line that it starts on.
pub struct Block {
    line: usize,
    pub language: String,
    pub text: String,
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The Markdown files at the top, in `docs/` and in `deploy/`.
pub fn pages() -> Vec<Page> {
    let list = |folder: &Path| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = list(repository()).filter(|path| path.is_file()).collect();
    let mut folders = vec![repository().join("docs"), repository().join("deploy")];
    while let Some(folder) = folders.pop() {
        list(&folder).for_each(|path| if path.is_dir() { folders.push(path) } else { paths.push(path) });
    }
    paths.iter().filter(|path| path.extension().is_some_and(|end| end == "md")).map(|path| Page::read(path)).collect()
}

impl Page {
    pub fn named(name: &str) -> Self {
        Self::read(&repository().join("docs").join(name))
    }

    fn read(path: &Path) -> Self {
        Self { path: path.to_owned(), text: std::fs::read_to_string(path).unwrap() }
    }

    /// The lines outside fences, and the fenced blocks.
    fn split(&self) -> (Vec<&str>, Vec<Block>) {
        let mut prose = Vec::new();
        let mut blocks = Vec::new();
        let mut open = None::<Block>;
        for (index, line) in self.text.lines().enumerate() {
            match (line.trim().strip_prefix("```"), &mut open) {
                (Some(language), None) => {
                    open = Some(Block { line: index + 1, language: language.to_lowercase(), text: String::new() });
                }
                (Some(""), Some(_)) => blocks.extend(open.take()),
                (_, Some(block)) => block.text += &format!("{line}\n"),
                (None, None) => prose.push(line),
            }
        }
        assert!(open.is_none(), "{} has a fence that never closes", self.path.display());
        (prose, blocks)
    }

    pub fn blocks(&self) -> Vec<Block> {
        self.split().1
    }

    fn links(&self) -> Vec<String> {
        let outside_code = |line: &str| line.split('`').step_by(2).collect::<String>();
        let prose: Vec<String> = self.split().0.into_iter().map(outside_code).collect();
        let targets = prose.iter().flat_map(|line| line.split("](").skip(1).chain(line.split("src=\"").skip(1)));
        let targets = targets.filter_map(|rest| rest.split([')', ' ', '"']).next());
        targets.filter(|target| !target.contains(':')).map(String::from).collect()
    }

    fn anchors(&self) -> Vec<String> {
        let headings = self.split().0.into_iter().filter(|line| line.starts_with('#'));
        let slug = |heading: &str| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
        };
        headings.map(slug).collect()
    }

    fn follow(&self, link: &str) -> anyhow::Result<()> {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let path = if file.is_empty() { self.path.clone() } else { self.path.with_file_name(file) };
        ensure!(path.exists(), "there is no such file");
        ensure!(
            anchor.is_empty() || Self::read(&path).anchors().iter().any(|found| found == anchor),
            "no such heading"
        );
        Ok(())
    }
}

/// Parses an example as the file that its first line names.
fn parse(example: &str) -> anyhow::Result<()> {
    let comment =
        example.trim_start().strip_prefix("# ").context("its first line must be a comment naming its file")?;
    match comment.split_whitespace().next().unwrap_or_default() {
        "agent.toml" => Policy::parse(Path::new("/home"), example).map(drop),
        "lantern.toml" => Settings::parse(example).map(drop),
        file => match file.strip_prefix("jobs/").and_then(|name| name.strip_suffix(".toml")) {
            Some(name) => Job::parse(name.parse()?, example, &jiff::tz::TimeZone::UTC).map(drop),
            None => bail!("{file:?} is not agent.toml, lantern.toml or jobs/NAME.toml"),
        },
    }
}

#[test]
fn every_toml_example_parses_as_the_file_that_it_names() {
    let mut examples = 0;
    let mut faults = Vec::new();
    for page in pages() {
        for block in page.blocks().iter().filter(|block| block.language.trim().starts_with("toml")) {
            examples += 1;
            faults.extend(parse(&block.text).err().map(|e| format!("{}:{}: {e:#}", page.path.display(), block.line)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(examples > 10, "only {examples} examples were found");
}

#[test]
fn an_example_that_is_unnamed_or_wrong_is_refused() {
    parse("# agent.toml\nmax_runs = 1").unwrap();
    for wrong in
        ["max_runs = 1", "# The agent\n", "# agent.toml\nmax_run = 1", "# lantern.toml\nweb = 1", "# jobs/a.toml"]
    {
        assert!(parse(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn every_relative_link_leads_to_a_file_and_its_heading() {
    let mut links = 0;
    let mut faults = Vec::new();
    for page in pages() {
        for link in page.links() {
            links += 1;
            faults.extend(page.follow(&link).err().map(|cause| format!("{}: {link}: {cause}", page.path.display())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(links > 10, "only {links} links were found");
}

#[test]
fn links_in_code_are_passed_over_and_dead_ones_are_found() {
    let text = "# A `big` title\n[a](#a-big-title) [b](#other) `[c](code)` [d](gone.md) [e](https://example.org)\n";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("page.md"), text).unwrap();
    let page = Page::read(&folder.path().join("page.md"));
    assert_eq!(page.links().iter().map(|link| page.follow(link).is_ok()).collect::<Vec<_>>(), [true, false, false]);
}
