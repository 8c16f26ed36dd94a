//! The manual mentions every command, flag and configuration key that the programs have.

use std::collections::BTreeSet;

use lantern_tests::{Lab, Machine};
use serde_json::Value;

use super::pages::{Page, pages};

/// Each command's words and its flags, as `--help` lists them.
pub fn commands(machine: &Machine, words: &[&str]) -> Vec<(String, Vec<String>)> {
    let help = machine.cli(&[words, &["-h"]].concat()).ok().text();
    let section = |title: &'static str| {
        help.lines().skip_while(move |line| *line != title).skip(1).take_while(|line| !line.is_empty())
    };
    let flags = section("Options:").filter_map(|line| line.split_whitespace().take(2).find(|w| w.starts_with("--")));
    let mut found = vec![(words.join(" "), flags.map(String::from).collect())];
    let inner = section("Commands:").filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in inner.filter(|name| !["", "help"].contains(name)) {
        found.extend(commands(machine, &[words, &[name]].concat()));
    }
    found
}

#[test]
fn every_command_has_a_row_that_names_its_flags() {
    let lab = Lab::empty();
    let page = Page::named("commands.md").text;
    let (bench_part, agent_part) = page.split_once("\n## lantern-agent").unwrap();
    let mut missing = Vec::new();
    for (machine, part) in [(&lab.bench, bench_part), (&lab.agent, agent_part)] {
        let all = commands(machine, &[]);
        let ((_, everywhere), commands) = all.split_first().unwrap();
        assert!(commands.iter().any(|(name, flags)| name == "join" && flags.contains(&"--to".into())), "{all:?}");
        missing.extend(everywhere.iter().filter(|flag| !page.contains(*flag)).cloned());
        for (name, flags) in commands {
            let names_it = |line: &&str| line.contains(&format!("| `{name}`")) || line.contains(&format!("| `{name} "));
            let rows: String = part.lines().filter(names_it).collect();
            let own = flags.iter().filter(|flag| !everywhere.contains(flag));
            missing.extend(rows.is_empty().then(|| name.clone()));
            missing.extend(own.filter(|flag| !rows.contains(*flag)).map(|flag| format!("{name} {flag}")));
        }
    }
    assert!(missing.is_empty(), "docs/commands.md lacks {missing:?}");
}

fn keys(schema: &Value, found: &mut BTreeSet<String>) {
    match schema {
        Value::Array(items) => items.iter().for_each(|item| keys(item, found)),
        Value::Object(entries) => {
            found.extend(schema["properties"].as_object().into_iter().flat_map(|table| table.keys().cloned()));
            entries.values().for_each(|inner| keys(inner, found));
        }
        _ => {}
    }
}

#[test]
fn every_configuration_key_is_in_the_manual() {
    let lab = Lab::empty();
    let reference = Page::named("configuration.md").text;
    let manual: String = pages().into_iter().map(|page| page.text).collect();
    for (file, text) in [("job", &manual), ("agent", &reference), ("lantern", &reference)] {
        let mut found = BTreeSet::new();
        keys(&lab.json(&["schema", file]), &mut found);
        assert!(found.len() > 20, "{found:?}");
        let spellings = |key: &str| {
            [("`", "`"), ("[", "]"), ("[", "."), (".", "]"), (".", "`"), ("\n", " = "), ("{ ", " = "), (", ", " = ")]
                .map(|(before, after)| format!("{before}{key}{after}"))
        };
        found.retain(|key| !spellings(key).iter().any(|spelling| text.contains(spelling)));
        assert!(found.is_empty(), "the manual lacks these keys of the {file} file: {found:?}");
    }
}
