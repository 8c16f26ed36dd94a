//! TOML files.

use super::{assert_edits, assert_refusals, key, put_back};

#[test]
fn a_value_keeps_its_type_and_its_quotes() {
    assert_edits(
        "f.toml",
        &[
            ("a.b", "'é' = '🏮'\na . b = 1 # why\n", "2", "'é' = '🏮'\na . b = 2 # why\n"),
            ("a", "a = \"1\"", "true", "a = \"true\""),
            ("a", "a = 0.5\n", "1", "a = 1.0\n"),
            ("a", "a = 1_000\n", "0x10", "a = 0x10\n"),
            ("a", "a = 2026-01-01\n", "2026-02-03", "a = 2026-02-03\n"),
            ("a", "a = 'x'\n", "it's\n", "a = \"it's\\n\"\n"),
            ("a", "a = '''\nx\na = 1\n'''\n", "y", "a = '''y'''\n"),
            ("a", "a = \"\"\"x\"\"\"\n", "\"", "a = \"\"\"\\\"\"\"\"\n"),
            ("a", "s = '''\na = 1\n'''\na = 1\n", "2", "s = '''\na = 1\n'''\na = 2\n"),
            ("h.a.b.m", "[h.\"a.b\"]\n'm' = 1\n", "2", "[h.\"a.b\"]\n'm' = 2\n"),
            ("\"a.b\"", "a.b = 1\n\"a.b\" = 1\n", "2", "a.b = 1\n\"a.b\" = 2\n"),
            ("a", "\u{feff}a = 1\r\n[[w]]\r\na = 1\r\n", "2", "\u{feff}a = 2\r\n[[w]]\r\na = 1\r\n"),
        ],
    );
}

#[test]
fn a_missing_key_goes_into_its_own_table() {
    assert_edits(
        "f.toml",
        &[
            ("a", "", "on", "a = \"on\"\n"),
            ("a.b.c", "", "1", "[a.b]\nc = 1\n"),
            ("a", "# top\n\n# of t\n[t]\na = 1\n", "2", "# top\n\na = 2\n# of t\n[t]\na = 1\n"),
            ("a", "l = [\n  1,\n] # why\n[[w]]\n", "2", "l = [\n  1,\n] # why\na = 2\n[[w]]\n"),
            ("t.a", "[t] # why\r\n[u]\r\n", "2", "[t] # why\r\na = 2\r\n[u]\r\n"),
            ("t.a", "[t]\nx = 1\n[[t.w]]\ny = 1", "2", "[t]\nx = 1\na = 2\n[[t.w]]\ny = 1"),
            ("t.a", "[t.u]\nx = 1", "2", "[t.u]\nx = 1\n\n[t]\na = 2\n"),
            ("t.a", "[t.u]\nx = 1\n[t]\n", "2", "[t.u]\nx = 1\n[t]\na = 2\n"),
            ("t.d.a", "[t]\nd.x = 1\ny = 1\n", "2", "[t]\nd.x = 1\nd.a = 2\ny = 1\n"),
            ("t.a", "t = { x = 1 }\n", "2", "t = { x = 1, a = 2 }\n"),
            ("t.u.a", "t = {}\n", "2", "t = {u.a = 2}\n"),
            ("t.\"a b\"", "[t]\n", "2", "[t]\n\"a b\" = 2\n"),
        ],
    );
    let flag = key("f.toml", "a");
    assert_eq!(flag.set(b"", "1", super::JsonType::fitting(&["1", "0.5"])).unwrap(), b"a = 1.0\n");
}

#[test]
fn putting_back_keeps_what_came_since() {
    assert_eq!(put_back(&key("f.toml", "t.a"), "[t]\na = 2\nz = 1\n", ""), "[t]\nz = 1\n");
    assert_eq!(put_back(&key("f.toml", "t.a"), "x = 2\n\n[t]\na = 2\n", "x = 1\n"), "x = 2\n");
    assert_eq!(put_back(&key("f.toml", "t.a"), "t = { a = 2, z = 1 }\n", ""), "t = { z = 1 }\n");
}

#[test]
fn what_cannot_be_edited_is_refused() {
    assert_refusals(
        "f.toml",
        &[
            ("a", "a = 1\nb = secret\n", "2", "not valid TOML (line 2"),
            ("a", "a = 1\na = 2\n", "3", "duplicate key"),
            ("a", "a = true\n", "on", "holds true or false"),
            ("a", "a = 1\n", "0.5", "holds a whole number"),
            ("a", "a = 1\n", "2 # x", "holds a whole number"),
            ("a", "a = 1\n", "99999999999999999999", "holds a whole number"),
            ("a", "a = ['secret']\n", "1", "a table or a list"),
            ("w.a", "[[w]]\na = 1\n", "2", "`w` is a list"),
            ("a.b", "a = 'secret'\n", "2", "`a` is not a table"),
            ("a..b", "", "2", "correct the flag's `key`"),
        ],
    );
}
