//! Reading the operator's message for a verdict on the turn before it.
//!
//! A phrase counts only where it is a clause of its own, asserted, about that turn. The rules list what may
//! stand around a phrase, not what may not, so an unforeseen sentence errs towards no verdict.

mod clause;
mod correction;
mod lexicon;
mod setting;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::HashMap;

use lexicon::{ADVERB, Group, Tail};
use tokens::{Kind, Token};

use super::spec::BUILT_IN;

/// A verdict comes early in a message, and a pasted log can be very long.
const BYTES_READ: usize = 8192;

/// Why a phrase that is in the message is no verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    Question,
    Condition,
    Quotation,
    Negation,
    Description,
    Status,
    Correction,
}

impl Doubt {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Question => "a question",
            Self::Condition => "a condition",
            Self::Quotation => "a quotation",
            Self::Negation => "a negation",
            Self::Description => "a description",
            Self::Status => "a status report",
            Self::Correction => "a correction",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PhraseId(usize);

/// One message can hold a verdict of each kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reading {
    pub good: Option<PhraseId>,
    pub bad: Option<PhraseId>,
    pub passed_over: Option<(PhraseId, Doubt)>,
}

#[derive(Debug)]
struct Phrase {
    text: String,
    words: Vec<String>,
    good: bool,
    /// From the job file, and so complete as it stands.
    custom: bool,
    stands_alone: bool,
    tail: Tail,
}

impl Phrase {
    /// "Still fails" can only be about an attempt to mend something.
    fn persists(&self) -> bool {
        self.words.iter().any(|word| word == "still")
    }

    /// Where the phrase ends, if it starts at `start`.
    fn end(&self, tokens: &[Token<'_>], start: usize) -> Option<usize> {
        let mut at = start;
        for word in &self.words {
            while tokens.get(at)?.text != word {
                if !tokens[at].is(ADVERB) {
                    return None;
                }
                at += 1;
            }
            at += 1;
        }
        Some(at)
    }
}

#[derive(Debug, Default)]
pub struct Verdicts {
    phrases: Vec<Phrase>,
    /// The job's own phrases come first, and then the longer ones.
    by_first_word: HashMap<String, Vec<usize>>,
}

impl Verdicts {
    pub fn new(good: &[String], bad: &[String]) -> Self {
        let mut verdicts = Self::default();
        verdicts.add_all(good, lexicon::GOOD, true);
        verdicts.add_all(bad, lexicon::BAD, false);
        let phrases = &verdicts.phrases;
        for list in verdicts.by_first_word.values_mut() {
            list.sort_by_key(|&index| std::cmp::Reverse((phrases[index].custom, phrases[index].words.len())));
        }
        verdicts
    }

    fn add_all(&mut self, listed: &[String], built_in: &[Group], good: bool) {
        for text in listed {
            if text != BUILT_IN {
                self.add(text, good, true, true, Tail::Open);
                continue;
            }
            for (texts, stands_alone, tail) in built_in {
                texts.split('|').for_each(|text| self.add(text, good, false, *stands_alone, *tail));
            }
        }
    }

    fn add(&mut self, text: &str, good: bool, custom: bool, stands_alone: bool, tail: Tail) {
        let lower = text.to_lowercase();
        let mut tokens = tokens::split(&lower);
        while tokens.len() > 1 && tokens.pop_if(|last| last.kind == Kind::End).is_some() {}
        let words: Vec<String> = tokens.iter().map(|token| token.text.to_owned()).collect();
        let Some(first) = words.first() else { return };
        self.by_first_word.entry(first.clone()).or_default().push(self.phrases.len());
        self.phrases.push(Phrase { text: text.to_owned(), words, good, custom, stands_alone, tail });
    }

    pub fn text(&self, phrase: PhraseId) -> &str {
        &self.phrases[phrase.0].text
    }

    pub fn read(&self, message: &str) -> Reading {
        let lower = message[..message.floor_char_boundary(BYTES_READ)].to_lowercase();
        let mut tokens = tokens::split(&lower);
        let mut reading = Reading::default();
        let Some(first) = tokens.iter().position(|token| self.by_first_word.contains_key(token.text)) else {
            return reading;
        };
        tokens::classify(&mut tokens);
        let mut verdict_end = 0;
        for (start, token) in tokens.iter().enumerate().skip(first) {
            for &index in self.by_first_word.get(token.text).into_iter().flatten() {
                if start < verdict_end {
                    break;
                }
                let phrase = &self.phrases[index];
                let Some(end) = phrase.end(&tokens, start) else { continue };
                // Once the message has shown itself to be a report, only what it says of "you" is about the turn.
                let clause = clause::read(phrase, &tokens, start..end).and_then(|clause| match reading.passed_over {
                    Some((_, Doubt::Status)) if clause.subject != clause::Subject::Yours => Err(Doubt::Status),
                    _ => Ok(clause),
                });
                let stands = |clause: clause::Clause| {
                    setting::check(&clause, &tokens, verdict_end)?;
                    correction::check(phrase, &tokens[clause.span.end..])
                };
                match clause.and_then(stands) {
                    Ok(()) => {
                        if phrase.good { &mut reading.good } else { &mut reading.bad }.get_or_insert(PhraseId(index));
                        verdict_end = end;
                    }
                    Err(doubt) => reading.passed_over = reading.passed_over.or(Some((PhraseId(index), doubt))),
                }
            }
        }
        reading
    }
}
