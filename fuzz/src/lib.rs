//! What must hold of each parser for any bytes at all. The fuzz targets and the property tests both
//! call these. Each panics if its property fails, and says whether the parser accepted the input.

use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_agent::flags::{JsonType, Key};
use lantern_agent::switch::{self, Position};
use lantern_base::span::Span;
use lantern_base::{instant, moment, text};
use lantern_jobs::job::Job;
use lantern_jobs::rows::{self, Columns, Source};
use lantern_proto::token::{Role, Token};
use serde_json::Value;

/// A line with the key, a line with the value, and then the file, which is tried as every format. A value that was set
/// reads back, setting it again changes nothing, the key `other` keeps its value, and the old value can be put back.
pub fn flag_files(bytes: &[u8]) -> bool {
    let mut parts = bytes.splitn(3, |byte| *byte == b'\n');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let value = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let before = parts.next().unwrap_or_default();
    let if_new = JsonType::fitting(&[&value]);
    let holds = ["json", "toml", "yaml", "ini", "env", "conf"].map(|extension| {
        let file = Path::new("flags").with_extension(extension);
        let flag = Key::new(&file, &name);
        let other = Key::new(&file, "other");
        let Ok(after) = flag.set(before, &value, if_new) else { return false };
        let found = flag.get(&after).unwrap().unwrap();
        // A TOML float that is set to `1` stays a float.
        assert!(found == value || found == format!("{value}.0"), "{extension}");
        assert_eq!(flag.set(&after, &value, if_new).unwrap(), after, "{extension}");
        if !name.to_lowercase().contains("other")
            && let Ok(Some(untouched)) = other.get(before)
        {
            assert_eq!(other.get(&after).unwrap(), Some(untouched), "{extension}");
        }
        let back = flag.put_back(&after, before).unwrap_or_else(|cause| panic!("{extension}: {cause}"));
        assert_eq!(flag.get(&back).unwrap(), flag.get(before).unwrap(), "{extension}");
        true
    });
    holds.contains(&true)
}

/// Letter case, surrounding space and the encoding never matter. Nothing is on without saying so, and
/// an off wins beside anything.
pub fn switches(bytes: &[u8]) -> bool {
    let position = switch::parse(bytes);
    let Ok(text) = text::decode(bytes) else {
        assert_eq!(position.word(), "unclear");
        return false;
    };
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for same in [format!(" {text}\r\n").as_bytes(), format!("\u{feff}{}", text.to_ascii_uppercase()).as_bytes(), &utf16]
    {
        assert_eq!(switch::parse(same).word(), position.word());
    }
    if position == Position::On {
        // A backslash can spell any of the words.
        assert!(["on", "live", "true", "\\"].iter().any(|word| text.to_lowercase().contains(word)));
    }
    if let Ok(Value::Object(mut keys)) = serde_json::from_str(&text.to_lowercase()) {
        keys.insert(" Enabled".into(), false.into());
        assert_eq!(switch::parse(Value::Object(keys).to_string().as_bytes()), Position::Off);
    }
    !matches!(position, Position::Unclear(_))
}

/// What is printed reads back the same, and two durations side by side add up.
pub fn durations(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Ok(span) = text.parse::<Span>() else { return false };
    assert!(span.ms() >= 0);
    assert_eq!(span.to_string().parse::<Span>().unwrap(), span);
    match format!("{text} {text}").parse::<Span>() {
        Ok(twice) => assert_eq!(twice.ms(), 2 * span.ms()),
        Err(cause) => assert!(span.ms() > Span::days(500 * 365).ms(), "{cause}"),
    }
    true
}

/// A time reads back from its RFC 3339 form in any zone, the zone moves it by under a day, and
/// `instant()` agrees with the reader of job files.
pub fn timestamps(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let zone = moment::zone("America/Los_Angeles").unwrap();
    let seconds = instant::of_text(&text, &zone).ok().flatten();
    assert!(seconds.is_none_or(f64::is_finite));
    let Ok(time) = moment::parse(&text, &zone) else { return seconds.is_some() };
    assert_eq!(moment::parse(&time.to_string(), &TimeZone::UTC).unwrap(), time);
    if let Ok(in_utc) = moment::parse(&text, &TimeZone::UTC) {
        assert!((0..Span::hours(9).ms()).contains(&moment::ms_between(in_utc, time)));
    }
    if text.trim().trim_matches('"').parse::<f64>().is_err() {
        assert!((seconds.unwrap() - time.as_millisecond() as f64 / 1000.0).abs() < 0.002);
    }
    true
}

/// The input is tried as a token, and as the lines of one's fields. A token reads back, wrapped or
/// not. One that is cut short is refused, and the refusal does not quote it.
pub fn tokens(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let parsed = text.parse::<Token>().ok();
    let mut lines = text.lines().map(str::to_owned);
    let [name, fingerprint, secret] = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let made = Token { name, role: Role::Agent, fingerprint, secret, addresses: lines.collect() };
    for token in parsed.iter().chain([&made]) {
        let whole = token.to_string();
        let (head, tail) = whole.split_at(bytes.iter().map(|byte| usize::from(*byte)).sum::<usize>() % whole.len());
        assert!(format!("{head}\r\n {tail}\n").parse::<Token>().unwrap() == *token);
        let refusal = format!("{:#}", head.parse::<Token>().err().unwrap());
        assert!(head.len() < 20 || !refusal.contains(head));
    }
    parsed.is_some()
}

/// A refusal names the file. A job reads the same with Windows line ends, its due times rise, its
/// window opens within two days, and its period does not end before it starts unless `since` says so.
pub fn job_files(bytes: &[u8]) -> bool {
    let Ok(text) = text::decode(bytes) else { return false };
    let parse = |text: &str| Job::parse("fuzzed".parse().unwrap(), text, &TimeZone::UTC);
    let job = match parse(&text) {
        Ok(job) => job,
        Err(cause) => {
            assert!(format!("{cause:#}").contains("jobs/fuzzed.toml"), "{cause:#}");
            return false;
        }
    };
    if !["\r", "'''", "\"\"\""].iter().any(|keeps_line_ends| text.contains(keeps_line_ends)) {
        assert_eq!(parse(&text.replace('\n', "\r\n")).unwrap().definition(), job.definition());
    }
    // The night before a change of the clocks in North America.
    let mut earlier: Timestamp = "2026-03-08T05:00:00Z".parse().unwrap();
    for due in job.trigger.known_after(earlier, 4) {
        assert!(std::mem::replace(&mut earlier, due) < due);
        assert!(job.since.is_some() || job.period_ending(due, None).since <= due);
        let opens = job.window.map_or(due, |window| window.open_from(due, &job.zone));
        assert!((0..Span::days(2).ms()).contains(&moment::ms_between(due, opens)));
    }
    true
}

/// A refusal names the file and keeps no copy. Rows that are kept read back as the same cells.
pub fn rows(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let given = folder.path().join("given");
    let kept = folder.path().join("kept.jsonl");
    std::fs::write(&given, bytes).unwrap();
    let mut first = Vec::new();
    let mut second = Vec::new();
    let keep = |all: &mut Vec<_>, row: &rows::Row<'_>| all.push(row.to_json());
    let saved = rows::save(Source::File(&given), Columns::default(), &kept, |row| {
        keep(&mut first, row);
        Ok(())
    });
    if let Err(cause) = saved {
        assert!(format!("{cause:#}").contains("given") && !kept.exists(), "{cause:#}");
        return false;
    }
    let read = rows::read(Source::File(&kept), Columns::default(), |row| {
        keep(&mut second, row);
        Ok(())
    });
    read.unwrap();
    assert_eq!(first, second);
    !first.is_empty()
}
