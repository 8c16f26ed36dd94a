//! Env files that are written for a shell.

use super::{Key, assert_edits, assert_refusals, put_back};

#[test]
fn the_rest_of_a_line_stays() {
    assert_edits(
        ".env",
        &[
            ("K", "export A='x y' K=0 B=5 # why\n", "a b", "export A='x y' K='a b' B=5 # why\n"),
            ("K", "A=$(echo K=1 x);K=\"0\";export A K\n", "1", "A=$(echo K=1 x);K=\"1\";export A K\n"),
            ("K", "K=0 && echo done\n", "1", "K=1 && echo done\n"),
            ("K", "K=0;\n", "1", "K=1;\n"),
            ("K", "readonly K=0\n", "1", "readonly K=1\n"),
            ("K", "export A=1 \\\n  K=0 \\\n  B=1\n", "1", "export A=1 \\\n  K=1 \\\n  B=1\n"),
            ("K", "export K=0 B=5\n", "it's $5", "export K=\"it's \\$5\" B=5\n"),
            ("K", "K=My App\n", "1", "K=1\n"),
            ("K", "K=http://a?b=1&c=2\n", "1", "K=1\n"),
            ("K", "K=0 # why\n", "", "K='' # why\n"),
            ("K", "K=0\n", "a\\\\b", "K=\"a\\\\\\\\b\"\n"),
            ("K", "if x; then\n  A=1\nfi\nK=0\n", "1", "if x; then\n  A=1\nfi\nK=1\n"),
        ],
    );
}

#[test]
fn what_the_readers_would_differ_on_is_refused() {
    assert_refusals(
        ".env",
        &[
            ("K", "K=0\n", "it's $5", "no quoting"),
            ("K", "K=0\n", "${HOME}", "no quoting"),
            ("K", "K=0\n", "C:\\", "no quoting"),
            ("K", "K=Server=a;Password=secret\n", "1", "differ on where `K` ends"),
            ("K", "K=0 A=secret run\n", "1", "differ on where `K` ends"),
            ("K", "K=a\\\nsecret\n", "1", "differ on where `K` ends"),
            ("K", "A=secret\\\n", "1", "would not read back"),
            ("K", "if x; then\n  K=0\nfi\n", "1", "inside a condition"),
            ("K", "A=1\ncat <<END\nK=0\nEND\n", "1", "here-document"),
            ("K", "K=0\n[ -f x ] && K=secret\n", "1", "line 2 sets `K` again"),
        ],
    );
}

#[test]
fn a_key_in_an_older_record_is_put_back_the_way_it_was_edited() {
    let recorded =
        |name: &str| -> Key { serde_json::from_value(serde_json::json!({"format": "env", "name": name})).unwrap() };
    for (name, now, earlier, after) in [
        ("K", "export K=1\nZ=1\n", "export K=0 OTHER=5\n", "export K=0 OTHER=5\nZ=1\n"),
        (
            "on",
            "[a]\non = 1\n[b]\non = 2\nz = [\n  1,\n]\n",
            "[a]\non = 1\n[b]\non = 1\n",
            "[a]\non = 1\n[b]\non = 1\nz = [\n  1,\n]\n",
        ),
        ("a.on", "[a]\nz = 2\na.on=true\n", "[a]\nz = 1\n", "[a]\nz = 2\n"),
        ("K", "import os\nZ = 2\nK=1\n", "import os\nZ = 1\n", "import os\nZ = 2\n"),
    ] {
        assert_eq!(put_back(&recorded(name), now, earlier), after);
        assert_eq!(recorded(name), super::key("f.toml", name));
    }
}
