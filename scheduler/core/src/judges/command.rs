//! A judge that is a program, started once for each row.

use lantern_base::stop::{Halt, Stop};
use lantern_host::process::{Program, Supervisors};

use super::call::{Caller, Outcome, Question, Tokens};
use super::{Judge, Setting};
use crate::channels::secret::Secret;

pub struct Command<'a> {
    supervisors: &'a Supervisors,
    program: Program,
}

impl<'a> Command<'a> {
    pub fn new(judge: &Judge, setting: &'a Setting, key: &Secret) -> Self {
        let argv = Program::new(&judge.argv, &setting.home).argv;
        let mut program = Program { argv, split_stderr: true, starts_daemons: false, ..setting.program.clone() };
        program.env.extend(judge.key_env.clone().map(|name| (name, key.expose().to_owned())));
        Self { supervisors: &setting.supervisors, program }
    }
}

impl Caller for Command<'_> {
    fn most_tokens(&self, _: &Question<'_>) -> Tokens {
        Tokens::default()
    }

    fn call(&self, question: &Question<'_>, stop: &Stop) -> Outcome {
        let mut program = Program { stdin: format!("{}\n", question.row), ..self.program.clone() };
        program.env.insert("LANTERN_LABELS".into(), serde_json::Value::from(question.allowed).to_string());
        match self.supervisors.capture(&program, stop) {
            Ok(ended) if ended.exit.success() => {
                Outcome::Replied { text: ended.stdout, tokens: None, cut_short: false }
            }
            Ok(ended) => {
                let last_words = ended.stderr.lines().rfind(|line| !line.trim().is_empty());
                let last_words = last_words.map(|line| format!(": {line}")).unwrap_or_default();
                Outcome::Failed(format!("the command {}{last_words}", ended.exit))
            }
            Err(error) if error.is::<Halt>() => Outcome::Stopped,
            Err(error) => Outcome::Broken(format!("{error:#}; check the judge's `argv`")),
        }
    }
}
