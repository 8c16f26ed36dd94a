//! TOML. The parser says where each value lies, and only those bytes are edited.

use std::ops::Range;

use anyhow::{anyhow, bail, ensure};
use toml::de::{DeTable, DeValue};

use super::others::Others;
use super::path::{self, Trail};
use super::syntax::Syntax;
use super::text::{self, splice};
use super::value::{JsonType, double_quoted, misfit, needs_escape};

pub struct Toml;

impl Syntax for Toml {
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
        let file = File::parse(text)?;
        let Some(found) = file.find(key)? else { return Ok(None) };
        match found.value {
            DeValue::Table(_) | DeValue::Array(_) => {
                bail!("`{key}` holds a table or a list; point the flag's `key` at a single value")
            }
            DeValue::String(value) => Ok(Some(value.to_string())),
            _ => Ok(Some(file.text[found.span].to_owned())),
        }
    }

    fn set(&self, text: &[u8], key: &str, value: &str, if_new: JsonType) -> anyhow::Result<Vec<u8>> {
        let file = File::parse(text)?;
        let kind = match file.find(key)?.map(|found| (found.value, found.span)) {
            None => if_new,
            Some((DeValue::String(_), span)) => return file.write(key, &quoted_like(&file.text[span], value)),
            Some((DeValue::Boolean(_), _)) => JsonType::Boolean,
            Some((DeValue::Integer(_), _)) => JsonType::Integer,
            Some((DeValue::Float(_), _)) => JsonType::Number,
            Some(_) => {
                ensure!(matches!(bare(value), Some(DeValue::Datetime(_))), misfit(key, "a date or a time", value));
                return file.write(key, value);
            }
        };
        let spelled = match (kind, bare(value)) {
            (JsonType::String, _) => double_quoted(value),
            (JsonType::Boolean, Some(DeValue::Boolean(_))) | (JsonType::Number, Some(DeValue::Float(_))) => {
                value.into()
            }
            (JsonType::Integer, Some(DeValue::Integer(number)))
                if i64::from_str_radix(number.as_str(), number.radix()).is_ok() =>
            {
                value.into()
            }
            (JsonType::Number, _) if JsonType::Integer.fits(value) => format!("{value}.0"),
            _ => bail!(misfit(key, kind.described(), value)),
        };
        file.write(key, &spelled)
    }

    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        let file = File::parse(text)?;
        let earlier = File::parse(earlier)?;
        if let Some(found) = earlier.find(key)? {
            return file.write(key, &earlier.text[found.span]);
        }
        let trail = file.follow(key)?;
        if !trail.missing.is_empty() {
            return Ok(text.to_vec());
        }
        let edited = file.remove(&trail.steps);
        let parent: Vec<String> = trail.steps[..trail.steps.len() - 1].iter().map(|step| step.name.into()).collect();
        // A header that was made only to hold the key goes with it.
        let made_for_it = earlier.header(&parent).is_none();
        let emptied = File::parse(&edited)?.header(&parent).filter(|header| header.is_empty);
        match emptied {
            Some(header) if made_for_it => Ok(text::remove_header(&edited, header.start)),
            _ => Ok(edited),
        }
    }

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others> {
        let mut others = Others::beside(&path::names(key)?.join("."));
        for (name, value) in &File::parse(text)?.root {
            collect(name.get_ref(), value.get_ref(), &mut others);
        }
        Ok(others)
    }
}

/// Whether it is valid TOML with a string or a list as TOML writes them: `name = "text"`.
pub fn is_spaced_and_quoted(text: &[u8]) -> bool {
    let shows = text.windows(4).any(|bytes| matches!(bytes, [b' ', b'=', b' ', b'"' | b'\'' | b'[']));
    shows && File::parse(text).is_ok()
}

fn collect(path: &str, value: &DeValue<'_>, others: &mut Others) {
    match value {
        DeValue::Table(table) if table.is_empty() => others.add_empty(path, "table"),
        DeValue::Table(table) => {
            for (name, value) in table {
                collect(&format!("{path}.{}", name.get_ref()), value.get_ref(), others);
            }
        }
        DeValue::Array(items) => {
            others.add(path, "list");
            for (index, item) in items.iter().enumerate() {
                collect(&format!("{path}[{index}]"), item.get_ref(), others);
            }
        }
        single => others.add(path, format!("{single:?}")),
    }
}

struct File<'a> {
    text: &'a str,
    root: DeTable<'a>,
}

/// A key of a table, with its value.
struct Step<'a> {
    name: &'a str,
    name_start: usize,
    value: &'a DeValue<'a>,
    /// Of a table that is not inline: its header, or else the name that implies it.
    span: Range<usize>,
}

#[derive(PartialEq)]
enum Form {
    /// `[table]` or `[[table]]`.
    Header,
    /// A table that exists only as part of a dotted key or of another's header.
    Implied,
    /// Whatever stands after `=`, inline tables too.
    Value,
}

struct Header {
    start: usize,
    is_empty: bool,
}

impl<'a> File<'a> {
    fn parse(text: &'a [u8]) -> anyhow::Result<Self> {
        let text = text::utf8(text)?;
        let root = DeTable::parse(text).map_err(|cause| {
            let line = text::line_number(text.as_bytes(), cause.span().unwrap_or_default().start);
            anyhow!("it is not valid TOML (line {line}: {}); mend it by hand", cause.message())
        })?;
        Ok(Self { text, root: root.into_inner() })
    }

    /// The keys below a step, or at the top.
    fn children<'s>(&'s self, parent: Option<&Step<'s>>) -> impl Iterator<Item = Step<'s>> + use<'s, 'a> {
        let table: Option<&'s DeTable<'s>> = match parent {
            None => Some(&self.root),
            Some(step) => step.value.as_table(),
        };
        table.into_iter().flatten().map(|(name, value)| Step {
            name: name.get_ref(),
            name_start: name.span().start,
            value: value.get_ref(),
            span: value.span(),
        })
    }

    fn trail(&self, names: &[String]) -> Trail<Step<'_>> {
        path::follow(names, &|parent, name| self.children(parent).find(|child| child.name == name))
    }

    fn follow(&self, key: &str) -> anyhow::Result<Trail<Step<'_>>> {
        let trail = self.trail(&path::names(key)?);
        if !trail.missing.is_empty()
            && let Some(Step { name, value, .. }) = trail.steps.last()
        {
            ensure!(!value.is_array(), "`{name}` is a list, and a flag's `key` cannot reach into one");
            ensure!(value.is_table(), "`{name}` is not a table; correct the flag's `key`");
        }
        Ok(trail)
    }

    fn find(&self, key: &str) -> anyhow::Result<Option<Step<'_>>> {
        let mut trail = self.follow(key)?;
        Ok(if trail.missing.is_empty() { trail.steps.pop() } else { None })
    }

    fn header(&self, names: &[String]) -> Option<Header> {
        let trail = self.trail(names);
        let table = trail.steps.last()?;
        let found = trail.missing.is_empty() && self.form(table) == Form::Header;
        found.then(|| Header { start: table.span.start, is_empty: self.value_ends(Some(table)).is_empty() })
    }

    fn form(&self, step: &Step<'_>) -> Form {
        let first = self.text.as_bytes()[step.span.start];
        // A list is told from `[[table]]` by coming after its name.
        let is_header = first == b'[' && (step.value.is_table() || step.span.start < step.name_start);
        if is_header {
            Form::Header
        } else if step.value.is_table() && first != b'{' {
            Form::Implied
        } else {
            Form::Value
        }
    }

    /// Where each `key = value` of a table ends, those with dotted keys too.
    fn value_ends<'s>(&'s self, table: Option<&Step<'s>>) -> Vec<usize> {
        let ends = self.children(table).flat_map(|child| match self.form(&child) {
            Form::Header => Vec::new(),
            Form::Implied => self.value_ends(Some(&child)),
            Form::Value => vec![child.span.end],
        });
        ends.collect()
    }

    /// The index of the last step whose header or braces hold the keys below it. None for the top of the file.
    fn holder(&self, steps: &[Step<'_>]) -> Option<usize> {
        steps.iter().rposition(|step| self.form(step) != Form::Implied)
    }

    fn write(&self, key: &str, spelled: &str) -> anyhow::Result<Vec<u8>> {
        let text = self.text.as_bytes();
        let Trail { steps, missing } = self.follow(key)?;
        let parent = steps.last();
        let Some((name, new_tables)) = missing.split_last() else {
            let span = parent.map(|found| found.span.clone()).unwrap_or_default();
            return Ok(splice(text, span, spelled.as_bytes()));
        };
        let holder = self.holder(&steps);
        let implied = &steps[holder.map_or(0, |index| index + 1)..];
        let pair = format!("{} = {spelled}", dotted(implied, &missing));
        let last_end = self.value_ends(parent).into_iter().max();
        if let Some(braces) = holder.map(|index| &steps[index])
            && self.form(braces) == Form::Value
        {
            let (at, comma) = last_end.map_or((braces.span.start + 1, ""), |end| (end, ", "));
            return Ok(splice(text, at..at, format!("{comma}{pair}").as_bytes()));
        }
        let has_dotted_keys = !implied.is_empty() && last_end.is_some();
        if !has_dotted_keys && (!implied.is_empty() || !new_tables.is_empty()) {
            let header = format!("[{}]", dotted(&steps, new_tables));
            return Ok(text::append_section(text, &header, format!("{} = {spelled}", spell_name(name)).as_bytes()));
        }
        let at = match last_end.or(parent.map(|header| header.span.end)) {
            Some(end) => text::next_line(text, end),
            None => match text::skip_space_and_comments(text, 0) {
                first_header if first_header < text.len() => text::above_comments(text, first_header),
                end => end,
            },
        };
        Ok(text::insert_lines(text, at, &[pair]))
    }

    /// Takes out the last of `steps`.
    fn remove(&self, steps: &[Step<'_>]) -> Vec<u8> {
        let text = self.text.as_bytes();
        let Some((pair, parents)) = steps.split_last() else { return text.to_vec() };
        let holder = self.holder(parents).map(|index| &parents[index]);
        match holder.filter(|holder| self.form(holder) == Form::Value) {
            None => text::remove_lines(text, pair.name_start..pair.span.end),
            Some(braces) => {
                let previous = self.value_ends(Some(braces)).into_iter().filter(|end| *end < pair.span.end).max();
                let first = text::skip_space_and_comments(text, braces.span.start + 1);
                splice(text, text::with_its_comma(text, previous, first..pair.span.end), b"")
            }
        }
    }
}

/// What `value` is to TOML without quotes, if it is one value and nothing more.
fn bare(value: &str) -> Option<DeValue<'_>> {
    let parsed = DeValue::parse(value).ok()?;
    (parsed.span() == (0..value.len())).then(|| parsed.into_inner())
}

/// Keeps the kind of quotes, unless a literal string cannot hold the value.
fn quoted_like(old: &str, value: &str) -> String {
    let literal = old.starts_with('\'') && !value.contains('\'') && !value.contains(needs_escape);
    let single_line = if literal { format!("'{value}'") } else { double_quoted(value) };
    if old.starts_with("'''") || old.starts_with("\"\"\"") {
        let two_more = single_line[..1].repeat(2);
        return format!("{two_more}{single_line}{two_more}");
    }
    single_line
}

fn dotted(steps: &[Step<'_>], more: &[String]) -> String {
    let names = steps.iter().map(|step| step.name).chain(more.iter().map(String::as_str));
    names.map(spell_name).collect::<Vec<_>>().join(".")
}

fn spell_name(name: &str) -> String {
    let bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if bare { name.to_owned() } else { double_quoted(name) }
}
