//! Whether a phrase, with the words on either side of it, is a whole clause that states a verdict.

use std::ops::Range;

use super::lexicon::*;
use super::tokens::Token;
use super::{Doubt, Phrase};

/// What the clause is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// "Still fails."
    Unspoken,
    /// "That", "it", "the fix": whatever was last spoken of.
    Pointed,
    /// "Your patch", "the figure you gave".
    Yours,
    /// "The build".
    Other,
}

#[derive(Debug)]
pub struct Clause {
    pub span: Range<usize>,
    pub subject: Subject,
    /// It says "still" or "now", and so compares with how things were before the turn.
    pub compares: bool,
}

pub fn read(phrase: &Phrase, tokens: &[Token<'_>], found: Range<usize>) -> Result<Clause, Doubt> {
    if tokens[found.clone()].iter().any(|token| token.quoted) {
        return Err(Doubt::Quotation);
    }
    let start = tokens[..found.start].iter().rposition(Token::ends_clause).map_or(0, |at| at + 1);
    // Typed in haste, "that worked thanks now the next one" has no comma.
    let ends = |token: &Token<'_>| token.ends_clause() || token.is(THANKS) || matches!(token.text, "please" | "let");
    let end = tokens[found.end..].iter().position(ends).map_or(tokens.len(), |at| found.end + at);
    let before = words(&tokens[start..found.start]);
    let after = words(&tokens[found.end..end]);

    let subject = subject(phrase, &before).ok_or_else(|| doubt_in(&before))?;
    let subject =
        if subject == Subject::Other && judges_a_product(phrase, &before) { Subject::Pointed } else { subject };
    let says_now = tokens[start..end].iter().any(|token| token.text == "now");
    let thanked = || tokens.iter().any(|token| token.is(THANKS));
    if subject == Subject::Other && !(phrase.persists() || says_now && thanked()) {
        return Err(Doubt::Description);
    }
    // "Worked on the report" is about the operator.
    let tail = if subject == Subject::Unspoken && phrase.good { Tail::Closed } else { phrase.tail };
    check_tail(phrase, tail, &after)?;
    Ok(Clause { span: start..end, subject, compares: phrase.persists() || says_now })
}

/// "The script did not work" judges the turn's script. "The import script" is another, and "the script failed"
/// may only be news.
fn judges_a_product(phrase: &Phrase, before: &[Token<'_>]) -> bool {
    let is_news = phrase.words.iter().any(|word| matches!(word.as_str(), "failed" | "broke" | "broken" | "crashed"));
    let named = without_auxiliary(phrase, before);
    !is_news && matches!(named, [.., the, thing] if the.text == "the" && thing.is(PRODUCT))
}

/// The words that carry meaning.
pub fn words<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    tokens.iter().filter(|token| token.is_word() && !token.is(ADVERB)).copied().collect()
}

/// The words after one interjection, if they start with one.
pub fn past_opener<'w, 'a>(words: &'w [Token<'a>]) -> Option<&'w [Token<'a>]> {
    past_idiom(words, OPENING_IDIOMS).or_else(|| words.first()?.is(OPENER | THANKS | JOINER).then(|| &words[1..]))
}

/// The words after one of the idioms, if they start with one.
pub fn past_idiom<'w, 'a>(words: &'w [Token<'a>], idioms: &str) -> Option<&'w [Token<'a>]> {
    let first = words.first()?.text;
    idioms.split('|').filter(|idiom| idiom.starts_with(first)).find_map(|idiom| {
        idiom.split(' ').try_fold(words, |rest, word| (rest.first()?.text == word).then(|| &rest[1..]))
    })
}

fn subject(phrase: &Phrase, before: &[Token<'_>]) -> Option<Subject> {
    let mut rest = before;
    loop {
        if rest.is_empty() {
            return phrase.stands_alone.then_some(if phrase.custom { Subject::Pointed } else { Subject::Unspoken });
        }
        let Some(next) = noun_phrase(without_auxiliary(phrase, rest)).map(Ok).or_else(|| past_opener(rest).map(Err))
        else {
            // A name, as in "thanks Sam that worked".
            let greeted = before[..before.len() - rest.len()].last().is_some_and(|word| word.is(THANKS));
            let named = noun_phrase(without_auxiliary(phrase, &rest[1..]));
            return named.filter(|subject| greeted && rest[0].class == 0 && *subject != Subject::Other);
        };
        match next {
            Ok(subject) => return Some(subject),
            Err(shorter) => rest = shorter,
        }
    }
}

/// "That *has* worked", "it *is* still broken", "it *now* works".
fn without_auxiliary<'w, 'a>(phrase: &Phrase, words: &'w [Token<'a>]) -> &'w [Token<'a>] {
    let links = |word: &str| match word {
        "has" | "have" | "is" | "are" | "am" | "now" => true,
        "was" | "were" | "looks" => phrase.custom,
        _ => false,
    };
    let kept = words.iter().rposition(|word| !links(word.text)).map_or(words.len(), |at| at + 1);
    &words[..kept]
}

fn noun_phrase(words: &[Token<'_>]) -> Option<Subject> {
    let special = PRONOUN | NEGATION | HEDGE | CONDITION | AUXILIARY | REPORTING;
    let plain = |words: &[Token<'_>], most: usize| {
        (1..=most).contains(&words.len()) && words.iter().all(|word| !word.is(special))
    };
    let timeless = |words: &[Token<'_>]| plain(words, 3) && words.iter().all(|word| !word.is(ELSEWHEN | PREPOSITION));
    let (first, rest) = words.split_first()?;
    let second = rest.first().map(|word| word.text);
    match (first.text, second) {
        ("that" | "this" | "it" | "those" | "these" | "everything", None) => Some(Subject::Pointed),
        ("that" | "this" | "it", Some("all")) if rest.len() == 1 => Some(Subject::Pointed),
        ("you", None) => Some(Subject::Yours),
        // Only for "I am still getting the same error".
        ("i" | "we" | "they", None) => Some(Subject::Other),
        ("your", _) => plain(rest, 5).then_some(Subject::Yours),
        ("what", Some("you")) => {
            let is_short = rest.len() == 2 || (matches!(rest.len(), 3 | 4) && plain(&rest[2..], 2));
            is_short.then_some(Subject::Yours)
        }
        ("the" | "that" | "this" | "those" | "these", _) => match rest.iter().position(|word| word.text == "you") {
            Some(you) => {
                let thing = rest[..you].split_last().filter(|(last, _)| last.text == "that");
                let thing = thing.map_or(&rest[..you], |(_, thing)| thing);
                // "The fix you said worked" only reports, but "the total you reported was wrong" judges.
                let made = |verb: &Token<'_>| matches!(verb.text, "wrote" | "reported" | "quoted" | "printed" | "told");
                let deed = &rest[you + 1..];
                let deed_fits =
                    plain(deed, 4) || deed.first().is_some_and(made) && (deed.len() == 1 || plain(&deed[1..], 3));
                (plain(thing, 3) && deed_fits).then_some(Subject::Yours)
            }
            None if !timeless(rest) => None,
            None if first.text != "the" && rest.len() == 1 => Some(Subject::Pointed),
            None if rest.last()?.is(ANSWER) => Some(Subject::Pointed),
            None => Some(Subject::Other),
        },
        _ => (words.len() <= 2 && timeless(words) && !first.is(OPENER | THANKS)).then_some(Subject::Other),
    }
}

fn doubt_in(before: &[Token<'_>]) -> Doubt {
    let has = |class| before.iter().any(|word| word.is(class));
    match before.first() {
        _ if has(CONDITION) => Doubt::Condition,
        Some(first) if first.is(AUXILIARY | ASKING) => Doubt::Question,
        _ if has(NEGATION) => Doubt::Negation,
        _ if has(HEDGE) => Doubt::Condition,
        _ if has(REPORTING) => Doubt::Quotation,
        _ => Doubt::Description,
    }
}

fn check_tail(phrase: &Phrase, tail: Tail, after: &[Token<'_>]) -> Result<(), Doubt> {
    // "Fails when I save" says how it fails. "Works when I am root" sets a condition.
    let conditional = |word: &Token<'_>| word.is(CONDITION) && (phrase.good || !word.text.starts_with("when"));
    if after.iter().any(|word| conditional(word) && word.text != "case") {
        return Err(Doubt::Condition);
    }
    let mut rest = after;
    while let Some(first) = rest.first() {
        if first.text == "now" {
            return Ok(());
        }
        match past_idiom(rest, CLOSING_IDIOMS) {
            Some(shorter) => rest = shorter,
            None if first.is(CLOSER) => rest = &rest[1..],
            None => break,
        }
    }
    let Some(first) = rest.first() else { return Ok(()) };
    let at_first = first.text == "at" && rest.get(1).is_some_and(|word| word.text == "first");
    let elsewhen = at_first || rest.iter().any(|word| word.is(ELSEWHEN));
    let counts = rest.iter().any(|word| word.text.starts_with(|c: char| c.is_ascii_digit()));
    let fits = match tail {
        Tail::Closed => false,
        Tail::Open => first.is(PREPOSITION) && !elsewhen && !(phrase.good && counts),
        Tail::Free => phrase.persists() || !elsewhen,
    };
    if fits { Ok(()) } else { Err(Doubt::Description) }
}
