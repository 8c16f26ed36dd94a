//! The English that verdicts are read with: the built-in phrases, and the classes of the words around them.
//! Everything is in lower case, with contractions written out.

use std::collections::HashMap;
use std::sync::LazyLock;

/// What may follow a phrase in its clause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    /// Only words that add nothing: "it works *now, thanks*", but not "it works *by hashing*".
    Closed,
    /// Circumstances too: "that worked *on staging*".
    Open,
    /// The rest of the phrase's object: "that fixed the *import*".
    Free,
}

/// Phrases with `|` between them, whether they may stand without a subject, and their tail.
pub type Group = (&'static str, bool, Tail);

pub const GOOD: &[Group] = &[
    ("worked|did the trick|nailed it", true, Tail::Open),
    (
        "works|working now|fixed now|perfect|spot on|problem solved|well done|good job|nice work|much better",
        true,
        Tail::Closed,
    ),
    (
        "did work|fixed it|fixed that|fixed things|fixed everything|fixes it|solved it|solves it|resolved it|sorted it|\
         did the job|does the trick|does the job|helped|did help|seems to have worked|seems to have fixed it|\
         appears to have worked",
        false,
        Tail::Open,
    ),
    (
        "work now|does work|is working|are working|seems to work|seems to be working|is fixed|is solved|is resolved|\
         did it|done it|done the trick|helps|was helpful|is helpful|is right|was right|are right|were right|is correct|\
         was correct|are correct|were correct|looks right|looks correct|was perfect|was spot on|got it right",
        false,
        Tail::Closed,
    ),
    (
        "fixed the|fixed my|fixed our|solved the|solved my|solved our|resolved the|were right about|are right about|\
         is what i needed|is what i wanted|was what i needed|was what i wanted|is what i was looking for",
        false,
        Tail::Free,
    ),
];

pub const BAD: &[Group] = &[
    (
        "still fails|still fail|still failing|still failed|still broken|still breaks|still wrong|still incorrect|\
         still crashes|still crashing|still errors|still hangs|still times out|still not working|still not fixed|\
         still not right|still not correct|still does not work|still do not work|still did not work|still will not work|\
         still is not working|still is not fixed|still is not right|still no luck|still the same error|\
         still the same problem|still getting the same|still seeing the same|still getting the error|\
         still get the same|still see the same|still gives the same|still throws|still happens|still happening",
        true,
        Tail::Free,
    ),
    ("did not work|did not help|did not fix it|did not do the trick", true, Tail::Open),
    (
        "wrong|incorrect|wrong answer|does not work|not working|failed again|crashed again|no luck|same error|same problem",
        true,
        Tail::Closed,
    ),
    (
        "was wrong|is wrong|were wrong|are wrong|was incorrect|is incorrect|were incorrect|are incorrect|is all wrong|\
         was all wrong|looks wrong|got it wrong|got that wrong|does not work|is not working|has not worked|\
         did not solve it|does not fix it|has not fixed it|did not fix anything|does not help|broke it|\
         broke everything|broke things|made it worse|made things worse|makes it worse",
        false,
        Tail::Open,
    ),
    (
        "is not right|was not right|is not correct|was not correct|are not right|are not correct|does not look right|\
         is not true|is not fixed|is not it|was not it|failed|is broken|broke|was not helpful|is not helpful|\
         was a mistake|is no good|was no good|is worse",
        false,
        Tail::Closed,
    ),
    (
        "is the wrong|was the wrong|are the wrong|were the wrong|gave me the wrong|gave the wrong|used the wrong|\
         failed with|broke the|broke my|did not fix the|did not solve the|is not what i asked|is not what i wanted|\
         is not what i meant|was not what i asked|was not what i wanted",
        false,
        Tail::Free,
    ),
];

/// Word sequences that may open a verdict's clause and change nothing.
pub const OPENING_IDIOMS: &str = "thank you|thanks a lot|many thanks|i think|i believe|it looks like|looks like|\
    it seems|seems like|seems|turns out|i am afraid|i can confirm|can confirm|good news|bad news|this time|got it|\
    never mind|of course|i am sorry|good call|good catch";

/// Word sequences that may close it.
pub const CLOSING_IDIOMS: &str = "like a charm|like magic|for me|for us|this time|that time|at all|at last|\
    as expected|as intended|as well|as before|after all|a treat|a lot|a ton|in the end|first try|first time|on my end|\
    on my side|on my machine|right away|better than expected|i think|i am afraid";

/// Openings that say again what was asked for.
pub const RESTATING_IDIOMS: &str = "i meant|we meant|what i meant|i had meant|i was talking about|i was referring to|\
    i was asking about|i was asking for|i was thinking of|i am talking about|i am referring to|i should have said";

/// Openings that do so only where they draw a contrast: "I wanted the *other* file".
pub const WISHING_IDIOMS: &str = "i mean|i wanted|i needed|i asked|i said|we wanted|we needed|we asked|what i wanted";

/// Openings that turn "that's right" into a lead-in to something else.
pub const REDIRECTING_IDIOMS: &str =
    "the other|it is the other|it was the other|use the other|not the|not that|not this";

pub type Class = u32;

/// Only adds force, and is skipped wherever it stands.
pub const ADVERB: Class = 1;
pub const OPENER: Class = 1 << 1;
pub const CLOSER: Class = 1 << 2;
/// Starts a new clause.
pub const JOINER: Class = 1 << 3;
pub const CONDITION: Class = 1 << 4;
pub const NEGATION: Class = 1 << 5;
pub const HEDGE: Class = 1 << 6;
/// Introduces someone's words.
pub const REPORTING: Class = 1 << 7;
pub const AUXILIARY: Class = 1 << 8;
/// Opens a question that can stand beside a verdict.
pub const ASKING: Class = 1 << 9;
pub const PREPOSITION: Class = 1 << 10;
/// Places the clause at another time than the turn just ended.
pub const ELSEWHEN: Class = 1 << 11;
/// Heads a status report.
pub const HEADING: Class = 1 << 12;
/// What the operator does with an answer before judging it.
pub const TRIAL: Class = 1 << 13;
/// A trial only if its object is the answer: "ran it", but not "ran the import".
pub const USE: Class = 1 << 14;
/// A name for what a turn produces.
pub const ANSWER: Class = 1 << 15;
pub const THANKS: Class = 1 << 16;
/// Cannot be part of a plain noun phrase.
pub const PRONOUN: Class = 1 << 17;
/// What a turn often produces, but the operator has others of too.
pub const PRODUCT: Class = 1 << 18;
/// Sets one thing against another.
pub const CONTRAST: Class = 1 << 19;
/// Goes on to a further task, and so finds no fault with the last.
pub const ONWARD: Class = 1 << 20;

const CLASSES: &[(Class, &str)] = &[
    (
        ADVERB,
        "actually really totally completely just finally definitely absolutely clearly simply obviously indeed \
         entirely utterly also certainly exactly quite very plain plainly honestly",
    ),
    (
        OPENER,
        "ok okay k yes yep yeah yup yay no nope nah great nice cool awesome perfect excellent brilliant lovely sweet \
         amazing fantastic wonderful beautiful good wow oh ah aha hmm hm huh um well sorry ugh argh damn oops sigh \
         unfortunately sadly hey hi hello now confirmed update fyi btw alright phew anyway again wait lol bingo",
    ),
    (
        CLOSER,
        "now perfectly great fine well nicely beautifully wonderfully flawlessly brilliantly correctly properly \
         smoothly immediately instantly again either too here lol mate sorry unfortunately sadly anymore ok okay \
         wonders btw",
    ),
    (JOINER, "and but so because though although however yet"),
    (
        CONDITION,
        "if unless whether when whenever once until assuming assume suppose supposing provided providing imagine \
         pretend case",
    ),
    (NEGATION, "not never no nothing none neither nor hardly barely scarcely doubt rarely nobody"),
    (
        HEDGE,
        "maybe perhaps probably possibly hopefully hope wish guess wonder wondering unsure supposedly allegedly almost \
         nearly partly partially sometimes usually always often only might may should would could",
    ),
    (
        REPORTING,
        "said says say saying wrote writes write told tells tell claimed claims claim replied reply reported reports \
         reads read printed prints print quote quoted according phrase phrases example e.g type respond thought thinks",
    ),
    (AUXILIARY, "is are was were am do does did has have had will can"),
    (ASKING, "can could would will shall should what why how where which who any anything want ready"),
    (PREPOSITION, "on in for with without at about after as from even despite when since"),
    (
        ELSEWHEN,
        "last yesterday before ago earlier previously previous old older originally initially formerly while past \
         today tonight tomorrow overnight nightly morning afternoon evening noon midnight weekend daily weekly \
         monday tuesday wednesday thursday friday saturday sunday january february march april june july august \
         september october november december",
    ),
    (HEADING, "status summary standup stand-up recap changelog progress handover handoff notes digest eod"),
    (TRIAL, "tried tested checked retried re-tried retested re-tested verified double-checked"),
    (USE, "ran reran re-ran did used applied followed took pasted ported merged pulled deployed installed restarted"),
    (
        ANSWER,
        "fix fixes patch answer answers suggestion solution change changes command workaround advice figure figures \
         number numbers total result tip idea approach snippet date calculation link explanation instructions steps",
    ),
    (PRODUCT, "script code query regex function formula config diff recipe example method trick translation"),
    (CONTRAST, "other instead different rather"),
    (ONWARD, "now next too also then same later"),
    (THANKS, "thanks thank thx ty cheers tysm"),
    (PRONOUN, "that which who whose what whatever where why how it this i we he she they you there"),
];

pub fn class_of(word: &str) -> Class {
    static WORDS: LazyLock<HashMap<&str, Class>> = LazyLock::new(|| {
        let mut words = HashMap::new();
        for (class, list) in CLASSES {
            list.split_whitespace().for_each(|word| *words.entry(word).or_default() |= class);
        }
        words
    });
    WORDS.get(word).copied().unwrap_or(0)
}
