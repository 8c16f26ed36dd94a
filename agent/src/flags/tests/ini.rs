//! INI files.

use super::{assert_edits, assert_refusals, key, put_back};

#[test]
fn only_the_value_moves() {
    assert_edits(
        "f.ini",
        &[
            ("s.mode", "[s]\nMode:on ; why\n[S]\nmode: on", "off", "[s]\nMode:off ; why\n[S]\nmode: on"),
            ("s.a", "[s] ; why\na = \"x ; y\" # why\n", "z", "[s] ; why\na = \"z\" # why\n"),
            ("s.a", "[s]\na = #fff\n", "#000", "[s]\na = #000\n"),
            ("s.a", "[s]\na = ; why\n", "1", "[s]\na = 1 ; why\n"),
            ("s.a", "[s]\na = 1\n", "", "[s]\na =\n"),
            ("s.a", "[s]\nb = x\n  a = 1\n  [t]\na = 1\n", "2", "[s]\nb = x\n  a = 1\n  [t]\na = 2\n"),
            ("s.a", "[s]\na =\n  x\n\n  y\nb = 1\n", "z", "[s]\na = z\nb = 1\n"),
            ("s.a", "[s]\n\tb = 1\n\ta = 1\n", "2", "[s]\n\tb = 1\n\ta = 2\n"),
            ("s.a", "[s]\na = 1\n[t]\n[s]\na = 2\n", "3", "[s]\na = 1\n[t]\n[s]\na = 3\n"),
            ("a", "a = 1\n[s]\na = 1\n", "2", "a = 2\n[s]\na = 1\n"),
            ("s.t.a", "[s]\na = 1\n[s.t]\na = 1\n", "2", "[s]\na = 1\n[s.t]\na = 2\n"),
            ("s.t.a", "[s]\nskip-this\nt.a = 1\n", "2", "[s]\nskip-this\nt.a = 2\n"),
            ("DEFAULT.a", "[DEFAULT]\na = 1\n[s]\n", "2", "[DEFAULT]\na = 2\n[s]\n"),
            ("s.a", "[s]\na = 5%\n", "50%", "[s]\na = 50%\n"),
            ("s.a", "[s]\na = 5\n", "%(b)s 50%%", "[s]\na = %(b)s 50%%\n"),
        ],
    );
}

#[test]
fn a_missing_key_goes_into_its_own_section() {
    assert_edits(
        "f.ini",
        &[
            ("s.a", "", "1", "[s]\na = 1\n"),
            ("s.a", "\u{feff}[t]\r\nb=1", "1", "\u{feff}[t]\r\nb=1\r\n\r\n[s]\r\na=1\r\n"),
            ("s.a", "[s]\nb: x\n  y\n\n; t\n[t]\n", "1", "[s]\nb: x\n  y\na: 1\n\n; t\n[t]\n"),
            ("s.a", "[s]\n  [t]\n", "1", "[s]\n  a = 1\n  [t]\n"),
            ("s.a", "[DEFAULT]\na = 1\n[s]\n[t]\n", "2", "[DEFAULT]\na = 1\n[s]\na = 2\n[t]\n"),
            ("\"s.t\".a", "[s]\n", "1", "[s]\n\n[s.t]\na = 1\n"),
            ("s.\"t.a\"", "[s]\n", "1", "[s]\nt.a = 1\n"),
        ],
    );
    assert_eq!(key("f.ini", "s.a").get(b"[DEFAULT]\na = 1\n[s]\n").unwrap().unwrap(), "1");
    assert_eq!(put_back(&key("f.ini", "s.a"), "[s]\na = 1\nz = 1\n", ""), "[s]\nz = 1\n");
    let back = put_back(&key("f.ini", "s.a"), "[DEFAULT]\na = 0\n[s]\na = 1\n", "[s]\n");
    assert_eq!(back, "[DEFAULT]\na = 0\n[s]\n");
}

#[test]
fn what_cannot_be_edited_is_refused() {
    assert_refusals(
        "f.ini",
        &[
            ("a", "[s]\na = 1\n", "2", "make the flag's `key` \"s.a\""),
            ("a", "[s]\n", "2", "names no section"),
            ("s.t.a", "[s]\n", "2", "could go in [s] or in a new [s.t]"),
            ("s.t.a", "[s]\nt.a = 1\n[s.t]\na = 1\n", "2", "in two ways"),
            ("s.a", "[s]\na = 1\nA = 1\n", "2", "in another case"),
            ("s.a", "[s]\na\n", "2", "has no `=`"),
            ("s.a", "[s]\na = 1\n  b = secret\n", "2", "goes on over indented lines"),
            ("s.a", "[s]\na = 1\n", "50%", "write it as %%"),
            ("s.a", "[s]\na = 1\n", "x ; y", "would not agree"),
            ("s.a", "[s]\na = 1\n", "x\n[t]", "would not agree"),
            ("s.a", "[s]\nthe secret\n", "2", "line 2 is not"),
            ("s.a", "[secret\n", "2", "line 1 is not"),
        ],
    );
}
