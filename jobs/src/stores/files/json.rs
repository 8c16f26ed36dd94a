//! JSON: a row for the file, or for each element of a top-level array. An array of any size is read in bounded memory.

use encoding_rs::{Encoding, UTF_16BE};

use super::mend;
use super::records::{self, Cut, Cutter, LONGEST_LINE_BYTES, Syntax};

pub static SYNTAX: Syntax = Syntax {
    column: "json",
    is_log: false,
    finished_bytes: |file, _| Ok(file.bytes()),
    cutter: Values::cutter,
    read: mend::read,
    reread: mend::reread,
    all_bad: |_, store| {
        format!(
            "nothing in {store} reads as JSON: it is empty, cut, malformed or over {} MiB; if it has one value a line, \
             set `format = \"jsonl\"` in agent.toml",
            LONGEST_LINE_BYTES >> 20
        )
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Top,
    /// The file is one value, and not an array.
    InValue,
    InArray,
    AfterArray,
    /// More than space follows the array.
    AfterJunk,
}

struct Values {
    unit_bytes: usize,
    is_big_endian: bool,
    place: Place,
    /// Within the array's current element.
    depth: u64,
    in_string: bool,
    escaped: bool,
}

impl Values {
    fn cutter(encoding: &'static Encoding, is_at_top: bool) -> Box<dyn Cutter> {
        Box::new(Self {
            unit_bytes: records::newline(encoding).len(),
            is_big_endian: encoding == UTF_16BE,
            place: if is_at_top { Place::Top } else { Place::InArray },
            depth: 0,
            in_string: false,
            escaped: false,
        })
    }

    /// The unit's letter if that is ASCII, and otherwise some byte that is not.
    fn letter(&self, unit: &[u8]) -> u8 {
        match *unit {
            [byte] => byte,
            [0, byte] if self.is_big_endian => byte,
            [byte, 0] if !self.is_big_endian => byte,
            _ => u8::MAX,
        }
    }

    /// Whether the array's element ends before this letter.
    fn ends_element(&mut self, letter: u8) -> bool {
        match letter {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = self.in_string,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b',' if self.depth == 0 => return true,
            b']' if self.depth == 0 => {
                self.place = Place::AfterArray;
                return true;
            }
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        false
    }
}

impl Cutter for Values {
    fn cut(&mut self, bytes: &[u8]) -> Cut {
        let keep = |kept| Cut { kept, dropped: 0, ends_record: false };
        let skip = |dropped| Cut { kept: 0, dropped, ends_record: false };
        for (at, unit) in (0..).step_by(self.unit_bytes).zip(bytes.chunks(self.unit_bytes)) {
            let letter = self.letter(unit);
            let is_space = letter.is_ascii_whitespace() || letter == 0;
            match self.place {
                // A byte-order mark is not ASCII.
                Place::Top if is_space || !letter.is_ascii() => {}
                Place::Top if letter == b'[' => {
                    self.place = Place::InArray;
                    return skip(at + unit.len());
                }
                Place::Top => {
                    self.place = Place::InValue;
                    break;
                }
                Place::InArray => {
                    if self.ends_element(letter) {
                        return Cut { kept: at, dropped: unit.len(), ends_record: true };
                    }
                }
                Place::AfterArray if is_space => {}
                Place::AfterArray => self.place = Place::AfterJunk,
                Place::InValue | Place::AfterJunk => break,
            }
        }
        match self.place {
            Place::InValue | Place::InArray => keep(bytes.len()),
            Place::Top | Place::AfterArray | Place::AfterJunk => skip(bytes.len()),
        }
    }

    fn is_broken(&self) -> bool {
        !matches!(self.place, Place::InValue | Place::AfterArray)
    }
}
