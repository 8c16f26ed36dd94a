//! The shared cases, awkward files, and properties that hold for any file.

mod env;
mod generated;
mod ini;
mod names;
mod peers;
mod toml;
mod yaml;

use proptest::prelude::*;
use serde_json::Value;

use super::*;

fn key(file: &str, name: &str) -> Key {
    Key::new(Path::new(file), name)
}

fn set(key: &Key, before: &str, value: &str) -> anyhow::Result<String> {
    Ok(String::from_utf8(key.set(before.as_bytes(), value, JsonType::fitting(&[value]))?)?)
}

/// Each case is a key, a file, a value and the file afterwards. Putting the key back must give the file again.
#[track_caller]
fn assert_edits(file: &str, cases: &[(&str, &str, &str, &str)]) {
    let mut wrong = Vec::new();
    for (name, before, value, after) in cases {
        let flag = key(file, name);
        let edited = set(&flag, before, value).unwrap_or_else(|cause| format!("{cause:#}"));
        let back = put_back(&flag, after, before);
        // A last line that had no end keeps the one it was given.
        if edited != *after || (back != *before && back.trim_end_matches(['\r', '\n']) != *before) {
            wrong.push(format!("{before:?} became {edited:?}, and then {back:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Each case is a key, a file, a value and words of the refusal, which must not quote the file.
#[track_caller]
fn assert_refusals(file: &str, cases: &[(&str, &str, &str, &str)]) {
    let mut wrong = Vec::new();
    for (name, before, value, cause) in cases {
        match set(&key(file, name), before, value).map_err(|error| format!("{error:#}")) {
            Err(error) if error.contains(cause) && !error.contains("secret") => {}
            outcome => wrong.push(format!("{before:?} gave {outcome:?}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn put_back(key: &Key, now: &str, earlier: &str) -> String {
    match key.put_back(now.as_bytes(), earlier.as_bytes()) {
        Ok(back) => String::from_utf8(back).unwrap(),
        Err(cause) => format!("{cause:#}"),
    }
}

#[test]
fn every_case_reads_and_sets_byte_for_byte() {
    let cases: Vec<Value> =
        include_str!("../../../tests/cases/flags.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(cases.len(), 21);
    for case in cases {
        let text = |field: &str| case[field].as_str().unwrap();
        let key = key(text("name"), text("key"));
        assert_eq!(key.get(text("before").as_bytes()).unwrap().as_deref(), case["was"].as_str(), "{case}");
        assert_eq!(set(&key, text("before"), text("set")).unwrap(), text("after"), "{case}");
    }
}

#[test]
fn json_keeps_its_types_and_its_layout() {
    for (name, before, value, after) in [
        ("a", r#"{"a": "1"}"#, "2", r#"{"a": "2"}"#),
        ("a", r#"{"a": null}"#, "true", r#"{"a": true}"#),
        ("a", r#"{"a": 1, "a": 2}"#, "3", r#"{"a": 1, "a": 3}"#),
        ("a", r#"{"\u0061": "\u0078"}"#, "x", r#"{"\u0061": "\u0078"}"#),
        ("a", r#"{"n": 1e999, "s": "\"a\": 1", "a": "x"}"#, "\"", r#"{"n": 1e999, "s": "\"a\": 1", "a": "\""}"#),
        ("a.b", r#"{"a.b": 1}"#, "2", r#"{"a.b": 2}"#),
        ("a", "", "off", "{\"a\": \"off\"}\n"),
        ("a", "{}", "007", r#"{"a": "007"}"#),
        ("b", r#"{"a": 1}"#, "2", r#"{"a": 1, "b": 2}"#),
        ("b", r#"{"a":1}"#, "2", r#"{"a":1,"b":2}"#),
        ("b.c", "{\r\n\t\"a\": 1\r\n}", "x", "{\r\n\t\"a\": 1,\r\n\t\"b\": {\"c\": \"x\"}\r\n}"),
    ] {
        assert_eq!(set(&key("f.JSON", name), before, value).unwrap(), after);
    }
    assert_eq!(JsonType::fitting(&["1", "auto"]), JsonType::String);
}

#[test]
fn env_files_keep_their_quotes_comments_and_line_ends() {
    for (before, value, after) in [
        ("F= # why\n", "1", "F=1 # why\n"),
        ("  F = a#b  # why", "1", "  F = 1  # why"),
        ("F=0\nK=\"a\nF=9\n\"\n", "1", "F=1\nK=\"a\nF=9\n\"\n"),
        ("A='it\\'s'\nB='C:\\'\nF=0\n", "1", "A='it\\'s'\nB='C:\\'\nF=1\n"),
        ("set -a\r\nA=1", "1", "set -a\r\nA=1\r\nF=1\r\n"),
        ("\u{feff}F=0\rB=1\r", "1", "\u{feff}F=1\rB=1\r"),
        ("F = a\n", "", "F = ''\n"),
        ("F=a\n", "", "F=\n"),
        ("F=0\n", "a b", "F='a b'\n"),
        ("F=\"0\"\n", "$(x)", "F='$(x)'\n"),
        ("F='0'\n", "it's", "F=\"it's\"\n"),
    ] {
        assert_eq!(set(&key(".env", "F"), before, value).unwrap(), after);
    }
}

#[test]
fn other_encodings_stay_as_they_are() {
    let flag = key("f.env", "F");
    assert_eq!(flag.set(b"# caf\xe9\nF=0\n", "1", JsonType::String).unwrap(), b"# caf\xe9\nF=1\n");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        let edited = flag.set(&utf16("\u{feff}# 🏮\r\nF=0\r\n"), "1", JsonType::String).unwrap();
        assert_eq!(edited, utf16("\u{feff}# 🏮\r\nF=1\r\n"));
    }
}

#[test]
fn a_malformed_file_is_refused_with_the_cause_and_without_its_text() {
    for (file, name, before, cause) in [
        ("f.json", "a", "{\"a\": \"secret\",}", "not valid JSON"),
        ("f.json", "a", "\"secret\"", "not a JSON object"),
        ("f.json", "a", "{\"a\": [\"secret\"]}", "an object or a list"),
        ("f.json", "a.b", "{\"a\": \"secret\"}", "`a` is not an object"),
        ("f.json", "a", "{\"a\": true}", "holds true or false"),
        ("f.json", "a", "{\"a\": 1}", "holds a number"),
        ("f.env", "F", "F=0\nK=\"secret\n", "line 2 is never closed"),
        ("f.env", "F", "F=\"a\"secret\n", "after the closing quote"),
        ("f.env", "F", "{\"F\": \"secret\"}", "line 1 is not KEY=value"),
        ("f.env", "F", "F\0=\0", "NUL bytes"),
        ("f.toml", "a", "a\0=\0x\0", "as UTF-16 without a byte-order mark does"),
        ("f.json", "a", "{\0}\0", "as UTF-16 without a byte-order mark does"),
        ("f.env", "F G", "", "cannot name a variable"),
    ] {
        let error = format!("{:#}", set(&key(file, name), before, "x").unwrap_err());
        assert!(error.contains(cause) && !error.contains("secret"), "{before:?}: {error}");
    }
}

#[test]
fn putting_back_touches_only_the_key() {
    for (file, name, earlier, now, after) in [
        ("f.json", "a", r#"{"a": 1.50}"#, r#"{"z": 0, "a": 2}"#, r#"{"z": 0, "a": 1.50}"#),
        ("f.json", "a", "", r#"{"a": 2, "z": 0}"#, r#"{"z": 0}"#),
        ("f.json", "a.b.c", r#"{"a": {}}"#, r#"{"a": {"b": {"c": 1}}, "z": 0}"#, r#"{"a": {}, "z": 0}"#),
        ("f.json", "a", r#"{"a": null}"#, r#"{"z": 0}"#, r#"{"z": 0, "a": null}"#),
        ("f.env", "F", "F='0'", "Z=1\nexport F=1 # why\n", "Z=1\nexport F='0' # why\n"),
        ("f.env", "F", "A=1", "A=1\nF=1\nZ=1\n", "A=1\nZ=1\n"),
    ] {
        let edited = key(file, name).put_back(now.as_bytes(), earlier.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(edited).unwrap(), after);
    }
}

fn json_file() -> impl Strategy<Value = String> {
    let object = |value: BoxedStrategy<String>| {
        let member = ("[ \n\t]{0,2}\"[b-e]\" ?: ?", value, " ?").prop_map(|(name, value, gap)| name + &value + &gap);
        prop::collection::vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(",")))
    };
    let text = r#""([a-zé{}:, ]|\\"|\\u00e9){0,4}""#.boxed();
    let other = prop_oneof![r"-?[1-9]\.[0-9]0(e[0-9])?|true|null|\[1, \{\}\]", object(text.clone())];
    let flag = prop::option::of(prop_oneof![text.clone(), object(text)]);
    ("\u{feff}?", object(other.boxed()), flag, "(\r?\n)?").prop_map(|(bom, others, flag, end)| {
        let comma = if others == "{}" { "" } else { "," };
        let flag = flag.map(|value| format!("\"a\": {value}{comma}")).unwrap_or_default();
        format!("{bom}{{{flag}{}{end}", &others[1..])
    })
}

const ENV_FILE: &str = "\u{feff}?(((export )?(F|G|MY_F) ?= ?([a-z0-9]{0,3}|'[a-z #\n]{0,4}'|\"[a-z #']{0,4}\")( # F=9)?|# F=9|)\r?\n){0,6}";

proptest! {
    #[test]
    fn json_set_changes_one_value_and_putting_back_gives_the_same_bytes(before in json_file(), value in ".{0,6}") {
        let parse = |bytes: &[u8]| lantern_base::text::decode(bytes).unwrap().parse::<Value>().unwrap();
        let mut expected = parse(before.as_bytes());
        let (name, slot) = if expected["a"].is_string() { ("a", &mut expected["a"]) } else { ("a.b", &mut expected["a"]["b"]) };
        *slot = value.as_str().into();
        let flag = key("f.json", name);
        let after = flag.set(before.as_bytes(), &value, JsonType::String).unwrap();
        prop_assert_eq!(parse(&after), expected);
        prop_assert_eq!(flag.put_back(&after, before.as_bytes()).unwrap(), before.as_bytes());
    }

    #[test]
    fn env_set_changes_one_value_and_putting_back_gives_the_same_bytes(before in ENV_FILE, value in "[ -~é]{0,6}") {
        let flag = key("f.env", "F");
        let other = key("f.env", "G");
        let Ok(after) = flag.set(before.as_bytes(), &value, JsonType::String) else {
            prop_assert!(value.contains(['$', '`', '\\']), "{value:?} was refused");
            return Ok(());
        };
        prop_assert_eq!(flag.get(&after).unwrap(), Some(value));
        prop_assert_eq!(other.get(&after).unwrap(), other.get(before.as_bytes()).unwrap());
        let back = flag.put_back(&after, before.as_bytes()).unwrap();
        prop_assert_eq!(flag.get(&back).unwrap(), flag.get(before.as_bytes()).unwrap());
        prop_assert_eq!(back, before.as_bytes());
    }

    #[test]
    fn any_bytes_give_an_error_or_the_value_and_never_a_panic(
        files in prop::array::uniform2(prop_oneof![
            any::<Vec<u8>>(),
            any::<Vec<u8>>().prop_map(|bytes| [&[0xFF, 0xFE], &bytes[..]].concat()),
            r#"([aé={}\[\]:,.#'"\\ \r\n1]|"a"|a=|export ){0,16}"#.prop_map(String::into_bytes),
            json_file().prop_map(String::into_bytes),
        ]),
        name in "[ab.é]{0,4}",
        value in ".{0,3}",
    ) {
        for flag in ["f.json", "f.env", "f.toml", "f.yaml", "f.ini", "f.conf"].map(|file| key(file, &name)) {
            if let Ok(after) = flag.set(&files[0], &value, JsonType::fitting(&[&value])) {
                prop_assert!(value::reads_as(flag.get(&after).unwrap().as_deref(), Some(&value)));
            }
            if let Ok(back) = flag.put_back(&files[0], &files[1]) {
                prop_assert_eq!(flag.get(&back).unwrap(), flag.get(&files[1]).unwrap());
            }
        }
    }
}

#[test]
fn a_switch_file_keeps_its_form_and_always_reads_as_what_was_set() {
    for (name, before, value, after, position) in [
        ("mode", "on\n", "off", Some("off\n"), "off"),
        ("mode", " 'OFF'\r\n", "on", Some(" 'on'\r\n"), "on"),
        ("enabled", "on", "false", Some("off"), "off"),
        ("mode", r#"{"mode":"on", "by": 1}"#, "off", Some(r#"{"mode":"off", "by": 1}"#), "off"),
        ("mode", "on\n", "shadow", None, "shadow"),
        ("mode", "", "off", None, "off"),
        ("note", "off", "hello", None, "off"),
    ] {
        let key = Key::of_switch(name);
        let edited = set(&key, before, value).unwrap();
        assert!(after.is_none_or(|after| after == edited), "{before:?} became {edited:?}");
        assert_eq!(crate::switch::parse(edited.as_bytes()).word(), position, "{edited:?}");
        let back = key.put_back(edited.as_bytes(), before.as_bytes()).unwrap();
        assert_eq!(key.get(&back).unwrap(), key.get(before.as_bytes()).unwrap(), "{before:?}");
    }
}

#[test]
fn an_edit_that_reaches_another_key_is_caught_in_every_format() {
    for (file, before, edited) in [
        ("f.json", r#"{"a": 0, "z": [1]}"#, r#"{"a": 1, "z": [2]}"#),
        ("f.toml", "a = 0\nz = 1\n", "a = 1\nz = '1'\n"),
        ("f.yaml", "a: 0\nz: 1\n", "a: 1\n"),
        ("f.ini", "a = 0\n", "a = 1\nz = 1\n"),
        ("f.env", "export a=0 z=5\n", "export a=1\n"),
    ] {
        let error = key(file, "a").proven(before.as_bytes(), edited.as_bytes(), Some("1")).unwrap_err();
        assert!(error.to_string().contains("would change `z` too"), "{file}: {error}");
    }
}
