//! YAML files.

use super::{assert_edits, assert_refusals, key, put_back, set};

#[test]
fn a_value_keeps_its_type_under_both_versions() {
    assert_edits(
        "f.yaml",
        &[
            ("a", "a: shadow\n", "on", "a: \"on\"\n"),
            ("a", "a: shadow\n", "No", "a: \"No\"\n"),
            ("a", "a: shadow\n", "12:30", "a: \"12:30\"\n"),
            ("a", "a: shadow\n", "1e3", "a: \"1e3\"\n"),
            ("a", "a: shadow\n", "null", "a: \"null\"\n"),
            ("a", "a: shadow\n", "x: y # z", "a: \"x: y # z\"\n"),
            ("a", "a: shadow\n", "llama3:8b", "a: llama3:8b\n"),
            ("a", "a: on\n", "off", "a: off\n"),
            ("a", "a: y\n", "5", "a: \"5\"\n"),
            ("a", "a: yes\n", "false", "a: false\n"),
            ("a", "a: on\n", "shadow", "a: shadow\n"),
            ("a", "a: 'x' # it's\n", "it's", "a: 'it''s' # it's\n"),
            ("a", "a: \"1\"  # \"why\"\n", "2", "a: \"2\"  # \"why\"\n"),
            ("a", "a: 1\n", "0.5", "a: 0.5\n"),
            ("a", "a: !!str 1\n", "2", "a: !!str \"2\"\n"),
            ("a", "a: &x !!int 1\n", "2", "a: &x !!int 2\n"),
        ],
    );
}

#[test]
fn only_the_value_moves_whatever_surrounds_it() {
    assert_edits(
        "f.yml",
        &[
            ("é.a", "# 🏮\né: {ü: 'ß', a: x}\n", "y2", "# 🏮\né: {ü: 'ß', a: y2}\n"),
            ("a", "\u{feff}a: 1\r\nb: !ENV x", "2", "\u{feff}a: 2\r\nb: !ENV x"),
            ("a", "a: 1\na: 2\n", "3", "a: 1\na: 3\n"),
            ("a", "s: |\n  a: 1\na: 1\n", "2", "s: |\n  a: 1\na: 2\n"),
            ("a", "a: one\n  two\nb: 1\n", "x", "a: x\nb: 1\n"),
            ("a", "a: >- # why\n  on\nb: 1\n", "off", "a: >- # why\n  off\nb: 1\n"),
            ("a", "a: |\n  x\n  y\n\nb: 1\n", "z", "a: \"z\"\n\nb: 1\n"),
            ("a", "a:   # why\nb: 1\n", "true", "a: true   # why\nb: 1\n"),
            ("a", "a: ~\n", "on", "a: \"on\"\n"),
            ("t.a", "t: {a: , b: 1}\n", "2", "t: {a: 2 , b: 1}\n"),
            ("a", "b: 1\n---\na: 1\n...\n---\n", "2", "b: 1\n---\na: 2\n...\n---\n"),
        ],
    );
    assert_eq!(set(&key("f.yaml", "a"), "a: | # why\n  x\n", "z").unwrap(), "a: \"z\" # why\n");
}

#[test]
fn a_missing_key_goes_into_its_own_mapping() {
    assert_edits(
        "f.yaml",
        &[
            ("a.b", "", "1", "a:\n  b: 1\n"),
            ("on", "---\n# why\n", "1", "---\n# why\n\"on\": 1\n"),
            (
                "t.a",
                "t:\r\n    x:\r\n    - [1,\r\n      2,]\r\n# u\r\nu: 1",
                "2",
                "t:\r\n    x:\r\n    - [1,\r\n      2,]\r\n    a: 2\r\n# u\r\nu: 1",
            ),
            ("t.u.a", "t: # why\nz: 1\n", "2", "t: # why\n  u:\n    a: 2\nz: 1\n"),
            ("t.a", "t: null\n", "2", "t: {a: 2}\n"),
            ("t.a", "t: {}\n", "2", "t: {a: 2}\n"),
            ("t.u.a", "t: &t { x: 'y' , }\n", "2", "t: &t { x: 'y', u: {a: 2} , }\n"),
            ("a", "s: |+\n  x\n\n", "2", "s: |+\n  x\n\na: 2\n"),
            ("a", "s: |\n  x", "2", "a: 2\ns: |\n  x"),
            ("a", "l:\n- x\n-\n...\n", "2", "l:\n- x\n-\na: 2\n...\n"),
        ],
    );
}

#[test]
fn an_alias_or_a_merged_key_gets_a_value_of_its_own() {
    assert_edits(
        "f.yaml",
        &[
            ("b", "a: &x 1\nb: *x\n", "2", "a: &x 1\nb: 2\n"),
            ("p.m", "d: &d\n  m: 'x'\np:\n  <<: *d\n", "y", "d: &d\n  m: 'x'\np:\n  <<: *d\n  m: 'y'\n"),
            ("d.m", "d: &d {m: 1}\np: {<<: [*d], m: 5}\n", "2", "d: &d {m: 2}\np: {<<: [*d], m: 5}\n"),
        ],
    );
    assert_eq!(put_back(&key("f.yaml", "b"), "a: &x 7\nb: 2\n", "a: &x 1\nb: *x\n"), "a: &x 7\nb: 1\n");
}

#[test]
fn putting_back_keeps_what_came_since() {
    assert_eq!(put_back(&key("f.yaml", "t.a"), "t:\n  a: 2\n  z: 1\n", ""), "t:\n  z: 1\n");
    assert_eq!(put_back(&key("f.yaml", "t.a"), "t:\n  a: 2\nz: 1\n", ""), "z: 1\n");
    assert_eq!(put_back(&key("f.yaml", "t.a"), "t:\n  a: 2\n", "t:\n  x: 1\n"), "t: {}\n");
}

#[test]
fn what_cannot_be_edited_is_refused() {
    let vast: String = (1..30).map(|n| format!("l{n}: &l{n} [*l{0}, *l{0}, *l{0}]\n", n - 1)).collect();
    assert_refusals(
        "f.yaml",
        &[
            ("a", "a: &x 1\nb: *x\n", "2", "would change `b` too"),
            ("d.m", "d: &d {m: 1}\np: {<<: *d}\n", "2", "would change `p.m` too"),
            ("d.n", "d: &d {m: 1}\nl: [*d]\n", "2", "would change `l[0].n` too"),
            ("p.m", "d: &d {m: 1}\np: *d\n", "2", "would change `d.m` too"),
            ("p.n", "d: &d {m: 1}\np: *d\n", "2", "is an alias"),
            ("a", "a: !vault secret\n", "2", "has the tag !vault"),
            ("a", "a: 1\n---\na: 1\n", "2", "2 of them have `a`"),
            ("a", "b: 1\n---\nc: 1\n", "2", "0 of them have `a`"),
            ("a", "a: true\n", "off", "holds true or false"),
            ("a", "a: 1\n", "many", "holds a number"),
            ("a", "a: 1\n", "1e3", "YAML 1.1 reads 1e3 as a string"),
            ("a", "a: [secret]\n", "2", "a mapping or a list"),
            ("a.b", "a: [secret]\n", "2", "`a` is not a mapping"),
            ("a", "- secret\n", "2", "not a YAML mapping"),
            ("a", "a: 1\nb: 'secret\n", "2", "not valid YAML"),
            ("a", "b: &b [*b]\n", "2", "inside its own anchor"),
            ("a", &format!("l0: &l0 x\n{vast}"), "2", "aliases stand for too much"),
        ],
    );
}
