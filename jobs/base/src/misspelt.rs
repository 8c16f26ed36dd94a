//! What the operator may have meant by a key that lantern does not know.

use crate::text;

/// What other programs call lantern's keys, and lantern's own words for one thing. Earlier words are suggested first.
const SAME_MEANING: [&[&str]; 14] = [
    &["cron", "schedule", "crontab", "when"],
    &["every", "interval", "frequency", "repeat"],
    &["after", "depends_on", "needs", "follows"],
    &["timezone", "tz", "zone"],
    &["retries", "attempts", "tries"],
    &["alert", "notify", "on_failure"],
    &["kind", "type"],
    &["argv", "command", "run", "cmd", "args", "exec", "script", "program"],
    &["cwd", "dir", "directory", "workdir", "working_directory"],
    &["path", "file", "filename"],
    &["snapshot", "store", "stores", "database", "db", "source"],
    &["sql", "queries", "query"],
    &["size", "n", "count", "limit"],
    &["agent", "host", "machine"],
];

/// The end of the sentence that names the unknown `key`. `above` are the file's own keys, if it stands in a table.
pub fn advice(key: &str, known: &[&str], above: &[&str]) -> String {
    let synonym = || {
        let key = key.to_lowercase();
        let is_meant = |word: &&str| **word == key || word.len() > 6 && strsim::damerau_levenshtein(word, &key) == 1;
        let words = SAME_MEANING.iter().find(|words| words.iter().any(is_meant))?;
        words.iter().copied().find(|word| known.contains(word))
    };
    let one_letter_off = known.iter().copied().find(|known| key.len() > 4 && strsim::levenshtein(key, known) == 1);
    if !above.contains(&key)
        && let Some(near) = one_letter_off.or_else(synonym).or_else(|| slip(key, known))
    {
        return format!("the nearest known key is `{near}`");
    }
    if let Some(near) = slip(key, above) {
        let instead = synonym().map(|word| format!(", and this table has `{word}`")).unwrap_or_default();
        return format!("`{near}` belongs above the first [table]{instead}");
    }
    let ranked = text::by_likeness(key, known.iter().map(|known| (*known, format!("`{known}`"))));
    if ranked.is_empty() { "remove it".to_owned() } else { format!("the keys here are {}", ranked.join(", ")) }
}

/// The likest of the keys that it could be a slip for: a few letters off, cut short, or with a word more or less.
fn slip<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let key = key.to_lowercase();
    let is_near = |known: &&str| {
        let edits = strsim::damerau_levenshtein(&key, known);
        let longer = key.len().max(known.len());
        let is_part = key.len().min(known.len()) >= 3 && (key.contains(*known) || known.contains(&key));
        edits == 1 || 5 * edits <= 2 * longer || is_part || strsim::jaro_winkler(&key, known) > 0.8
    };
    text::nearest(&key, known.iter().copied().filter(is_near))
}

#[cfg(test)]
mod tests {
    use super::advice;

    const JOB: [&str; 12] = [
        "cron", "every", "at", "after", "alert", "timezone", "timeout", "since", "retries", "checks", "cwd", "command",
    ];

    #[test]
    fn a_slip_or_another_programs_word_gets_the_right_key() {
        for (key, meant) in [
            ("ta", "at"),
            ("corn", "cron"),
            ("Time-Out", "timeout"),
            ("timeout_seconds", "timeout"),
            ("retry", "retries"),
            ("max_retries", "retries"),
            ("zone", "timezone"),
            ("schedule", "cron"),
            ("interval", "every"),
            ("cmd", "command"),
        ] {
            assert_eq!(advice(key, &JOB, &[]), format!("the nearest known key is `{meant}`"), "{key}");
        }
    }

    #[test]
    fn a_key_that_is_like_none_gets_no_guess() {
        assert_eq!(advice("cron", &["sql", "judge"], &JOB), "`cron` belongs above the first [table]");
        assert_eq!(advice("colour", &["sql"], &JOB), "the keys here are `sql`");
    }
}
