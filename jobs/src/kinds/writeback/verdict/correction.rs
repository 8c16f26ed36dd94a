//! Praise that only leads in to a correction: "that's right, I meant the other file". The turn did something that was
//! not wanted, and whose slip that was is not said, so it is no verdict either way.

use super::clause::{past_idiom, words};
use super::lexicon::*;
use super::setting::past_openers;
use super::tokens::Token;
use super::{Doubt, Phrase};

/// Further on than this, the message has moved to something else.
const NEAR_CLAUSES: usize = 2;

/// `after` is all that follows the phrase's clause.
pub fn check(phrase: &Phrase, after: &[Token<'_>]) -> Result<(), Doubt> {
    if !phrase.good {
        return Ok(());
    }
    let only_agrees = phrase.words.iter().any(|word| matches!(word.as_str(), "right" | "correct"));
    let mut opposed = false;
    let mut seen = 0;
    for clause in after.split_inclusive(Token::ends_clause) {
        let mut said = words(clause);
        said.pop_if(|last| last.ends_clause());
        let said = past_openers(&said);
        let closer = clause.last().map_or("", |token| token.text);
        if let Some(first) = said.first() {
            let goes_on = clause.iter().any(|word| word.is(ONWARD));
            if !first.quoted && corrects(said, opposed || closer == "though", goes_on, only_agrees) {
                return Err(Doubt::Correction);
            }
            opposed = false;
            seen += 1;
            if seen == NEAR_CLAUSES {
                break;
            }
        }
        opposed |= matches!(closer, "but" | "though" | "although" | "however");
    }
    Ok(())
}

/// `opposed` says that the clause comes with a "but" or a "though".
fn corrects(said: &[Token<'_>], opposed: bool, goes_on: bool, only_agrees: bool) -> bool {
    let contrasts = said.iter().any(|word| word.is(CONTRAST));
    if let Some(rest) = past_idiom(said, RESTATING_IDIOMS) {
        return match rest {
            // "I meant to thank you".
            [first, rest @ ..] if first.text == "to" => {
                rest.first().is_some_and(|verb| verb.text == "say") && contrasts
            }
            // "I meant exactly that".
            [only] => !only.is(PRONOUN),
            _ => true,
        };
    }
    let wishes = past_idiom(said, WISHING_IDIOMS).is_some() && (opposed || contrasts);
    let redirects = past_idiom(said, REDIRECTING_IDIOMS).is_some() || said.iter().any(|word| word.text == "instead");
    !goes_on && (wishes || only_agrees && redirects)
}
