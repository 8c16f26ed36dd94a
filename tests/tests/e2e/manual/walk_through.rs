//! The walk-through works when it is followed word for word.

use std::process::Command;

use lantern_tests::{AGENT, Background, Lab, Program, wait_for};

use super::pages::Page;

/// Someone who types the page into a shell in the lab's folder, where its two homes are the lab's.
struct Reader {
    lab: Lab,
    /// Each line gets a shell of its own, so these go before it.
    exports: String,
    /// What the latest `sh` block printed.
    printed: String,
}

impl Reader {
    fn type_line(&mut self, line: &str) {
        let line = line.replace("127.0.0.1:7420", &self.lab.listen()).replace("127.0.0.1:7421", &self.lab.web());
        if line.starts_with("export ") {
            self.exports += &format!("{line}\n");
            return;
        }
        let status = i32::from(line.ends_with("# exits 1"));
        let outcome = Background::spawn(self.shell(&line)).finish().exits(status);
        self.printed += &outcome.text();
        if line.starts_with("lantern serve") {
            wait_for("the coordinator to answer", || self.lab.cli(&["status"]).status == Some(0));
        }
        if line.starts_with("lantern-agent serve") {
            self.lab.wait_online(AGENT, true);
        }
    }

    /// The lab ends the servers that this leaves running, since their variables name its folder.
    fn shell(&self, line: &str) -> Command {
        let lantern = Program::Lantern.path();
        let path = format!("{}:{}", lantern.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("{}{line}", self.exports));
        shell.current_dir(self.lab.root()).env("PWD", self.lab.root()).env("PATH", path);
        // Never the user's own homes, whatever the page comes to say.
        shell.env_remove("LANTERN_HOME").env_remove("LANTERN_AGENT_HOME");
        shell.env("XDG_DATA_HOME", self.lab.root().join("xdg"));
        shell
    }

    fn save(&self, toml: &str) {
        match file_of(toml) {
            "agent.toml" => self.lab.agent.write("agent.toml", toml),
            job => self.lab.bench.write(job, toml),
        };
    }

    fn make_store(&self, sql: &str) {
        let store = rusqlite::Connection::open(self.lab.root().join(file_of(sql))).unwrap();
        store.execute_batch(sql).unwrap();
    }
}

/// The file that a block's opening comment names.
fn file_of(block: &str) -> &str {
    block.split_whitespace().nth(1).expect("a comment that names a file")
}

#[test]
fn the_walk_through_does_what_it_says() {
    let mut reader = Reader { lab: Lab::empty(), exports: String::new(), printed: String::new() };
    for block in Page::named("walk-through.md").blocks() {
        match block.language.as_str() {
            "sh" => {
                reader.printed.clear();
                for line in block.text.lines() {
                    reader.type_line(line);
                }
            }
            "text" => {
                for line in block.text.lines() {
                    assert!(reader.printed.contains(line), "expected {line:?} in:\n{}", reader.printed);
                }
            }
            "toml" => reader.save(&block.text),
            "sql" => reader.make_store(&block.text),
            other => panic!("a reader cannot follow a block of {other:?}"),
        }
    }
    let changes = reader.lab.json(&["changes"]);
    let kinds: Vec<_> = changes.as_array().unwrap().iter().map(|change| change["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["writeback", "restore", "flag"]);
    assert_eq!(reader.lab.runs("helpful")[0]["result"]["decision"], "inconclusive");
}
