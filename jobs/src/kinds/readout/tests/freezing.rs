//! What a seal covers, and how it names a difference.

use std::os::unix::fs::symlink;

use super::*;
use crate::freeze::Seal;
use crate::kind::Kind;

fn take(home: &Home, spec: &Spec) -> Result<Seal, String> {
    Seal::take(home.path(), &"delayed".parse().unwrap(), "rules", spec.rules().unwrap(), Default::default())
        .map_err(|error| home.local(error))
}

#[test]
fn every_changed_added_or_removed_file_is_named() {
    let home = Home::new();
    let spec = spec("frozen = './sealed/'\nbaseline = 'pre.csv'");
    for name in ["sealed/plan.md", "sealed/episodes/1", "sealed/.keys"] {
        home.write(name, "text");
    }
    let seal = take(&home, &spec).unwrap();
    let seal: Seal = serde_json::from_str(&serde_json::to_string(&seal).unwrap()).unwrap();
    home.write("sealed/plan.md", "text");
    assert!(seal.differences(home.path(), "rules", spec.rules().unwrap(), &Default::default()).is_empty());

    home.write("pre.csv", "");
    home.write("sealed/.keys", "tExt");
    home.write("sealed/__pycache__/score.pyc", "");
    fs::remove_dir_all(home.path().join("sealed/episodes")).unwrap();
    let expected = [
        "jobs/delayed.toml was changed",
        "pre.csv was changed",
        "sealed/.keys was changed",
        "sealed/__pycache__/score.pyc was added",
        "sealed/episodes/1 was removed",
    ];
    assert_eq!(seal.differences(home.path(), "new rules", spec.rules().unwrap(), &Default::default()), expected);
    assert_ne!(take(&home, &spec).unwrap().digest(), seal.digest());
}

#[test]
fn the_files_in_the_home_that_run_names_are_frozen() {
    let home = Home::new();
    let elsewhere = Home::new();
    for name in ["score.py", "key.json", "whole path", "args", "more.sh", "log"] {
        home.write(name, "text");
    }
    let inside = home.path().join("whole path");
    let outside = elsewhere.path().join("pre.csv");
    let spec = spec(&format!(
        "run = ['python3', './score.py', '--key=key.json', {inside:?}, {outside:?}, '@args', 'out', 'later', '. more.sh >log']"
    ));
    let seal = take(&home, &spec).unwrap();
    let names: Vec<&str> = seal.files().map(|(name, _)| name).collect();
    assert_eq!(names, ["args", "key.json", "more.sh", "score.py", "whole path"]);
    home.write("later", "text");
    fs::remove_file(home.path().join("score.py")).unwrap();
    assert_eq!(
        seal.differences(home.path(), "rules", spec.rules().unwrap(), &Default::default()),
        ["later was added", "score.py was removed"]
    );
}

#[test]
fn links_are_followed_and_a_loop_ends() {
    let home = Home::new();
    let elsewhere = Home::new();
    let spec = spec("frozen = 'sealed'\nrun = './scorer'");
    home.write("sealed/plan.md", "text");
    symlink(elsewhere.path(), home.path().join("sealed/items")).unwrap();
    symlink(".", home.path().join("sealed/again")).unwrap();
    symlink(elsewhere.path().join("pre.csv"), home.path().join("scorer")).unwrap();
    let seal = take(&home, &spec).unwrap();
    elsewhere.write("pre.csv", "other");
    symlink("nowhere", home.path().join("sealed/broken")).unwrap();
    let expected = [
        "scorer was changed",
        "sealed/broken cannot be read: it is a link to nothing; repair or remove it",
        "sealed/items/pre.csv was changed",
    ];
    assert_eq!(seal.differences(home.path(), "rules", spec.rules().unwrap(), &Default::default()), expected);
}

#[test]
fn the_same_rules_have_the_same_digest_in_another_home() {
    let spec = spec("baseline = 'pre.csv'\nfrozen = 'out'");
    assert_eq!(take(&Home::new(), &spec).unwrap().digest(), take(&Home::new(), &spec).unwrap().digest());
}

#[test]
fn what_cannot_be_pinned_is_refused() {
    let home = Home::new();
    std::os::unix::net::UnixListener::bind(home.path().join("out/socket")).unwrap();
    for (frozen, cause) in
        [("plan.md", "plan.md: it does not exist"), (".", "lantern's own files"), ("out", "out/socket: it is a pipe")]
    {
        let error = take(&home, &spec(&format!("frozen = '{frozen}'"))).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
