//! `KEY=value` lines, as shells, systemd and dotenv read them. Of repeated keys the last counts.

mod lines;
mod quoting;

use anyhow::{bail, ensure};
use lines::{Assignment, File, Line};
use quoting::Readers;

use super::others::Others;
use super::syntax::Syntax;
use super::text::{self, line_number, splice};
use super::value::JsonType;

#[derive(Clone, Copy, PartialEq)]
pub enum Env {
    /// A line may hold several assignments and commands, as in `export A=1 B=2` or `A=1; export A`.
    ShellWords,
    /// A bare value runs to the end of its line.
    WholeLines,
}

impl Syntax for Env {
    fn get(&self, text: &[u8], key: &str) -> anyhow::Result<Option<String>> {
        let file = self.parse(text)?;
        Ok(self.last(&file, key)?.map(|found| quoting::unquote(&text[found.value.clone()])))
    }

    fn set(&self, text: &[u8], key: &str, value: &str, _: JsonType) -> anyhow::Result<Vec<u8>> {
        let file = self.parse(text)?;
        let Some(old) = self.last(&file, key)? else {
            return self.write(&file, key, quoting::quote(value, None, Readers::ALL)?.as_bytes());
        };
        let mut old_quote = text[old.value.clone()].first().copied().filter(|first| b"\"'".contains(first));
        // Next to a space, dotenv takes what follows an empty value for the value.
        let beside = [text.get(old.value.start - 1), text.get(old.value.end)];
        if value.is_empty() && beside.into_iter().flatten().any(|byte| text::is_blank(*byte)) {
            old_quote.get_or_insert(b'\'');
        }
        let readers = Readers { shell: old.name.end + 1 == old.value.start, dotenv: old.line != Line::Shared };
        self.write(&file, key, quoting::quote(value, old_quote, readers)?.as_bytes())
    }

    fn put_back(&self, text: &[u8], key: &str, earlier: &[u8]) -> anyhow::Result<Vec<u8>> {
        let file = self.parse(text)?;
        if let Some(found) = self.last(&self.parse(earlier)?, key)? {
            return self.write(&file, key, &earlier[found.value.clone()]);
        }
        let mut edited = text.to_vec();
        for found in file.of(key).into_iter().rev() {
            let line = line_number(text, found.name.start);
            ensure!(found.line != Line::Shared, "`{key}` now shares line {line} with more; take it out by hand");
            edited = text::remove_lines(&edited, found.name.start..found.value.end);
        }
        Ok(edited)
    }

    fn others(&self, text: &[u8], key: &str) -> anyhow::Result<Others> {
        let file = self.parse(text)?;
        let mut others = Others::beside(key);
        for found in &file.assignments {
            others.add(&String::from_utf8_lossy(&text[found.name.clone()]), &text[found.value.clone()]);
        }
        for command in &file.commands {
            others.add("a command", &text[command.clone()]);
        }
        Ok(others)
    }
}

/// The first line that is more than a list of variables would have, such as a section's header or a line of code.
pub fn first_foreign_line(text: &[u8]) -> anyhow::Result<Option<usize>> {
    let file = File::parse(text, true)?;
    let is_usual = |command: &[u8]| {
        let program = command.split(|byte| text::is_blank(*byte)).next().unwrap_or_default();
        let sets_option = command.starts_with(b"set -") || command.starts_with(b"set +");
        sets_option || matches!(program, b"export" | b"unset" | b"." | b"source")
    };
    let foreign = file.commands.iter().find(|command| !is_usual(&text[(*command).clone()]));
    Ok(foreign.map(|command| line_number(text, command.start)))
}

impl Env {
    fn parse(self, text: &[u8]) -> anyhow::Result<File<'_>> {
        let file = File::parse(text, self == Self::ShellWords)?;
        if file.assignments.is_empty()
            && let Some(line) = first_foreign_line(text)?
        {
            bail!("line {line} is not KEY=value, nor is any other; if the file is not env, set the flag's `format`");
        }
        Ok(file)
    }

    fn last<'f>(self, file: &'f File<'_>, key: &str) -> anyhow::Result<Option<&'f Assignment>> {
        let Some(found) = file.of(key).pop() else { return Ok(None) };
        let line = line_number(file.text, found.value.end);
        ensure!(found.line != Line::RunsOn, "line {line} goes on after the closing quote of `{key}`; mend it by hand");
        if self == Self::WholeLines {
            return Ok(Some(found));
        }
        ensure!(
            found.line != Line::Disputed,
            "a shell and dotenv differ on where `{key}` ends on line {line}; give it quotes and a line of its own"
        );
        ensure!(
            !found.is_nested,
            "`{key}` is set inside a condition, a loop, a function or a here-document on line {line}, \
             and may not take effect; set it at the end of the file by hand"
        );
        if let Some(at) = file.command_that_sets(key, found.value.end) {
            let later = line_number(file.text, at);
            bail!("line {later} sets `{key}` again, in a command that lantern cannot edit; mend it by hand");
        }
        Ok(Some(found))
    }

    fn write(self, file: &File<'_>, key: &str, spelled: &[u8]) -> anyhow::Result<Vec<u8>> {
        let text = file.text;
        if let Some(found) = self.last(file, key)? {
            return Ok(splice(text, found.value.clone(), spelled));
        }
        let is_name = !key.is_empty() && key.bytes().all(lines::in_name);
        ensure!(is_name, "{key:?} cannot name a variable; correct the flag's `key`");
        Ok(text::insert_lines(text, text.len(), &[[key.as_bytes(), b"=", spelled].concat()]))
    }
}
