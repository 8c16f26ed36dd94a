//! What a label rests on, and so whether a signal that no longer shows is gone or reads differently.
//!
//! The signals of one run cannot tell: a message that is no verdict, beside no work, may have been edited, or may have
//! stood beside work whose log has been emptied. So each label's basis is remembered from run to run.

use super::label::{Label, Sides};

/// `work`, `message` and `recurrences`, in that order.
pub type PerSignal<T> = [T; 3];

/// The sides that each signal can take.
const POSSIBLE: PerSignal<Sides> = [Sides::BOTH, Sides::BOTH, Sides::BAD];
/// What fits beside the three flags in 16 bits.
const MOST_ROWS: u16 = u16::MAX >> 3;

/// What one signal said about one key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signal {
    /// How many rows had a value for it.
    rows: u16,
    sides: Sides,
    /// One of the sides is only remembered.
    is_gone: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Basis(pub PerSignal<Signal>);

/// A key's label after this run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ruling {
    pub label: Label,
    /// To be remembered. `None` if that is nothing, or is not known.
    pub basis: Option<Basis>,
}

impl Signal {
    pub fn new(rows: u64, sides: Sides) -> Self {
        Self { rows: rows.min(MOST_ROWS.into()) as u16, sides, is_gone: false }
    }

    /// A side stays unless what took it is still there: in as many rows as before, or with a side that is new.
    fn followed_by(self, now: Self) -> Self {
        let has_lost_a_side = !now.sides.includes(self.sides);
        let has_turned = !self.sides.includes(now.sides);
        let is_still_there = !self.is_gone && now.rows >= self.rows;
        if has_lost_a_side && !has_turned && !is_still_there { Self { is_gone: true, ..self } } else { now }
    }
}

impl Basis {
    pub fn label(self) -> Label {
        Label::of(self.0.iter().fold(Sides::NEITHER, |sides, signal| sides.with(signal.sides)))
    }

    /// `self` is what the signals say now, and `old` the label in the store. `is_returned` tells which signals the
    /// job still asks for.
    pub fn rule(self, old: Option<Label>, remembered: Option<Self>, is_returned: PerSignal<bool>) -> Ruling {
        let Some(old) = old else { return self.ruling() };
        match remembered {
            Some(earlier) if earlier.label() == old => {
                let each = |at: usize| if is_returned[at] { earlier.0[at].followed_by(self.0[at]) } else { self.0[at] };
                Self(std::array::from_fn(each)).ruling()
            }
            // The label has changed, and its evidence has not.
            Some(earlier) if earlier == self => self.ruling(),
            _ if self.may_have_lost(old, is_returned) => Ruling { label: old, basis: None },
            _ => self.ruling(),
        }
    }

    /// For a label whose basis is not known: nothing speaks against it, and what it lacks could have come from a
    /// signal that has no value now.
    fn may_have_lost(self, old: Label, is_returned: PerSignal<bool>) -> bool {
        let now = self.label().sides();
        let silent = (0..POSSIBLE.len()).filter(|at| is_returned[*at] && self.0[*at].rows == 0);
        let explicable = silent.fold(now, |sides, at| sides.with(POSSIBLE[at]));
        old.sides() != now && old.sides().includes(now) && explicable.includes(old.sides())
    }

    fn ruling(self) -> Ruling {
        let label = self.label();
        Ruling { label, basis: (label != Label::None).then_some(self) }
    }

    /// For each signal: its rows, and then a bit each for gone, good and bad.
    pub fn pack(self) -> PerSignal<u16> {
        self.0.map(|Signal { rows, sides, is_gone }| {
            rows << 3 | u16::from(is_gone) << 2 | u16::from(sides.good) << 1 | u16::from(sides.bad)
        })
    }

    pub fn unpack(packed: PerSignal<u16>) -> Self {
        Self(packed.map(|bits| {
            let sides = Sides { good: bits & 2 != 0, bad: bits & 1 != 0 };
            Signal { rows: bits >> 3, sides, is_gone: bits & 4 != 0 }
        }))
    }
}
