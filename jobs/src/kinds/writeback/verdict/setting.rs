//! Whether the rest of the message lets a clause stand as a verdict on the turn.

use super::Doubt;
use super::clause::{Clause, Subject, past_opener, words};
use super::lexicon::*;
use super::tokens::{Kind, Token};

/// Beyond this many words before or after it, "that" or "it" is likely to mean something in the message itself.
const SHORT_WORDS: usize = 12;
/// How long the account of trying an answer out may be.
const TRIAL_WORDS: usize = 30;

/// `verdict_end` is where the message's last verdict ended, or 0.
pub fn check(clause: &Clause, tokens: &[Token<'_>], verdict_end: usize) -> Result<(), Doubt> {
    let before = &tokens[..clause.span.start];
    let after = &tokens[clause.span.end..];
    check_question(after)?;
    check_afterthought(after)?;
    check_introduction(before)?;
    let lead = &before[verdict_end.min(before.len())..];
    let announced = lead.iter().chain(&tokens[clause.span.clone()]).any(|word| matches!(word.text, "fyi" | "update"));
    if is_about_the_turn(clause, lead, after, announced) { Ok(()) } else { Err(Doubt::Status) }
}

fn clauses<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = Vec<Token<'a>>> {
    tokens.split(Token::ends_clause).map(words).filter(|clause| !clause.is_empty())
}

pub fn past_openers<'w, 'a>(mut words: &'w [Token<'a>]) -> &'w [Token<'a>] {
    while let Some(rest) = past_opener(words) {
        words = rest;
    }
    words
}

/// "That worked, right?" asks. "That worked, can you do the next one?" asks something else.
fn check_question(after: &[Token<'_>]) -> Result<(), Doubt> {
    let end = after.iter().position(Token::ends_sentence).unwrap_or(after.len());
    let mut marks = after[end..].iter().take_while(|token| token.ends_sentence());
    let asks_something_else = clauses(&after[..end]).any(|clause| match past_openers(&clause) {
        [_, second, ..] if second.text == "not" => false,
        [first, _, ..] if first.is(ASKING) => true,
        [first, second, _, _, ..] => first.is(AUXILIARY) && matches!(second.text, "you" | "we" | "there"),
        _ => false,
    });
    if marks.any(|mark| mark.kind == Kind::Ask) && !asks_something_else { Err(Doubt::Question) } else { Ok(()) }
}

/// What follows can take the clause back: "that worked, he said", "that worked... not".
fn check_afterthought(after: &[Token<'_>]) -> Result<(), Doubt> {
    let Some(next) = clauses(after).next() else { return Ok(()) };
    let same_sentence = !after.iter().take_while(|token| !token.is_word()).any(Token::ends_sentence);
    let brief_with = |class| next.len() <= 3 && next.iter().any(|word| word.is(class));
    match next.as_slice() {
        [only] if only.text == "not" => Err(Doubt::Negation),
        [first, ..] if first.text == "or" && (same_sentence || next.len() <= 4) => Err(Doubt::Question),
        _ if !same_sentence => Ok(()),
        [verb, .., last] if verb.is(AUXILIARY) && next.len() <= 3 && last.text == "it" => Err(Doubt::Question),
        [first, ..] if first.is(CONDITION) && !matches!(first.text, "when" | "once") => Err(Doubt::Condition),
        [first, second, ..] if matches!((first.text, second.text), ("only", "if" | "when") | ("as", "long")) => {
            Err(Doubt::Condition)
        }
        [first, ..] if first.text == "according" => Err(Doubt::Quotation),
        [first, ..] if brief_with(REPORTING) && !first.is(REPORTING) && !matches!(first.text, "as" | "like") => {
            Err(Doubt::Quotation)
        }
        [.., last] if next.len() <= 2 && last.is(HEDGE) => Err(Doubt::Condition),
        [first, ..] if next.len() <= 2 && first.is(ELSEWHEN) => Err(Doubt::Description),
        _ => Ok(()),
    }
}

/// What comes just before can make the clause someone else's, or only supposed.
fn check_introduction(before: &[Token<'_>]) -> Result<(), Doubt> {
    let sentence = before.rsplit(Token::ends_sentence).next().unwrap_or_default();
    // "But" starts afresh: "I wondered if it would, but it still fails".
    let sentence = sentence.rsplit(|token| token.text == "but").next().unwrap_or_default();
    let recounts = sentence.iter().any(|word| word.is(TRIAL | USE));
    let supposes = |word: &Token<'_>| word.is(CONDITION) && !(recounts && matches!(word.text, "when" | "once"));
    if sentence.iter().any(|word| !word.quoted && (supposes(word) || matches!(word.text, "hopefully" | "maybe"))) {
        return Err(Doubt::Condition);
    }
    let introduced = before.iter().rev().take_while(|token| !token.is_word()).any(|mark| mark.kind == Kind::Pause);
    let previous = clauses(before).last().unwrap_or_default();
    let obeys = previous.iter().any(|word| matches!(word.text, "as" | "what" | "like"))
        && previous.iter().any(|word| word.text == "you");
    if introduced && !obeys && previous.iter().any(|word| word.is(REPORTING)) { Err(Doubt::Quotation) } else { Ok(()) }
}

/// In a status report, "that worked" is about something that the report itself has just told.
fn is_about_the_turn(clause: &Clause, lead: &[Token<'_>], after: &[Token<'_>], announced: bool) -> bool {
    let mut told = words(lead);
    told.retain(|word| !word.quoted);
    let thanks = told.iter().take(2).any(|word| word.is(THANKS));
    let told = past_openers(&told);
    let brief = after.iter().filter(|token| token.is_word() && !token.quoted).count() <= SHORT_WORDS;
    if told.iter().any(|word| word.is(HEADING)) {
        return false;
    }
    let dated = told.iter().any(|word| word.is(ELSEWHEN) || word.text.contains(':'));
    let expected_otherwise = lead.last().is_some_and(|word| word.text == "but")
        && (clause.compares || told.iter().any(|word| word.is(HEDGE)));
    match clause.subject {
        Subject::Yours => true,
        Subject::Other => !announced && brief && (told.is_empty() || tried_the_answer(told)),
        _ if told.is_empty() => true,
        _ if told.len() <= TRIAL_WORDS && tried_the_answer(told) => true,
        _ if told.len() <= SHORT_WORDS && brief && !announced && expected_otherwise => true,
        _ if told.len() > SHORT_WORDS || dated || announced || told.iter().any(|word| word.is(CONDITION)) => false,
        _ if thanks && told[0].text == "for" => true,
        _ if !brief || lead.last().is_some_and(|mark| matches!(mark.text, ":" | "so")) => false,
        _ if clause.compares => true,
        Subject::Unspoken => false,
        Subject::Pointed => {
            let narrates = matches!(told[0].text, "i" | "we")
                || told[0].text.ends_with("ed")
                || told.iter().any(|word| word.is(USE) && word.text != "did");
            told.iter().any(|word| word.is(TRIAL)) || !narrates && lead.last().is_some_and(|last| last.text != "and")
        }
    }
}

/// "I tried it", "ran your script again", "did what you said".
fn tried_the_answer(told: &[Token<'_>]) -> bool {
    told.iter().enumerate().take(4).filter(|(_, word)| word.is(TRIAL | USE)).any(|(at, verb)| match &told[at + 1..] {
        [] => verb.is(TRIAL),
        [first, second, ..] if first.text == "this" && second.is(ELSEWHEN) => verb.is(TRIAL),
        [first, ..] if matches!(first.text, "it" | "that" | "this" | "your" | "again" | "them") => true,
        object => object.iter().take(4).any(|word| word.is(ANSWER) || word.text == "you"),
    })
}
