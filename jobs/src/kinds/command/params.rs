//! Putting a command's parameters into its arguments.

use std::collections::BTreeMap;

/// Replaces each `{name}` of a known parameter. It is one pass, so a value is never read as a
/// placeholder, and other braces stay as they are.
pub fn fill(argv: &[String], params: &BTreeMap<String, String>) -> Vec<String> {
    let fill_one = |argument: &String| {
        let mut parts = argument.split('{');
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part.split_once('}').and_then(|(name, rest)| Some([params.get(name)?, rest])) {
                Some(replaced) => filled.extend(replaced),
                None => filled.extend(["{", part]),
            }
        }
        filled
    };
    argv.iter().map(fill_one).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_stays_one_argument_and_is_not_expanded_again() {
        let params = [("a".into(), "{b} ; x".into()), ("b".into(), "2".into())].into();
        let argv = ["--a={a}", "{{b}}", "{print $1}"].map(String::from);
        assert_eq!(super::fill(&argv, &params), ["--a={b} ; x", "{2}", "{print $1}"]);
    }
}
