//! Globs and folders: which files they take, and how their snapshots are sent, kept and copied.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use lantern_base::stop::Stop;
use lantern_jobs::stores::Format;

use super::rig::*;

fn with_files(names: &str) -> Rig {
    let rig = Rig::new("data");
    for name in names.split(' ') {
        let content = format!("\"held by {name}\"\n");
        rig.write(&format!("data/{name}"), if name.ends_with(".gz") { gzip(content) } else { content.into() });
    }
    rig
}

#[test]
fn only_the_files_that_match_are_taken() {
    let all = "a.jsonl a.jsonl.1 a.jsonl.2.gz a.jsonl.bak b.log .c.json key.pem cards.db \
               r1/result.json r1/secret.json r2/result.json.gz r2/deep/result.json .git/result.json";
    let json = "r1/result.json r1/secret.json r2/deep/result.json r2/result.json.gz";
    let log = "a.jsonl.2.gz a.jsonl.1 a.jsonl";
    for (path, format, rotated, expected) in [
        ("*/result.json", None, None, "r1/result.json"),
        ("r[12]/result.json*", None, None, "r1/result.json r2/result.json.gz"),
        ("**/result.json", None, None, "r1/result.json r2/deep/result.json"),
        ("**/**/*.json.gz", None, None, "r2/result.json.gz"),
        ("r2/**", None, None, "deep/result.json result.json.gz"),
        ("*.jsonl", None, None, "a.jsonl"),
        ("*.jsonl", None, Some(true), log),
        ("a.jsonl*", None, None, log),
        ("*.pem", Some(Format::Text), None, "key.pem"),
        ("", None, None, &format!("{log} {json}")),
        ("", Some(Format::Json), None, json),
        ("", Some(Format::Jsonl), Some(false), "a.jsonl b.log"),
        ("", Some(Format::Text), None, "b.log"),
        ("*.ndjson", None, None, ""),
    ] {
        let mut rig = with_files(all);
        rig.store = rig.store.join(path);
        rig.format = format;
        rig.rotated = rotated;
        let snapshot = rig.take();
        assert_eq!(names(&snapshot), expected, "{path}");
        let held = String::from_utf8_lossy(&exported(&snapshot)).matches("held by").count();
        assert_eq!(held, expected.split_whitespace().count(), "{path}");
        assert_eq!(query::<usize>(&snapshot, "SELECT count(*) FROM log"), held);
        assert_eq!(contents(&snapshot).caveat(), (held == 0).then(|| "no file matches".to_owned()));
    }
}

#[test]
fn a_path_that_can_give_no_table_is_refused_with_the_cause() {
    for (path, cause) in [
        ("typo/*.json", "typo does not exist"),
        ("*.db", "a glob cannot be of databases"),
        ("*.{json,jsonl}", "cannot choose with braces"),
        ("a**.json", "is no glob"),
        ("", "no name of its files, such as \"key.pem\", tells a format"),
    ] {
        let mut rig = with_files("key.pem");
        rig.store = rig.store.join(path);
        assert_says(&rig.agent_error(), cause);
    }
}

#[test]
fn links_pipes_and_odd_names_neither_hang_nor_repeat() {
    let mut rig = with_files("[r1]/result.json");
    for (link, target) in
        [("latest", "[r1]"), ("loop", "."), ("[r1]/gone.json", "nowhere"), ("[r1]/same.json", "result.json")]
    {
        symlink(target, rig.store.join(link)).unwrap();
    }
    assert!(Command::new("mkfifo").arg(rig.store.join("[r1]/pipe.json")).status().unwrap().success());
    fs::create_dir(rig.store.join("[r1]/folder.json")).unwrap();
    let latin: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"[r1]/caf\xE9 'x'.json");
    fs::write(rig.store.join(latin), "1").unwrap();
    let data = rig.store.clone();
    for path in ["", "*/*.json", "**/*.json"] {
        rig.store = data.join(path);
        assert_eq!(names(&rig.take()), "[r1]/caf%E9 'x'.json [r1]/result.json", "{path}");
    }
    rig.store = data.join("[r1]/result.json");
    assert_eq!(names(&rig.take()), "result.json");
}

#[test]
fn the_export_is_a_tar_archive_and_a_copy_is_a_folder() {
    let long = format!("{}/{}.json", "é".repeat(100), "x".repeat(200));
    let rig = with_files(&format!("a.json b/c.json.gz {long}"));
    let snapshot = rig.take();
    rig.write("export.tar", exported(&snapshot));
    rig.write("untarred/.keep", "");
    let tar = Command::new("tar").args(["-xf", "export.tar", "-C", "untarred"]).current_dir(&rig.folder).output();
    assert_eq!(tar.map(|tar| (tar.status.success(), tar.stderr)).unwrap(), (true, Vec::new()));
    for folder in [rig.folder.join("untarred"), snapshot.copy_into(&rig.folder, "copy", &Stop::never()).unwrap()] {
        for (copy, original) in [("a.json", "a.json"), ("b/c.json", "b/c.json.gz"), (&long, &long)] {
            assert_eq!(fs::read_to_string(folder.join(copy)).unwrap(), format!("\"held by {original}\"\n"));
        }
        let modified = std::os::unix::fs::MetadataExt::mtime(&folder.join("a.json").metadata().unwrap());
        assert_eq!(modified, query::<i64>(&snapshot, "SELECT modified FROM log WHERE file = 'a.json'"));
    }
}

#[test]
fn only_what_is_new_in_a_folder_travels() {
    let rig = Rig::new("data");
    for run in 0..600 {
        rig.write(&format!("data/{run}/steps.jsonl"), events(run * 20..run * 20 + 20));
    }
    let first = rig.take();
    assert!(first.bytes_sent > 400_000);
    let unchanged = rig.take();
    assert!(unchanged.digest == first.digest && unchanged.bytes_sent < 100, "{}", unchanged.bytes_sent);

    fs::remove_dir_all(rig.store.join("0")).unwrap();
    rig.rename("data/300", "data/renamed");
    rig.write("data/150a/steps.jsonl", events(0..3));
    let changed = rig.take();
    assert!(changed.bytes_sent < 6000, "{}", changed.bytes_sent);
    assert_eq!(query::<u64>(&changed, "SELECT count(*) FROM log"), 599 * 20 + 3);
    assert_eq!(
        query::<u64>(&changed, "SELECT json ->> 'n' FROM log WHERE file = 'renamed/steps.jsonl' AND line = 2"),
        6001
    );
}

#[test]
fn the_names_of_a_pruned_snapshots_files_go_with_it() {
    let rig = with_files("private-matter.json");
    rig.take();
    fs::remove_file(rig.store.join("private-matter.json")).unwrap();
    rig.write("data/other.json", "1");
    let second = rig.take();
    assert!(rig.vault_contains("private-matter"));
    rig.keep_only(&[&second.digest]);
    assert!(!rig.vault_contains("private-matter"));
    assert_eq!(names(&rig.vault.get(&second.digest).unwrap()), "other.json");
}

#[test]
fn a_damaged_listing_is_noticed_and_the_next_snapshot_mends_it() {
    let rig = with_files("a.json");
    let digest = rig.take().digest;
    flip_byte(&rig.vault_file(".files"), 40);
    assert_says(&format!("{:#}", rig.vault.get(&digest).unwrap_err()), ".files is damaged");
    rig.take();
    assert_eq!(names(&rig.vault.get(&digest).unwrap()), "a.json");
}
