//! All that a file says apart from one key, to compare before and after an edit.

pub struct Others {
    key: String,
    settings: Vec<Setting>,
}

#[derive(PartialEq)]
struct Setting {
    path: String,
    value: Vec<u8>,
}

impl Others {
    /// Paths, the key's too, have dots between their names and no quotes.
    pub fn beside(key: &str) -> Self {
        Self { key: key.to_owned(), settings: Vec::new() }
    }

    pub fn add(&mut self, path: &str, value: impl AsRef<[u8]>) {
        if path != self.key {
            self.settings.push(Setting { path: path.to_owned(), value: value.as_ref().to_vec() });
        }
    }

    /// A null or an empty table. One on the way to the key comes and goes with the key.
    pub fn add_empty(&mut self, path: &str, kind: &str) {
        if !self.is_parent(path) {
            self.add(path, kind);
        }
    }

    pub fn is_parent(&self, path: &str) -> bool {
        self.key.strip_prefix(path).is_some_and(|rest| rest.starts_with('.'))
    }

    /// The path of a setting that is changed, new or gone.
    pub fn first_difference(self, after: Self) -> Option<String> {
        let before = self.sorted();
        let after = after.sorted();
        let same = before.iter().zip(&after).take_while(|(before, after)| before == after).count();
        [before.get(same), after.get(same)].into_iter().flatten().map(|setting| setting.path.clone()).min()
    }

    /// Repeats stay in their order, since the last one counts.
    fn sorted(mut self) -> Vec<Setting> {
        self.settings.sort_by(|a, b| a.path.cmp(&b.path));
        self.settings
    }
}
