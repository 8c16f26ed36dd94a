//! The worked example in `deploy/piper`, and the few changes that fit it into a temporary folder and a few seconds.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../deploy/piper/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "bench/append-to-lantern.toml",
    "bench/jobs/antecedent-fires.toml",
    "bench/jobs/antecedent-judged.toml",
    "bench/jobs/antecedent-score.toml",
    "bench/jobs/card-counts.toml",
    "bench/jobs/curiosity-queue.toml",
    "bench/jobs/delayed-readout.toml",
    "bench/jobs/evidence-card.toml",
    "bench/jobs/insight-check.toml",
    "bench/jobs/insight-verifier.toml",
    "bench/jobs/memory-growth.toml",
    "bench/jobs/memory-sample.toml",
    "bench/jobs/monday.toml",
    "bench/jobs/outcome-labels.toml",
    "bench/jobs/recent-events.toml",
    "bench/jobs/retire.toml",
    "bench/jobs/trial.toml",
    "bench/jobs/worker-results.toml",
    "bench/judges/antecedents.sh",
    "bench/judges/keywords.sh",
    "bench/sealed/PREREG.md",
    "bench/sealed/ask.sh",
    "bench/sealed/card/PREREG.md",
    "bench/sealed/card/ask.sh",
    "bench/sealed/card/simulated-answers.csv",
    "bench/sealed/pre.csv",
    "bench/sealed/score.sh",
    "bench/sealed/simulated-answers.csv",
    "bench/sealed/weights.csv",
    "firefly/agent.toml",
    "firefly/service.sh",
];
const SETTINGS: &str = "bench/append-to-lantern.toml";

/// A file, the text to look for in it, and what takes its place.
type Edit<'a> = (&'a str, &'a str, &'a str);

const SHORTENED: &[Edit<'static>] = &[
    ("bench/jobs/curiosity-queue.toml", r#"cron = "0 7 * * *""#, r#"cron = "*/2 * * * * *""#),
    ("bench/jobs/delayed-readout.toml", r#"delay = "24h""#, r#"delay = "1s""#),
    ("bench/jobs/delayed-readout.toml", "window = \"03:30-05:00\"\n", ""),
    ("bench/jobs/antecedent-fires.toml", r#"delay = "2d""#, r#"delay = "1s""#),
    ("bench/jobs/antecedent-judged.toml", r#"delay = "7d""#, r#"delay = "1500ms""#),
    ("bench/jobs/antecedent-score.toml", r#"delay = "7d""#, r#"delay = "1500ms""#),
    ("firefly/agent.toml", r#"quiet = "10s""#, r#"quiet = "200ms""#),
    ("firefly/agent.toml", r#"health_hold = "5s""#, r#"health_hold = "200ms""#),
];

/// Writes the example into `bench/` and `firefly/` under `root`, after `lantern init` has made the first.
pub fn install(root: &Path, piper: &Path, telegram_url: &str) -> anyhow::Result<()> {
    // JSON's escapes are valid in a TOML string. The closing quote is the example's own.
    let quoted = serde_json::to_string(piper)?;
    let prefix = &quoted[..quoted.len() - 1];
    let local = [
        ("firefly/agent.toml", "\"/srv/piper", prefix),
        (SETTINGS, "https://api.telegram.org", telegram_url),
        (SETTINGS, "# operators = ", "operators = "),
    ];
    for (name, text) in edited(&[SHORTENED, &local].concat())? {
        if name == SETTINGS {
            let settings = std::fs::File::options().append(true).open(root.join("bench/lantern.toml"));
            settings.and_then(|mut file| file.write_all(text.as_bytes())).context("cannot add to lantern.toml")?;
        } else {
            super::files::put(&root.join(name), &text)?;
        }
    }
    Ok(())
}

fn edited(edits: &[Edit<'_>]) -> anyhow::Result<Vec<(&'static str, String)>> {
    let mut files: Vec<_> = FILES.iter().map(|(name, text)| (*name, (*text).to_owned())).collect();
    for (name, old, new) in edits {
        let (_, text) = files.iter_mut().find(|(known, _)| known == name).with_context(|| format!("no file {name}"))?;
        ensure!(text.contains(old), "deploy/piper/{name} no longer holds {old:?}; update the demo's edits to match");
        *text = text.replace(old, new);
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use lantern_agent::policy::Policy;
    use lantern_jobs::job::Job;

    use super::*;

    #[test]
    fn an_edit_that_matches_nothing_is_an_error() {
        let error = edited(&[("firefly/agent.toml", "quiet = \"11s\"", "")]).unwrap_err();
        assert!(error.to_string().contains("firefly/agent.toml no longer holds"), "{error}");
    }

    #[test]
    fn the_example_is_valid_before_any_edit() {
        for (path, text) in FILES {
            if let Some(name) = path.strip_prefix("bench/jobs/").and_then(|name| name.strip_suffix(".toml")) {
                Job::parse(name.parse().unwrap(), text, &TimeZone::UTC).unwrap();
            } else if *path == SETTINGS {
                lantern_core::settings::Settings::parse(text).unwrap();
            } else if *path == "firefly/agent.toml" {
                Policy::parse(Path::new("/var/lib/lantern-agent"), text).unwrap();
            }
        }
    }

    #[test]
    fn every_file_of_the_example_is_in_the_demo() {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/piper");
        let mut pending = vec![example.join("bench"), example.join("firefly")];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else {
                assert!(FILES.iter().any(|(name, _)| example.join(name) == path), "{} is left out", path.display());
            }
        }
    }
}
