//! A flag's `key` as a path of names, and following it through nested tables.

use anyhow::{Context, ensure};

/// Dots separate the names, except within double quotes.
pub fn names(key: &str) -> anyhow::Result<Vec<String>> {
    let malformed = || format!("{key:?} is not names with dots between them; correct the flag's `key`");
    let mut names = Vec::new();
    let mut rest = key;
    loop {
        let (name, tail) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').with_context(malformed)?,
            None => rest.split_at(rest.find('.').unwrap_or(rest.len())),
        };
        ensure!(!name.is_empty() && !name.contains(char::is_control), malformed());
        names.push(name.to_owned());
        if tail.is_empty() {
            return Ok(names);
        }
        rest = tail.strip_prefix('.').with_context(malformed)?;
    }
}

/// The part of a path that a file has.
pub struct Trail<Step> {
    pub steps: Vec<Step>,
    /// The names that are still to be made.
    pub missing: Vec<String>,
}

/// Goes as far as the file allows. A name in the file may have dots of its own, and so take up several of `names`.
/// `child` looks a name up below a step, or at the top.
pub fn follow<Step>(names: &[String], child: &impl Fn(Option<&Step>, &str) -> Option<Step>) -> Trail<Step> {
    follow_from(None, names, child)
}

fn follow_from<Step>(
    from: Option<&Step>,
    names: &[String],
    child: &impl Fn(Option<&Step>, &str) -> Option<Step>,
) -> Trail<Step> {
    let mut best = Trail { steps: Vec::new(), missing: names.to_vec() };
    for taken in 1..=names.len() {
        let Some(step) = child(from, &names[..taken].join(".")) else { continue };
        let mut trail = follow_from(Some(&step), &names[taken..], child);
        if trail.missing.len() < best.missing.len() {
            trail.steps.insert(0, step);
            best = trail;
        }
    }
    best
}

/// The path of `name` below `parent`, which is empty at the top.
pub fn below(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}
