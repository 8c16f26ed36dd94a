//! Finding the label in what a judge wrote. A reply that would need a guess has none.

use serde_json::Value;

const LABEL_CHARS: usize = 200;
/// Each `{` is a try at parsing, so a reply made of them must not take for ever.
const MOST_OBJECTS: usize = 200;

/// An allowed label comes back in its allowed spelling. With none allowed, only JSON is read.
pub fn label(reply: &str, allowed: &[&str]) -> Option<String> {
    // A reasoning model may try out every label before it answers.
    let answer = reply.rsplit("</think>").next().filter(|answer| !answer.contains("<think>"))?;
    let mut stated = answer.match_indices('{').take(MOST_OBJECTS).filter_map(|(start, _)| in_object(&answer[start..]));
    let label = match stated.next() {
        Some(first) => stated.all(|other| other.eq_ignore_ascii_case(&first)).then_some(first)?,
        None if allowed.is_empty() => return None,
        None => answer.to_owned(),
    };
    if allowed.is_empty() {
        return (!label.is_empty() && label.chars().count() <= LABEL_CHARS).then_some(label);
    }
    let bare =
        |text: &str| text.trim_matches(|c: char| c.is_whitespace() || "\"'`*.\u{feff}".contains(c)).to_lowercase();
    let word = bare(&label);
    let word = word.strip_prefix("label:").map_or(word.clone(), bare);
    let exact = allowed.iter().find(|known| **known == label);
    exact.or_else(|| allowed.iter().find(|known| bare(known) == word)).map(|known| known.to_string())
}

fn in_object(text: &str) -> Option<String> {
    let object = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Map<String, Value>>().next()?.ok()?;
    match object.iter().find(|(key, _)| key.eq_ignore_ascii_case("label"))?.1 {
        Value::String(label) => Some(label.trim().to_owned()),
        value @ (Value::Bool(_) | Value::Number(_)) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::label;

    const ALLOWED: &[&str] = &["repeat", "clean"];

    #[test]
    fn the_usual_wrappings_are_read() {
        for reply in [
            "\u{feff}{\"label\": \"repeat\", \"why\": \"not {clean}\"}\r\n",
            "Here it is:\n```json\n{\"Label\": \" Repeat \"}\n```",
            "<think>{\"label\": \"clean\"}? No.</think>{\"label\": \"repeat\"}",
            "**Repeat**.",
            "Label: repeat",
        ] {
            assert_eq!(label(reply, ALLOWED).as_deref(), Some("repeat"), "{reply}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for reply in [
            "",
            "not a repeat",
            "{\"label\": \"maybe\"}",
            "{\"label\": null}",
            "{\"label\": \"repe",
            "{\"label\": \"repeat\"} or {\"label\": \"clean\"}",
            "<think>{\"label\": \"repeat\"}",
        ] {
            assert_eq!(label(reply, ALLOWED), None, "{reply}");
        }
    }

    #[test]
    fn a_free_label_must_come_as_json() {
        assert_eq!(label("{\"label\": true}", &[]).as_deref(), Some("true"));
        assert_eq!([label("Sorry", &[]), label("{\"label\": \"\"}", &[])], [None, None]);
    }
}
