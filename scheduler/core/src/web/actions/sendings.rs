//! What each form has done, so that sending it twice does it once, and sending it edited does it anew.

use std::sync::Arc;

use indexmap::IndexMap;
use lantern_base::names::ChangeId;
use parking_lot::Mutex;

const REMEMBERED_FORMS: usize = 1000;

#[derive(Default)]
pub struct Sendings(Mutex<IndexMap<String, Arc<tokio::sync::Mutex<Sent>>>>);

/// The sendings of one form that were carried out.
#[derive(Default)]
pub struct Sent {
    count: u32,
    /// The digest of the last, and the page that it led to.
    last: Option<(blake3::Hash, String)>,
}

impl Sendings {
    /// Hold its lock while the form is dealt with, so that a second click waits for the first.
    pub fn of(&self, form: &str) -> Arc<tokio::sync::Mutex<Sent>> {
        let mut forms = self.0.lock();
        let sent = forms.entry(form.to_owned()).or_default().clone();
        if forms.len() > REMEMBERED_FORMS {
            forms.shift_remove_index(0);
        }
        sent
    }
}

impl Sent {
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Where the last sending led, if this one is the same.
    pub fn repeat_of(&self, digest: blake3::Hash) -> Option<String> {
        self.last.as_ref().filter(|(last, _)| *last == digest).map(|(_, next)| next.clone())
    }

    /// The same for each try, so that one whose answer was lost makes no second change.
    pub fn change_id(&self, digest: blake3::Hash) -> ChangeId {
        let hex = blake3::keyed_hash(digest.as_bytes(), &self.count.to_le_bytes()).to_hex();
        format!("c{}", &hex[..12]).parse().expect("letters and digits make an id")
    }

    pub fn note(&mut self, digest: blake3::Hash, next: &str) {
        self.count += 1;
        self.last = Some((digest, next.to_owned()));
    }
}
