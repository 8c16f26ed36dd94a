//! Which of the paths in a command are code that it will run, and which are only data.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lantern_base::config;

use super::programs::{self, CODE_OPTIONS, CODE_VARIABLES, INLINE_OPTIONS, Kind};
use super::shell;
use crate::process::Program;
use crate::process::executable::{self, OTHER_LANGUAGES};

/// Ends a `#!` line that names its own file.
const DEEPEST: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A program or a script that is sure to be run.
    Script,
    /// It may be run, or code may be looked for in it.
    Library,
    /// A working folder.
    Folder,
}

pub struct Code {
    pub path: PathBuf,
    pub role: Role,
}

pub fn of(program: &Program, home: &Path) -> Vec<Code> {
    let mut finder = Finder {
        cwd: program.cwd.clone(),
        search: program.search_path(),
        variables: BTreeMap::new(),
        found: Vec::new(),
        depth: 0,
        changes_user: false,
    };
    for (name, value) in &program.env {
        finder.set(name, value);
    }
    finder.command(&program.argv);
    if program.cwd != home && !finder.changes_user {
        finder.found.push(Code { path: program.cwd.clone(), role: Role::Folder });
    }
    finder.found
}

struct Finder {
    cwd: PathBuf,
    search: OsString,
    variables: BTreeMap<String, String>,
    found: Vec<Code>,
    depth: usize,
    /// The command leaves root by itself, as with `runuser`, which only root may start.
    changes_user: bool,
}

impl Finder {
    fn command(&mut self, words: &[String]) {
        let Some((name, arguments)) = words.split_first() else { return };
        if self.depth >= DEEPEST {
            return;
        }
        self.depth += 1;
        self.program(name);
        match Kind::of(name) {
            Kind::Shell => self.shell(arguments),
            Kind::Interpreter => self.interpreter(programs::name_of(name), arguments),
            Kind::Filter => {
                let scripts = arguments.windows(2).filter(|pair| pair[0] == "-f" || pair[0] == "--file");
                scripts.for_each(|pair| self.add(&pair[1], Role::Script));
            }
            Kind::UserChanger if names_a_user(arguments) => self.changes_user = true,
            Kind::Wrapper | Kind::UserChanger => self.wrapper(programs::name_of(name), arguments),
            Kind::Builder => self.all_paths(arguments),
            Kind::Reader => {}
            Kind::Unknown => self.likely_scripts(arguments),
        }
        self.depth -= 1;
    }

    fn program(&mut self, name: &str) {
        match executable::find(name, &self.search, &self.cwd) {
            Ok(path) => {
                let line = executable::head(&path).ok().and_then(|head| executable::interpreter_line(&head));
                self.found.push(Code { path, role: Role::Script });
                self.command(&line.unwrap_or_default().split_whitespace().map(str::to_owned).collect::<Vec<_>>());
            }
            Err(_) if name.contains('/') => self.add(name, Role::Script),
            Err(_) => {}
        }
    }

    fn shell(&mut self, arguments: &[String]) {
        let mut has_text = false;
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            if !word.starts_with(['-', '+']) {
                if has_text {
                    return self.shell_text(word, words.as_slice());
                }
                self.add(word, Role::Script);
                return self.likely_scripts(words.as_slice());
            } else if CODE_OPTIONS.contains(&word.as_str()) && word.starts_with("--") {
                words.next().inspect(|file| self.add(file, Role::Library));
            } else if !word.starts_with("--") {
                has_text |= word.contains('c');
                // As in `-euo pipefail`.
                if word.ends_with(['o', 'O']) {
                    words.next();
                }
            }
        }
    }

    fn shell_text(&mut self, text: &str, arguments: &[String]) {
        let mut previous = Vec::new();
        for words in shell::commands(text) {
            let mut words = shell::expand(words, &self.variables, arguments);
            words.retain(|word| word != "export");
            let assignments = words.iter().take_while(|word| self.assignment(word)).count();
            let words = words.split_off(assignments);
            match &words[..] {
                [name, .., folder] if name == "cd" => self.enter(folder),
                [name, script, ..] if name == "." || name == "source" => self.add(script, Role::Script),
                [name, options @ ..] => {
                    // As in `cat FILE | sh`.
                    let reads_input = options.iter().all(|option| option.starts_with('-'));
                    if reads_input && matches!(Kind::of(name), Kind::Shell | Kind::Interpreter) {
                        self.all_paths(&previous);
                    }
                    self.command(&words);
                }
                [] => {}
            }
            previous = words;
        }
    }

    fn interpreter(&mut self, name: &str, arguments: &[String]) {
        // Python's `-I` takes no value.
        let arguments: Vec<String> =
            arguments.iter().filter(|word| name != "python" || *word != "-I").cloned().collect();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            if INLINE_OPTIONS.contains(&word.as_str()) {
                // Modules are then looked for in the working folder.
                self.add(".", Role::Library);
                let text = words.next().map_or("", String::as_str);
                self.likely_scripts(&text.split(['"', '\'']).map(str::to_owned).collect::<Vec<_>>());
                break;
            } else if CODE_OPTIONS.contains(&word.as_str()) {
                words.next().inspect(|paths| self.libraries(paths));
            } else if let Some(paths) = CODE_OPTIONS.iter().find_map(|option| word.strip_prefix(option)) {
                self.libraries(paths.trim_start_matches('='));
            } else if !word.starts_with('-') && self.is_path(word) {
                self.add(word, Role::Script);
                break;
            }
        }
        self.likely_scripts(words.as_slice());
    }

    fn wrapper(&mut self, name: &str, arguments: &[String]) {
        let mut lock_is_next = name == "flock";
        for (index, word) in arguments.iter().enumerate() {
            let next = arguments.get(index + 1);
            let follows_chdir = index > 0 && ["-C", "--chdir"].contains(&arguments[index - 1].as_str());
            if follows_chdir {
                self.enter(word);
            } else if let Some(folder) = word.strip_prefix("--chdir=") {
                self.enter(folder);
            } else if let ("-c" | "-S" | "--command", Some(text)) = (word.as_str(), next) {
                self.shell_text(text, &[]);
            } else if word.starts_with('-') || self.assignment(word) || word.parse::<f64>().is_ok() {
                continue;
            } else if lock_is_next {
                lock_is_next = false;
            } else if word.contains('/') || executable::find(word, &self.search, &self.cwd).is_ok() {
                return self.command(&arguments[index..]);
            }
        }
    }

    /// For a program of which nothing is known: it may well run an argument that is named or marked as a script.
    fn likely_scripts(&mut self, arguments: &[String]) {
        for word in arguments.iter().map(|word| value_of(word)) {
            let is_likely = match Path::new(word).extension().and_then(|end| end.to_str()) {
                Some(end) => OTHER_LANGUAGES.contains(&end) || ["sh", "bash", "jar", "so"].contains(&end),
                None => (self.cwd.join(word).metadata())
                    .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0),
            };
            if is_likely {
                self.add(word, Role::Library);
            }
        }
    }

    fn all_paths(&mut self, arguments: &[String]) {
        for word in arguments.iter().map(|word| value_of(word)) {
            if self.is_path(word) {
                self.add(word, Role::Library);
            }
        }
    }

    /// Takes note of a `NAME=value`, if the word is one.
    fn assignment(&mut self, word: &str) -> bool {
        let is_name = |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        word.split_once('=').filter(|(name, _)| is_name(name)).inspect(|(name, value)| self.set(name, value)).is_some()
    }

    fn set(&mut self, name: &str, value: &str) {
        if CODE_VARIABLES.contains(&name) {
            self.libraries(value);
        }
        if name == "PATH" {
            self.search = value.replace("$PATH", &self.search.to_string_lossy()).into();
        } else {
            self.variables.insert(name.to_owned(), value.to_owned());
        }
    }

    fn libraries(&mut self, paths: &str) {
        paths.split(':').for_each(|path| self.add(path, Role::Library));
    }

    fn enter(&mut self, folder: &str) {
        self.add(folder, Role::Folder);
        self.cwd = config::resolve(&self.cwd, folder);
    }

    fn is_path(&self, word: &str) -> bool {
        word.contains(['/', '.']) || self.cwd.join(word).symlink_metadata().is_ok()
    }

    fn add(&mut self, word: &str, role: Role) {
        let path = config::resolve(&self.cwd, word);
        // These lead somewhere else for the program than for the agent.
        if !["/dev/stdin", "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own)) {
            self.found.push(Code { path, role });
        }
    }
}

/// The value of `--option=value`, or else the word.
fn value_of(word: &str) -> &str {
    word.split_once('=').filter(|(option, _)| option.starts_with('-')).map_or(word, |(_, value)| value)
}

/// Whether a user other than root is named before the command.
fn names_a_user(arguments: &[String]) -> bool {
    let mut after_option = false;
    for word in arguments.iter().take_while(|word| *word != "--") {
        let account = nix::unistd::User::from_name(value_of(word)).ok().flatten();
        if account.is_some_and(|account| !account.uid.is_root()) || word.starts_with("--reuid") {
            return true;
        }
        if !word.starts_with('-') && !after_option {
            break;
        }
        after_option = word.starts_with('-');
    }
    false
}
