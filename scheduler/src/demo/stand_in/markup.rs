//! Telegram's rules for `parse_mode: HTML`, as the stand-in applies them. It shares no code with the sender.

const TAGS: [&str; 16] = [
    "a",
    "b",
    "blockquote",
    "code",
    "del",
    "em",
    "i",
    "ins",
    "pre",
    "s",
    "span",
    "strike",
    "strong",
    "tg-emoji",
    "tg-spoiler",
    "u",
];

/// The text that a reader sees and its number of entities, or what is wrong with the markup.
pub fn parse(html: &str) -> Result<(String, usize), String> {
    let mut text = String::new();
    let mut entities = 0;
    let mut open = Vec::new();
    let mut rest = html;
    while let Some(start) = rest.find(['<', '>', '&']) {
        text += &rest[..start];
        let offset = html.len() - rest.len() + start;
        let (sign, after) = rest[start..].split_at(1);
        let closed = match sign {
            "&" => after.split_once(';'),
            "<" => after.split_once('>'),
            _ => None,
        };
        let (inside, tail) = closed.ok_or_else(|| format!("Unescaped \"{sign}\" at byte offset {offset}"))?;
        if sign == "&" {
            text.push(character(inside).ok_or_else(|| format!("Unsupported HTML entity at byte offset {offset}"))?);
        } else if let Some(name) = inside.strip_prefix('/') {
            if open.pop() != Some(name.trim().to_lowercase()) {
                return Err(format!("Unmatched end tag at byte offset {offset}"));
            }
        } else {
            let name = inside.split(' ').next().unwrap_or_default().to_lowercase();
            if !TAGS.contains(&name.as_str()) {
                return Err(format!("Unsupported start tag \"{name}\" at byte offset {offset}"));
            }
            open.push(name);
            entities += 1;
        }
        rest = tail;
    }
    match open.pop() {
        Some(name) => Err(format!("Can't find end tag corresponding to start tag \"{name}\"")),
        None => Ok((text + rest, entities)),
    }
}

fn character(name: &str) -> Option<char> {
    match name {
        "lt" => Some('<'),
        "gt" => Some('>'),
        "amp" => Some('&'),
        "quot" => Some('"'),
        _ => match name.strip_prefix("#x") {
            Some(hex) => char::from_u32(u32::from_str_radix(hex, 16).ok()?),
            None => char::from_u32(name.strip_prefix('#')?.parse().ok()?),
        },
    }
}
