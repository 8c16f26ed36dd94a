//! Foreign keys. A store does not say whether its application turns them on, and most leave them off.
//!
//! So unless `agent.toml` says, they are off, and a write must not be the first to break one.

use std::collections::BTreeSet;

use anyhow::bail;
use indexmap::IndexMap;
use lantern_jobs::sql::explain;

use super::guard::Reach;
use super::session::Session;
use super::table::Table;
use super::target::Target;

#[derive(Debug, Clone, Default)]
pub struct ForeignKey {
    pub child: String,
    id: i64,
    parent: String,
    from: Vec<String>,
    to: Vec<String>,
    /// It declares `ON UPDATE CASCADE`, `SET NULL` or `SET DEFAULT`.
    follows_updates: bool,
}

/// The keys that a write could break, each with the rows that break it already.
#[derive(Debug, Default)]
pub struct Baseline {
    enforced: Vec<(ForeignKey, Orphans)>,
    /// The names of those that the application evidently does not enforce.
    pub unenforced: Vec<String>,
}

/// By rowid. The rows of a table without rowids are only counted.
#[derive(Debug, Default)]
struct Orphans {
    rowids: BTreeSet<i64>,
    count: u64,
}

impl ForeignKey {
    pub fn name(&self) -> String {
        format!("{}.{}", self.child, self.from.join(", "))
    }

    /// `None` if SQLite cannot check it, as when the parent's columns are not unique.
    fn orphans(&self, session: &Session) -> anyhow::Result<Option<Orphans>> {
        let mut orphans = Orphans::default();
        let mut read = || {
            let query = "SELECT rowid FROM pragma_foreign_key_check(?1, 'main') WHERE fkid = ?2";
            let mut statement = session.connection.prepare(query)?;
            let mut rows = statement.query((&self.child, self.id))?;
            while let Some(row) = rows.next()? {
                orphans.rowids.extend(row.get::<_, Option<i64>>(0)?);
                orphans.count += 1;
            }
            Ok::<_, rusqlite::Error>(())
        };
        match read() {
            Ok(()) => Ok(Some(orphans)),
            Err(error) if error.sqlite_extended_error_code() == Some(rusqlite::ffi::SQLITE_ERROR) => Ok(None),
            Err(error) => Err(explain(error)),
        }
    }
}

/// The keys of which `reach` writes either end.
pub fn touched(session: &Session, reach: &Reach) -> anyhow::Result<Vec<ForeignKey>> {
    let mut statement = session.connection.prepare(
        "SELECT c.name, f.id, p.name, f.\"from\", f.\"to\", f.on_update NOT IN ('NO ACTION', 'RESTRICT')
         FROM main.sqlite_schema c, pragma_foreign_key_list(c.name, 'main') f
         JOIN main.sqlite_schema p ON p.name = f.\"table\" COLLATE NOCASE AND p.type = 'table' AND p.rootpage > 0
         WHERE c.type = 'table' AND c.rootpage > 0 ORDER BY c.name, f.id, f.seq",
    )?;
    let mut keys = IndexMap::<(String, i64), ForeignKey>::new();
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(explain)? {
        let (child, id, parent, from, to, follows_updates): (String, _, _, _, Option<String>, _) = row.try_into()?;
        let new = ForeignKey { child: child.clone(), id, parent, follows_updates, ..ForeignKey::default() };
        let key = keys.entry((child, id)).or_insert(new);
        key.from.push(from);
        key.to.extend(to);
    }
    let mut touched = Vec::new();
    for mut key in keys.into_values() {
        if key.to.is_empty() && reach.updates.contains_key(&key.parent) {
            key.to = Table::read(&session.connection, &key.parent)?.primary_key;
        }
        let rewritten = reach.rewrites.contains(&key.child) || reach.rewrites.contains(&key.parent);
        if rewritten || reach.updates_any(&key.child, &key.from) || reach.updates_any(&key.parent, &key.to) {
            touched.push(key);
        }
    }
    Ok(touched)
}

/// Whether the job updates a key that its children are declared to follow, and the policy lists those children as
/// writable. With foreign keys off, that could only break them.
pub fn is_cascade_meant(session: &Session, target: &Target, reach: &Reach) -> anyhow::Result<bool> {
    if target.foreign_keys.is_some() {
        return Ok(false);
    }
    for key in touched(session, reach)? {
        if key.follows_updates
            && reach.updates_any(&key.parent, &key.to)
            && key.from.iter().all(|column| target.is_writable(&key.child, column))
            && key.orphans(session)?.is_some_and(|orphans| orphans.count == 0)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Baseline {
    /// Keys named in `unenforced` are passed over, unless SQLite itself is enforcing them.
    pub fn take(session: &Session, target: &Target, reach: &Reach, unenforced: &[String]) -> anyhow::Result<Self> {
        let mut baseline = Self::default();
        if target.foreign_keys == Some(false) {
            return Ok(baseline);
        }
        let are_on = session.has_foreign_keys_on()?;
        // With them off, what the application's own triggers do to a key is the application's affair.
        let answerable = if are_on { reach } else { &reach.of_the_job() };
        for key in touched(session, answerable)? {
            match key.orphans(session)? {
                Some(orphans) if are_on || orphans.count == 0 && !unenforced.contains(&key.name()) => {
                    baseline.enforced.push((key, orphans));
                }
                _ => baseline.unenforced.push(key.name()),
            }
        }
        Ok(baseline)
    }

    /// The first key that more rows break than before, with those of them that have rowids.
    pub fn newly_broken(&self, session: &Session) -> anyhow::Result<Option<(&ForeignKey, Vec<i64>)>> {
        for (key, before) in &self.enforced {
            let now = key.orphans(session)?.unwrap_or_default();
            let rowids: Vec<i64> = now.rowids.difference(&before.rowids).copied().collect();
            if now.count > before.count || !rowids.is_empty() {
                return Ok(Some((key, rowids)));
            }
        }
        Ok(None)
    }

    pub fn verify(&self, session: &Session, target: &Target) -> anyhow::Result<()> {
        let Some((key, _)) = self.newly_broken(session)? else { return Ok(()) };
        bail!(
            "refused: it would break a FOREIGN KEY, leaving {} with values that {} does not have; if the application \
             allows that, set `foreign_keys = false` under [stores.{}] in agent.toml",
            key.name(),
            key.parent,
            target.store.name
        )
    }
}
