//! Splitting a message into words and marks, with contractions written out and quotations marked.

use super::lexicon::{self, Class};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    /// A comma, a dash, a bracket or an emoji: it ends a clause.
    Pause,
    /// It ends a sentence.
    End,
    /// It ends a question.
    Ask,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub kind: Kind,
    pub class: Class,
    pub quoted: bool,
}

impl Token<'_> {
    pub fn is(&self, class: Class) -> bool {
        self.class & class != 0
    }

    pub fn is_word(&self) -> bool {
        self.kind == Kind::Word
    }

    pub fn ends_sentence(&self) -> bool {
        !self.quoted && matches!(self.kind, Kind::End | Kind::Ask)
    }

    pub fn ends_clause(&self) -> bool {
        !self.quoted && (!self.is_word() || self.is(lexicon::JOINER))
    }
}

/// What ends the quotation that is open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quote {
    Double,
    Single,
    Backtick,
    Fence,
    Line,
}

/// Gives each word its class. It is apart from [`split`] because most messages hold no phrase, and need none.
pub fn classify(tokens: &mut [Token<'_>]) {
    tokens.iter_mut().for_each(|token| token.class = lexicon::class_of(token.text));
}

/// `text` must be in lower case.
pub fn split(text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::with_capacity(text.len() / 4 + 2);
    let mut rest = text;
    let mut quote = None;
    let mut line_start = true;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            _ if first.is_alphanumeric() => word_length(rest),
            '`' if rest.starts_with("```") => 3,
            _ => first.len_utf8(),
        };
        let (piece, after) = rest.split_at(length);
        let mut toggle = |kind| quote = if quote == Some(kind) { None } else { quote.or(Some(kind)) };
        let mut mark = None;
        match first {
            _ if first.is_alphanumeric() => push_word(&mut tokens, piece, quote.is_some()),
            '`' => toggle(if length == 3 { Quote::Fence } else { Quote::Backtick }),
            '"' | '“' | '”' | '„' | '«' | '»' | '「' | '」' => toggle(Quote::Double),
            // An apostrophe that ends a word, as in "the users' files", opens nothing.
            _ if is_apostrophe(first) && after.starts_with(char::is_alphanumeric) => toggle(Quote::Single),
            _ if is_apostrophe(first) => quote = quote.filter(|open| *open != Quote::Single),
            '>' if line_start => quote = quote.or(Some(Quote::Line)),
            '\n' => {
                quote = quote.filter(|open| matches!(open, Quote::Fence | Quote::Double));
                mark = Some(Kind::End);
            }
            '?' | '？' => mark = Some(Kind::Ask),
            '.' | '!' | '…' | '。' | '！' | ';' => mark = Some(Kind::End),
            '*' | '_' | '\u{feff}' | '\u{200b}' | '\u{fe0f}' => {}
            _ if first.is_whitespace() => {}
            _ => mark = Some(Kind::Pause),
        }
        tokens.extend(mark.map(|kind| Token { text: piece, kind, class: 0, quoted: quote.is_some() }));
        line_start = first == '\n' || (line_start && first.is_whitespace());
        rest = after;
    }
    tokens
}

fn is_apostrophe(c: char) -> bool {
    matches!(c, '\'' | '’' | '‘' | '´')
}

/// A word runs on through the marks inside `didn't`, `re-ran`, `main.rs`, `02:00` and `40,000`.
fn word_length(text: &str) -> usize {
    let mut characters = text.char_indices().peekable();
    while let Some((at, c)) = characters.next() {
        if c.is_alphanumeric() {
            continue;
        }
        let next = characters.peek().map_or(' ', |(_, next)| *next);
        let inside = match c {
            ':' | ',' => next.is_ascii_digit(),
            '-' | '_' | '.' | '/' | '`' => next.is_alphanumeric(),
            _ => is_apostrophe(c) && next.is_alphanumeric(),
        };
        if !inside {
            return at;
        }
    }
    text.len()
}

fn push_word<'a>(tokens: &mut Vec<Token<'a>>, word: &'a str, quoted: bool) {
    let mut push = |text| tokens.push(Token { text, kind: Kind::Word, class: 0, quoted });
    match written_out(word) {
        Some(words) => words.into_iter().for_each(push),
        None => push(word),
    }
}

fn written_out(word: &str) -> Option<[&str; 2]> {
    let (stem, ending) = match word {
        "didnt" | "doesnt" | "dont" | "isnt" | "wasnt" | "werent" | "arent" | "hasnt" | "havent" | "cant" | "wont"
        | "thats" | "its" => word.split_at(word.len() - 1),
        "youre" => ("you", "re"),
        "cannot" => ("can", "t"),
        _ => word.split_once(|c| is_apostrophe(c) || c == '`')?,
    };
    Some(match (stem, ending) {
        ("can", "t") => ["can", "not"],
        ("won", "t") => ["will", "not"],
        (_, "t") => [stem.strip_suffix('n')?, "not"],
        ("that" | "it" | "there" | "what" | "everything" | "he" | "she", "s") => [stem, "is"],
        ("let", "s") => ["let", "us"],
        (_, "re") => [stem, "are"],
        (_, "ve") => [stem, "have"],
        (_, "ll") => [stem, "will"],
        (_, "d") => [stem, "would"],
        (_, "m") => [stem, "am"],
        _ => return None,
    })
}
