//! Reading a value's quotes, and choosing ones on which the file's readers agree.
//!
//! systemd reads every spelling here as a shell does, so only a shell and python-dotenv need telling apart.

use anyhow::{bail, ensure};

use crate::flags::value::needs_escape;

/// Those that read the old value.
#[derive(Clone, Copy)]
pub struct Readers {
    pub shell: bool,
    pub dotenv: bool,
}

impl Readers {
    pub const ALL: Self = Self { shell: true, dotenv: true };
}

/// Keeps the old quotes, or their absence, unless the value needs others.
pub fn quote(value: &str, old_quote: Option<u8>, readers: Readers) -> anyhow::Result<String> {
    ensure!(!value.contains(needs_escape), "{value:?} has a control character, which an env file cannot hold");
    if old_quote.is_none() && value.chars().all(|c| c.is_alphanumeric() || "_-.,:/+@%=".contains(c)) {
        return Ok(value.to_owned());
    }
    // dotenv expands `${NAME}` within any quotes, and takes a backslash before the closing quote for an escape.
    let defeats_dotenv = value.contains("${") || value.ends_with('\\');
    let expands = value.contains(['$', '`']);
    // Within single quotes, dotenv alone reads two backslashes as one.
    let single_fits = !value.contains('\'') && !value.contains("\\\\") && !value.ends_with('\\');
    let double_fits = !(expands && readers.shell);
    if readers.dotenv && (defeats_dotenv || !(single_fits || double_fits)) {
        bail!("no quoting of {value:?} reads the same in a shell, dotenv and systemd; choose another value");
    }
    let prefers_double = old_quote == Some(b'"') || value.contains('\\');
    if single_fits && !(prefers_double && double_fits) {
        return Ok(format!("'{value}'"));
    }
    let mut escaped = value.replace('\\', "\\\\").replace('"', "\\\"");
    if !double_fits {
        escaped = escaped.replace('$', "\\$").replace('`', "\\`");
    }
    Ok(format!("\"{escaped}\""))
}

pub fn unquote(spelled: &[u8]) -> String {
    let (mut rest, escapable): (&[u8], &[u8]) = match spelled {
        [b'"', inner @ .., b'"'] => (inner, b"\"\\$`"),
        [b'\'', inner @ .., b'\''] => (inner, b"'"),
        bare => (bare, b""),
    };
    let mut value = Vec::new();
    while let [first, tail @ ..] = rest {
        rest = match tail {
            [escaped, tail @ ..] if *first == b'\\' && escapable.contains(escaped) => {
                value.push(*escaped);
                tail
            }
            _ => {
                value.push(*first);
                tail
            }
        };
    }
    String::from_utf8_lossy(&value).into_owned()
}
