//! A second process, for what one cannot show: POSIX locks, and being killed.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use lantern_proto::v1::snapshot_up::Step;
use rusqlite::Connection;

use super::rig::Rig;

/// Killed with SIGKILL when dropped.
pub struct Other {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Other {
    /// Gives it once it has said its first word, and that word.
    pub fn start(store: &Path, role: &str, sql: &str) -> (Self, String) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "vault::tests::other_process::play_a_role", "--ignored", "--nocapture"]);
        command.env("STORE", store).env("ROLE", role).env("SQL", sql).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut other = Self { child, output };
        let said = other.output.find_map(|line| Some(line.unwrap().split_once("said: ")?.1.to_owned()));
        (other, said.expect("the other process ended without a word"))
    }

    pub fn assert_running(&mut self) {
        assert!(self.child.try_wait().unwrap().is_none(), "the other process has failed");
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn say_and_wait(word: &str) {
    println!("said: {word}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

#[test]
#[ignore = "the other tests run this as their second process"]
fn play_a_role() {
    let (Ok(store), Ok(role), Ok(sql)) = (std::env::var("STORE"), std::env::var("ROLE"), std::env::var("SQL")) else {
        return;
    };
    let connect = |wait| {
        let connection = Connection::open(&store).unwrap();
        connection.busy_timeout(wait).unwrap();
        connection
    };
    match role.as_str() {
        "once" => {
            let connection = connect(Duration::ZERO);
            say_and_wait(&connection.execute_batch(&sql).map_or_else(|error| error.to_string(), |()| "done".into()));
        }
        "repeat" => {
            std::thread::spawn(|| {
                say_and_wait("started");
                std::process::exit(0)
            });
            let connection = connect(Duration::from_secs(60));
            connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 20").unwrap();
            loop {
                connection.execute_batch(&sql).unwrap();
                std::thread::sleep(Duration::from_micros(300));
            }
        }
        _ => {
            Rig::at(&PathBuf::from(&store)).take_tapped(&mut |message| {
                if matches!(&message.step, Some(Step::Segment(segment)) if segment.index == 6) {
                    say_and_wait("part-way");
                }
                Ok(())
            });
        }
    }
}
