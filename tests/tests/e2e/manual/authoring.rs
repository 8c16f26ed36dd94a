//! `new`, `next` and `schema`. `deploy/check` also tries the schemas with a validator.

use lantern_tests::Lab;
use serde_json::json;

const KINDS: [&str; 6] = ["command", "audit", "experiment", "readout", "writeback", "report"];

#[test]
fn a_new_job_of_each_kind_is_commented_valid_and_not_yet_scheduled() {
    let lab = Lab::new();
    std::fs::remove_dir(lab.bench.path("jobs")).unwrap();
    for kind in KINDS {
        let made = lab.json(&["new", kind, &format!("my-{kind}")]);
        let text = std::fs::read_to_string(made["path"].as_str().unwrap()).unwrap();
        assert!(text.starts_with("# ") && text.contains(&format!("kind = \"{kind}\"")), "{text}");
        assert!(text.contains(&format!("lantern run my-{kind}")), "{text}");
        assert_eq!(lab.json(&["next", &format!("my-{kind}")]), json!([]));
    }
    lab.cli(&["check"]).ok().says("6 jobs are valid");
    lab.start_bench();
    assert_eq!(lab.run("my-command")["state"], "succeeded");
}

#[test]
fn next_says_why_a_job_has_no_times() {
    let lab = Lab::new();
    for (name, trigger, why) in [
        ("first", "", "runs only by `lantern run first`"),
        ("second", "after = { job = 'first', delay = '1h' }", "1h after a success of first"),
        ("once", "at = '2030-01-01 03:30'", "no due time after 2031-01-01"),
    ] {
        lab.job(name, &format!("kind = 'command'\nargv = ['true']\n{trigger}"));
        lab.cli(&["next", name, "--from", "2031-01-01 00:00"]).ok().says(why);
    }
}

#[test]
fn new_overwrites_nothing_and_stays_inside_the_jobs_folder() {
    let lab = Lab::new();
    lab.bench.write("jobs/mine.toml", "my work");
    lab.cli(&["new", "audit", "mine"]).exits(2).says("already exists");
    lab.cli(&["new", "audit", "../outside"]).exits(2);
    lab.cli(&["new", "audits", "other"]).exits(2).says("audit");
    assert_eq!(lab.bench.read("jobs/mine.toml"), "my work");
    assert_eq!(std::fs::read_dir(lab.bench.path("jobs")).unwrap().count(), 1);
    assert!(!lab.bench.has("outside.toml"));
    Lab::empty().cli(&["new", "audit", "early"]).exits(2).says("lantern init");
}

#[test]
fn a_schema_takes_one_string_for_a_list_only_where_the_parser_does() {
    let lab = Lab::empty();
    let list = json!("array");
    let either = json!(["array", "string"]);
    for (file, pointer, expected) in [
        ("job", "/allOf/0/then/properties/argv", &list),
        ("job", "/allOf/0/then/properties/alert", &either),
        ("job", "/allOf/0/then/properties/after/properties/delay", &either),
        ("job", "/allOf/1/then/properties/snapshot", &either),
        ("job", "/allOf/2/then/properties/keep_if", &either),
        ("job", "/allOf/4/then/properties/outcome/properties/key", &either),
        ("agent", "/properties/stores/additionalProperties/properties/writable", &either),
        ("agent", "/properties/services/additionalProperties/properties/busy", &list),
        ("lantern", "/properties/judges/additionalProperties/properties/argv", &either),
    ] {
        assert_eq!(lab.json(&["schema", file]).pointer(pointer).map(|key| &key["type"]), Some(expected), "{pointer}");
    }
}

#[test]
fn no_schema_offers_a_null_which_toml_cannot_spell() {
    let lab = Lab::empty();
    for file in ["job", "agent", "lantern"] {
        let schema = lab.json(&["schema", file]).to_string();
        assert!([":null", ",null", "\"null\""].iter().all(|null| !schema.contains(null)), "{schema}");
    }
}
