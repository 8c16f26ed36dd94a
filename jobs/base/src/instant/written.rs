//! Times that are written out. The text is only cut into its date, its clock and its zone here, and jiff reads each.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::{Offset, TimeZone};
use regex::{Captures, Regex};

use super::{Doubt, Reading, zone};

const LONGEST_BYTES: usize = 120;
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// Each brings one family of forms to the shape of [`PARTS`].
static REWRITES: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
    [
        // Go's monotonic clock, and JavaScript's name of the zone.
        (r"\x20 (?: m=[+-][\d.]+ | \( [\w\x20+:.-]+ \) ) $", ""),
        // Apache and nginx.
        (r"^ (\d\d?/[a-z]{3}/\d{4}) :", "$1 "),
        // File names.
        (r"^ (\d{4}-\d\d-\d\d | \d{8}) [T_\x20-] (\d\d) [-._]? (\d\d) [-._]? (\d\d)", "$1 $2:$3:$4"),
        (r"^ (\d{4}[-/]\d\d[-/]\d\d | \d{8}) - (\d\d:\d\d:\d\d)", "$1 $2"),
        // A day with a zone.
        (r"^ (\d{4}[-/.]\d\d?[-/.]\d\d?) (\x20[+-]\d\d:?\d* | [+-]\d\d:\d\d | \x20?(?:Z|UTC|GMT)) $", "$1 00:00$2"),
    ]
    .map(|(text, replacement)| (pattern(text), replacement))
});

static PARTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^ (?<date> [\w\x20,./:-]+? ) [\x20T_]
          (?<hour> \d\d? ) (?<minutes> :\d\d (?: :\d\d )? ) (?: [.,:] (?<fraction> \d{1,9} ) \d* )?
          (?: \x20? (?<half> [AP] ) \.? M \b \.? )?
          (?: \x20 (?<year> \d{4} ) )?
          (?: \x20? (?: GMT | UTC )? (?<sign> [+-] ) (?<hours_east> \d\d? ) (?: :? (?<minutes_east> [0-5]\d ) )?
              (?: \x20 [+-] \d+ )? )?
          (?: \x20? \[? (?<name> Z | UT | [a-z]{3,5} | [a-z]+ / [\w/+-]+ ) \]? )?
          (?: \x20 (?<last_year> \d{4} ) )? $",
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?xi-u){text}")).expect("the pattern is valid")
}

pub fn read(text: &str, zone: &TimeZone) -> Reading {
    if text.len() > LONGEST_BYTES {
        return Err(Doubt::Unknown);
    }
    if let Some(reading) = iso(text, zone) {
        return Ok(reading);
    }
    let text = tidy(text);
    let Some(parts) = PARTS.captures(&text) else {
        return iso(&text, zone).map_or_else(|| Ok(zone::in_zone(date(&text, false)?.at(0, 0, 0, 0), zone)), Ok);
    };
    let part = |name| parts.name(name).map(|found| found.as_str());
    let year = part("year").or(part("last_year")).unwrap_or_default();
    let has_zone = part("sign").or(part("name")).is_some();
    let civil = date(&format!("{} {year}", &parts["date"]), has_zone)?.to_datetime(clock(&parts)?);
    match (offset(&parts)?, part("name")) {
        (Some(offset), _) => Ok(zone::at_offset(civil, offset)),
        (None, None) => Ok(zone::in_zone(civil, zone)),
        (None, Some(name)) => zone::in_named(civil, name, zone).or_else(|doubt| in_chicago(&text).ok_or(doubt)),
    }
}

fn iso(text: &str, zone: &TimeZone) -> Option<jiff::SignedDuration> {
    // To ISO 8601, the 03-15 of a file's name is three o'clock, fifteen hours west.
    if text.len() == 16 && text.as_bytes()[13] == b'-' {
        return None;
    }
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(match pieces.to_numeric_offset() {
        Some(offset) => zone::at_offset(civil, offset),
        None => zone::in_zone(civil, pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone)),
    })
}

/// RFC 2822 settles what CST is. jiff would take any name that the RFC lacks for UTC.
fn in_chicago(text: &str) -> Option<jiff::SignedDuration> {
    let time = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    text.ends_with(" CST").then(|| time.as_duration())
}

/// Without the brackets of a log or the quotes of JSON, and with single plain spaces.
fn tidy(text: &str) -> String {
    let within = |[start, end]: [char; 2]| text.strip_prefix(start)?.strip_suffix(end);
    let text = within(['[', ']']).or_else(|| within(['"', '"'])).unwrap_or(text);
    let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for (pattern, replacement) in &*REWRITES {
        if let Cow::Owned(rewritten) = pattern.replace(&text, *replacement) {
            text = rewritten;
        }
    }
    text
}

/// Tries each order that the words allow. A weekday must be the right one. A year of two digits counts only beside a
/// zone and a month's name, as in the dates of mail and HTTP.
fn date(text: &str, has_zone: bool) -> Result<Date, Doubt> {
    let text = text.to_lowercase();
    let words = text.split([' ', ',', '.', '/', ':', '-']).filter(|word| !["", "at", "of"].contains(word));
    let words: Vec<&str> = words.map(plain_word).collect();
    let (weekday, rest) = match words.split_first() {
        Some((first, rest)) if WEEKDAYS.contains(first) => ("%a ", rest),
        Some((first, rest)) if first.ends_with("day") => ("%A ", rest),
        _ => ("", &words[..]),
    };
    let orders: &[&str] = match rest {
        [digits] if digits.len() == 8 => &["%Y%m%d"],
        [year, _, _] if is_year(year) => &["%Y %m %d", "%Y %b %d", "%Y %B %d", "%G w%V %u"],
        [_, _, year] if is_year(year) => &["%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %m %Y", "%m %d %Y"],
        [_, _, year] if has_zone && year.len() == 2 => &["%d %b %y"],
        _ => &[],
    };
    let words = words.join(" ");
    let in_order = |order: &&str| strtime::parse(format!("{weekday}{order}"), &words).ok()?.to_date().ok();
    let mut dates = orders.iter().filter_map(in_order);
    let first = dates.next().ok_or(Doubt::Unknown)?;
    if dates.all(|other| other == first) { Ok(first) } else { Err(Doubt::DayOrMonth) }
}

fn is_year(word: &str) -> bool {
    word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// `12th` is 12, and `sept` is `sep`.
fn plain_word(word: &str) -> &str {
    if word == "sept" {
        return "sep";
    }
    let number = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending));
    number.filter(|number| number.parse::<u8>().is_ok()).unwrap_or(word)
}

fn clock(parts: &Captures<'_>) -> Result<Time, Doubt> {
    let hour: u8 = parts["hour"].parse().map_err(|_| Doubt::Unknown)?;
    let hour = match parts.name("half") {
        Some(_) if hour > 12 => return Err(Doubt::Unknown),
        Some(half) if half.as_str().eq_ignore_ascii_case("p") => hour % 12 + 12,
        Some(_) => hour % 12,
        None => hour,
    };
    let fraction = parts.name("fraction").map(|digits| format!(".{}", digits.as_str())).unwrap_or_default();
    format!("{hour:02}{}{fraction}", &parts["minutes"]).parse().map_err(|_| Doubt::Unknown)
}

fn offset(parts: &Captures<'_>) -> Result<Option<Offset>, Doubt> {
    let Some(sign) = parts.name("sign") else { return Ok(None) };
    let number = |name| parts.name(name).and_then(|digits| digits.as_str().parse::<i32>().ok()).unwrap_or(0);
    let seconds = number("hours_east") * 3600 + number("minutes_east") * 60;
    Offset::from_seconds(if sign.as_str() == "-" { -seconds } else { seconds }).map(Some).map_err(|_| Doubt::Unknown)
}
