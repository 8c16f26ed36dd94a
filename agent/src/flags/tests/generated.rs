//! Seeded files of each format, and what holds for all of them.

use fastrand::Rng;
use serde::Serialize;

use super::{Format, JsonType, Key};

const SEEDS: u64 = 400;
const VALUES: &[&str] = &[
    "on",
    "off",
    "no",
    "y",
    "true",
    "null",
    "~",
    "",
    "7",
    "010",
    "0.5",
    "1e3",
    "1_0",
    "12:30",
    "2026-01-01",
    "shadow",
    "a b",
    " a",
    "é🏮",
    "it's",
    "\"",
    "a # b",
    "a: b",
    "a, b",
    "[a]",
    "*a",
    "- a",
    "=",
    "<<",
    "50%",
    "a\\b",
    "a\\\\b",
    "a\\",
    "$HOME",
    "${HOME}",
    "`a`",
    "a;b",
    "a\nb",
    "\u{85}",
];

/// Sets `t.k`, or `K` in an env file.
#[derive(Debug, Serialize)]
pub struct Case {
    pub format: Format,
    pub before: String,
    pub value: &'static str,
    pub after: String,
}

/// One of each list of choices, in order.
fn file(rng: &mut Rng, parts: &[&[&str]]) -> String {
    parts.iter().map(|choices| *rng.choice(*choices).unwrap()).collect()
}

fn generate(rng: &mut Rng, format: Format) -> String {
    let text = match format {
        Format::Json => file(
            rng,
            &[
                &["{", "{\n  \"k\": \"é\",\n  "],
                &["\"u\": {\"k\": 1}", "\"t\": {}", "\"t\": {\"k\": \"x\", \"z\": [1]}", "\"t\" : { \"k\" : null }"],
                &["}\n"],
            ],
        ),
        Format::Toml => file(
            rng,
            &[
                &["", "# 🏮\n", "k = 'é'\n", "s = '''\n[t]\nk = 1\n'''\n"],
                &[
                    "",
                    "[t]\n",
                    "[t]\nk = 'x' # why\n",
                    "[ \"t\" ]\nl = [\n  1,\n]\n",
                    "t.k = \"\"\"\nx\"\"\"\n",
                    "t.z = 1\n",
                    "t = { k = \"x\", z = 1 }\n",
                    "t = { d.z = 1 }\n",
                    "[t.u]\nk = 1\n",
                    "[t]\nk = 1.5\n",
                ],
                &["", "\n[u]\nk = true\n", "[[w]]\nk = 1\n[[w]]\nk = 2\n"],
            ],
        ),
        Format::Yaml => file(
            rng,
            &[
                &["", "---\n", "%YAML 1.1\n---\n# 🏮\n"],
                &["d: &d {k: é}\n", "s: |\n  t:\n    k: 1\nd: &d\n  z: on\n"],
                &[
                    "",
                    "t:\n",
                    "t: ~\n",
                    "t:\n  k: x # why\n",
                    "t:\n    z: [1, {k: 2}]\n    'k': 'x'\n",
                    "t: {k: x, z: 1}\n",
                    "t: {z: \"é\"} # why\n",
                    "t:\n  <<: *d\n",
                    "t:\n  k:\n  z: >+\n    x\n\n",
                    "t:\n  k: |-\n    x\n",
                    "t:\n  k: |\n    x\n    y\n",
                    "t:\n  z:\n  - a\n  - b: |\n      x\n",
                    "t:\n  k: !!str 1\n",
                    "t:\n  k: 3\n",
                ],
                &["", "\n# why\nu:\n  k: yes\n", "u: *d\n...\n"],
            ],
        ),
        Format::Ini => file(
            rng,
            &[
                &["", "; 🏮\n", "[DEFAULT]\nk = é\n", "[u]\nk = 1\nz = a\n  k = 2\n"],
                &[
                    "",
                    "[t]\n",
                    "[t]\nk = x\n",
                    "[t]\nK:x\nz: 1\n",
                    "[t]\nk =\n",
                    "[t]\n  z = 1\n  k=x\n",
                    "[t]\nk = a\n  b\n",
                    "[t]\nz = a\n\n  b\n",
                ],
                &["", "\n# why\n[t.u]\nk = 1\n"],
            ],
        ),
        Format::Env => file(
            rng,
            &[
                &["", "# K=9\n", "A='é\nK=9\n'\n", "MY_K=1\n"],
                &[
                    "",
                    "K=x\n",
                    "K='x'\n",
                    "K=\"x\" # why\n",
                    "K=x # why\n",
                    "export K=x\n",
                    "export K=x B=5\n",
                    "K=x; export K\n",
                    "K = x\n",
                    "B=5 K='x'\n",
                ],
                &["", "Z=\"z\"\n", "Z='z'\n"],
            ],
        ),
    };
    match rng.u8(..4) {
        // No shell reads Windows line ends.
        0 if format != Format::Env => text.replace('\n', "\r\n"),
        1 => text.trim_end_matches('\n').to_owned(),
        _ => text,
    }
}

fn key(format: Format, name: &str) -> Key {
    let name = if format == Format::Env { name.to_uppercase() } else { format!("t.{name}") };
    Key::in_format(format, &name)
}

/// The edits that are not refused, which must be most.
pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for format in [Format::Json, Format::Toml, Format::Yaml, Format::Ini, Format::Env] {
        let earlier = cases.len();
        for seed in 0..SEEDS {
            let rng = &mut Rng::with_seed(seed);
            let before = generate(rng, format);
            let value = *rng.choice(VALUES).unwrap();
            match key(format, "k").set(before.as_bytes(), value, JsonType::String) {
                Ok(after) => cases.push(Case { format, before, value, after: String::from_utf8(after).unwrap() }),
                Err(cause) => {
                    let for_its_value = ["holds a", "not agree", "lone %", "no quoting", "control", "1.1 reads"];
                    let cause = cause.to_string();
                    assert!(for_its_value.iter().any(|words| cause.contains(words)), "{before:?}, {value:?}: {cause}");
                }
            }
        }
        assert!(cases.len() - earlier > SEEDS as usize * 3 / 4, "{format:?}");
    }
    cases
}

#[test]
fn putting_back_gives_the_same_text_and_keeps_a_key_that_came_since() {
    for case in cases() {
        let flag = key(case.format, "k");
        let other = key(case.format, "since");
        let before = case.before.as_bytes();
        let back = flag.put_back(case.after.as_bytes(), before).unwrap_or_else(|cause| panic!("{case:?}: {cause}"));
        assert_eq!(str::from_utf8(&back).unwrap().trim_end(), case.before.trim_end(), "{case:?}");

        let since = other.set(case.after.as_bytes(), "1", JsonType::String).unwrap();
        let back = flag.put_back(&since, before).unwrap_or_else(|cause| panic!("{case:?}: {cause}"));
        assert_eq!(other.get(&back).unwrap().as_deref(), Some("1"), "{case:?}");
        // A section that is new since takes the default.
        if !case.before.contains("DEFAULT") {
            assert_eq!(flag.get(&back).unwrap(), flag.get(before).unwrap(), "{case:?}");
        }
    }
}

#[test]
fn a_byte_order_mark_and_utf16_stay() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.as_bytes().to_vec(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for (case, encode) in cases().iter().zip(encodings.iter().cycle()) {
        let marked = |text: &str| encode(&format!("\u{feff}{text}"));
        let after = key(case.format, "k").set(&marked(&case.before), case.value, JsonType::String).unwrap();
        assert_eq!(after, marked(&case.after), "{case:?}");
    }
}
