//! Finding the label in what a judge wrote. A reply that would need a guess has none.

use serde_json::Value;

type Object = serde_json::Map<String, Value>;

const LABEL_CHARS: usize = 200;
const REASON_CHARS: usize = 2000;
const REASON_KEYS: [&str; 5] = ["reason", "why", "rationale", "explanation", "reasoning"];
/// Each `{` is a try at parsing, so a reply made of them must not take for ever.
const MOST_OBJECTS: usize = 200;

/// An allowed label comes back in its allowed spelling. With none allowed, only JSON is read.
pub fn label(reply: &str, allowed: &[&str]) -> Option<String> {
    let answer = after_thinking(reply)?;
    let mut stated = objects(answer).filter_map(|object| label_in(&object));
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

/// Whether a reply that was cut off had got to its answer. An object in the midst of prose may be only a draft.
pub fn is_settled(reply: &str) -> bool {
    let Some(answer) = after_thinking(reply) else { return false };
    let Some((before, _)) = answer.split_once('{') else { return true };
    matches!(before.trim(), "" | "```" | "```json")
}

/// What the judge wrote beside its label, in the same object.
pub fn reason(reply: &str) -> Option<String> {
    let object = objects(after_thinking(reply)?).find(|object| field(object, "label").is_some())?;
    let reason = REASON_KEYS.iter().find_map(|key| field(&object, key)?.as_str())?.trim();
    (!reason.is_empty()).then(|| reason.chars().take(REASON_CHARS).collect())
}

/// A reasoning model may try out every label before it answers.
fn after_thinking(reply: &str) -> Option<&str> {
    reply.rsplit("</think>").next().filter(|answer| !answer.contains("<think>"))
}

fn objects(answer: &str) -> impl Iterator<Item = Object> {
    let starts = answer.match_indices('{').take(MOST_OBJECTS);
    starts.filter_map(|(start, _)| serde_json::Deserializer::from_str(&answer[start..]).into_iter().next()?.ok())
}

fn field<'a>(object: &'a Object, name: &str) -> Option<&'a Value> {
    object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn label_in(object: &Object) -> Option<String> {
    match field(object, "label")? {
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
    fn a_reason_is_taken_from_beside_the_label_and_never_from_the_thinking() {
        let reply = r#"<think>{"label": "clean", "reason": "no"}</think>{"Why": " it hung ", "label": "repeat"}"#;
        assert_eq!(super::reason(reply).as_deref(), Some("it hung"));
        assert_eq!(super::reason(r#"{"label": "repeat"}"#), None);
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
