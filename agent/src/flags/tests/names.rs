//! The format that a file's name gives.

use super::{Format, Key, assert_edits, assert_refusals, key, set};

#[test]
fn plain_lists_of_variables_are_env_files_under_their_usual_names() {
    for file in [".env", ".env.local", "app.env.prod", "/etc/default/x.y", "x.conf", "x.CFG", "x.sh", ".envrc", "x"] {
        assert_edits(
            file,
            &[("K", "set -a\n. /etc/x\nK=0\nexport K\n", "a b", "set -a\n. /etc/x\nK='a b'\nexport K\n")],
        );
        assert_edits(file, &[("K", "", "1", "K=1\n")]);
    }
    assert_edits("x.conf", &[("s.a", "; why\r[s]\ra = 1\r", "2", "; why\r[s]\ra = 2\r")]);
    assert_edits("99.conf", &[("vm.swappiness", "; why\nvm.swappiness = 1\n", "9", "; why\nvm.swappiness = 9\n")]);
}

#[test]
fn any_other_format_is_refused_until_it_is_named() {
    for file in ["settings.py", ".env.py", "app.xml", "app.js", "app.properties", "flags.txt"] {
        assert_refusals(file, &[("K", "K=0\n", "1", "`format`"), ("K", "", "1", "`format`")]);
    }
    assert_refusals(
        "x.conf",
        &[
            ("a", "server {\n  a = secret;\n}\n", "1", "`format`"),
            ("a", "a: secret\n", "1", "`format`"),
            ("a", "{\"a\": \"secret\"}", "1", "`format`"),
            ("s.a", "# nothing yet\n", "1", "`format`"),
            ("s.a", "[s]\nb = \"secret\"\n", "on", "may be TOML"),
        ],
    );
    assert_eq!(set(&Key::in_format(Format::Yaml, "a"), "a: 0\n", "1").unwrap(), "a: 1\n");
}

#[test]
fn a_key_reads_the_same_after_the_journal_has_kept_it() {
    for (file, before) in [("f.env", "export a=0 b=1"), ("f.conf", "a=0"), ("f.yaml", "a: 0"), ("f.json", "{\"a\":0}")]
    {
        let kept: Key = serde_json::from_value(serde_json::to_value(key(file, "a")).unwrap()).unwrap();
        assert_eq!(kept.get(before.as_bytes()).unwrap().unwrap(), "0");
    }
}
