//! The orders that are under way, and which gives way to which. The latest order wins.
//!
//! An order is superseded only once a later one has taken effect. If that fails or is cancelled, it goes on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use lantern_base::names::ChangeId;
use lantern_jobs::change::Change;
use parking_lot::Mutex;

use super::order::{Goal, Intent};
use crate::symlinks;

#[derive(Debug, Clone, thiserror::Error)]
#[error("superseded by change {by}, {how}")]
pub struct Superseded {
    pub by: ChangeId,
    pub how: String,
}

#[derive(Clone, Default)]
pub struct Pending(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// By their order of arrival.
    orders: BTreeMap<u64, Order>,
    issued: u64,
}

struct Order {
    id: ChangeId,
    kind: Kind,
    is_forced: bool,
    subjects: Vec<Subject>,
    services: Vec<String>,
    superseded: Option<Superseded>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A set or an install, whose result does not depend on the orders before it.
    Overwrite,
    /// A restore or an undo.
    TakeBack,
    Restart,
    /// An experiment's set or a readout's undo, which outranks no operator's order.
    OfARun,
    /// It carries out an old order, so it outranks no other's value and waits in no line.
    Revert,
}

/// A file, or one key of it.
struct Subject {
    name: String,
    path: PathBuf,
    key: Option<String>,
}

/// An order's entry in the table, which goes when this is dropped.
pub struct Ticket {
    pending: Pending,
    number: u64,
}

impl Subject {
    fn includes(&self, other: &Self) -> bool {
        self.path == other.path && (self.key.is_none() || self.key == other.key)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.includes(other) || other.includes(self)
    }
}

impl Order {
    /// Its subjects that `other` has too.
    fn shared_with(&self, other: &Self) -> Vec<&str> {
        let shared = self.subjects.iter().filter(|own| other.subjects.iter().any(|theirs| own.overlaps(theirs)));
        shared.map(|subject| subject.name.as_str()).collect()
    }

    /// Whether nothing would be left of `older` after this.
    fn replaces(&self, older: &Self) -> bool {
        match (older.kind, self.kind) {
            (Kind::Revert, _) | (_, Kind::Revert | Kind::OfARun) => false,
            (Kind::Restart, _) => self.services == older.services,
            (_, Kind::Overwrite) => {
                older.subjects.iter().all(|theirs| self.subjects.iter().any(|own| own.includes(theirs)))
            }
            _ => false,
        }
    }

    fn must_follow(&self, older: &Self) -> bool {
        let shares_file = self.subjects.iter().any(|own| older.subjects.iter().any(|theirs| own.path == theirs.path));
        let shares_service = self.services.iter().any(|service| older.services.contains(service));
        !self.shared_with(older).is_empty() || (shares_file && shares_service)
    }
}

impl Table {
    /// The later order that this one lets go first, since it would be needless after it.
    fn replacement(&self, number: u64) -> Option<&Order> {
        let order = &self.orders[&number];
        if order.is_forced {
            return None;
        }
        self.orders.range(number + 1..).map(|(_, later)| later).find(|later| later.replaces(order))
    }

    /// An order that is itself giving way holds up no other, so no wait can come full circle.
    fn predecessor(&self, number: u64) -> Option<&Order> {
        let order = &self.orders[&number];
        if order.is_forced || order.kind == Kind::Revert {
            return None;
        }
        let is_ahead = |(number, older): &(&u64, &Order)| {
            let is_in_line = older.kind != Kind::Revert && older.superseded.is_none();
            is_in_line && order.must_follow(older) && self.replacement(**number).is_none()
        };
        self.orders.range(..number).find(is_ahead).map(|(_, older)| older)
    }

    /// Ends each order before `number` for which `how` has words.
    fn supersede(&mut self, number: u64, how: impl Fn(&Order, &Order) -> Option<String>) {
        let mut orders = self.orders.range_mut(..=number).map(|(_, order)| order);
        let Some(latest) = orders.next_back() else { return };
        for older in orders.filter(|older| older.superseded.is_none()) {
            older.superseded = how(older, latest).map(|how| Superseded { by: latest.id.clone(), how });
        }
    }
}

impl Pending {
    pub fn enter(&self, change: &Change, intent: &Intent) -> anyhow::Result<Ticket> {
        let mut subjects = Vec::new();
        for target in intent.goal.targets() {
            let path = symlinks::resolve(&target.declared)?;
            subjects.push(Subject { name: target.name.clone(), path, key: target.key_name().map(String::from) });
        }
        let kind = match intent.goal {
            Goal::Set { .. } | Goal::Undo { .. } if change.run.is_some() => Kind::OfARun,
            Goal::Set { .. } | Goal::Install { .. } => Kind::Overwrite,
            Goal::Restore { .. } | Goal::Undo { .. } | Goal::Refuse { .. } => Kind::TakeBack,
            Goal::Restart => Kind::Restart,
            Goal::Revert { .. } => Kind::Revert,
        };
        let services = intent.services.iter().map(|service| service.name.clone()).collect();
        let order =
            Order { id: change.id.clone(), kind, is_forced: intent.force, subjects, services, superseded: None };
        let mut table = self.0.lock();
        table.issued += 1;
        let number = table.issued;
        table.orders.insert(number, order);
        Ok(Ticket { pending: self.clone(), number })
    }
}

impl Ticket {
    pub fn check(&self) -> Result<(), Superseded> {
        self.pending.0.lock().orders[&self.number].superseded.clone().map_or(Ok(()), Err)
    }

    /// The change that is to end before this one goes on.
    pub fn ahead(&self) -> Option<ChangeId> {
        let table = self.pending.0.lock();
        table.replacement(self.number).or_else(|| table.predecessor(self.number)).map(|order| order.id.clone())
    }

    /// Call it with the files still claimed. An older order is one whole, so one shared flag or file ends all of it.
    pub fn took_effect(&self) {
        self.pending.0.lock().supersede(self.number, |older, latest| {
            let shared = older.shared_with(latest);
            if shared.is_empty() || older.kind == Kind::Revert || matches!(latest.kind, Kind::Revert | Kind::OfARun) {
                return None;
            }
            let mut how = format!("a later order for {}", shared.join(" and "));
            let names = older.subjects.iter().map(|subject| subject.name.as_str());
            let rest: Vec<&str> = names.filter(|name| !shared.contains(name)).collect();
            if !rest.is_empty() {
                how += &format!("; a change is whole or absent, so order {} again if need be", rest.join(" and "));
            }
            Some(how)
        });
    }

    /// Call it with the service still claimed, and healthy.
    pub fn restarted(&self, service: &str) {
        self.pending.0.lock().supersede(self.number, |older, _| {
            let is_needless = older.kind == Kind::Restart && older.services == [service];
            is_needless.then(|| format!("which has restarted {service} since"))
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pending.0.lock().orders.remove(&self.number);
    }
}
