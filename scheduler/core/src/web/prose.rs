//! Lantern's own messages as markup: commands as code, and the ids of runs and changes as links.

use std::sync::LazyLock;

use lantern_base::text::as_displayed;
use maud::{Markup, html};
use regex::Regex;

use super::paths::{change_path, run_path};

/// One of lantern's messages, whose commands and keys stand between backticks. Do not put it inside a link.
pub fn prose(text: &str) -> Markup {
    let text = as_displayed(text);
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (linked(part)) } }
        } @else { (linked(&text)) }
    }
}

/// The same, standing alone.
pub fn sentence(text: &str) -> Markup {
    html! { span.sentence { (prose(text)) } }
}

/// The text as it is, with a link on each id.
pub fn linked(text: &str) -> Markup {
    /// A whole name or path, without the full stop that may follow it.
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w./-]*\w").expect("a valid pattern"));
    let mut parts = Vec::new();
    let mut done = 0;
    for word in WORD.find_iter(text) {
        if let Some(path) = page_of(word.as_str()) {
            parts.push(html! { (text[done..word.start()]) a.id href=(path) { (word.as_str()) } });
            done = word.end();
        }
    }
    html! { @for part in parts { (part) } (text[done..]) }
}

fn page_of(word: &str) -> Option<String> {
    static ID: LazyLock<Regex> = LazyLock::new(|| {
        let change = "c[0-9a-f]{12}";
        // It ends as the id of a run by hand does.
        let uuid = r".*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
        let run = r"[^/]+-([0-9a-f]{12}|[0-9]{8}T[0-9]{6}(\.[0-9]+)?Z)";
        Regex::new(&format!("^((?<change>{change})|{uuid}|(?<run>{run}))$")).expect("a valid pattern")
    });
    let id = ID.captures(word)?;
    id.name("change").map(|_| change_path(word)).or_else(|| id.name("run").map(|_| run_path(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_ids_become_links() {
        let text = "<b> after c0123456789ab. größe..a-20261012T033000Z and x-0123456789ab: not /runs/x-0123456789ab, \
                    a.bak-c0123456789ab-20261012 or 123e4567-e89b-12d3-a456-426614174000";
        let markup = prose(text).0;
        let targets: Vec<&str> = markup.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        let wanted = ["/changes/c0123456789ab", "/runs/gr%C3%B6%C3%9Fe..a-20261012T033000Z", "/runs/x-0123456789ab"];
        assert_eq!(targets, wanted);
        assert!(markup.starts_with("&lt;b&gt; after <a") && markup.ends_with("426614174000"), "{markup}");
    }
}
