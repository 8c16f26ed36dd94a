//! The empty folders of turns that have just ended, kept for the next turn of the same job. On some
//! file systems, making and deleting a turn's three folders costs more than starting its program.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::place::Place;

const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Spares(Mutex<Vec<Spare>>);

struct Spare {
    job: String,
    place: Place,
    since: Instant,
}

impl Spares {
    /// Gives the place its empty folders.
    pub fn prepare(&self, job: &str, place: &Place) -> anyhow::Result<()> {
        let spare = self.0.lock().extract_if(.., |spare| spare.job == job).next();
        match spare {
            Some(spare) if spare.place.move_to(place).is_ok() => Ok(()),
            Some(spare) => spare.place.remove_all().and_then(|()| place.remove_all()).and_then(|()| place.prepare()),
            None => place.prepare(),
        }
    }

    /// Takes the folders away if the turn left them as it found them, and says so. Offer only those of a
    /// turn that succeeded: one that was cut short may have left a container or the like writing to them.
    pub fn keep(&self, job: &str, place: &Place) -> bool {
        let Some(place) = place.set_aside_if_untouched() else { return false };
        self.0.lock().push(Spare { job: job.to_owned(), place, since: Instant::now() });
        true
    }

    pub fn retire_idle(&self) {
        let idle: Vec<_> = self.0.lock().extract_if(.., |spare| spare.since.elapsed() > KEPT_FOR).collect();
        for Spare { place, .. } in idle {
            let _ = place.remove_all().inspect_err(|cause| tracing::warn!("{cause:#}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::Path;

    use super::*;
    use crate::lifecycle::Turn;

    fn prepared(spares: &Spares, home: &Path, job: &str, number: u32) -> Place {
        let place = Place::of(home, &Turn { run: job.parse().unwrap(), number });
        spares.prepare(job, &place).unwrap();
        assert!([place.out(), place.scratch()].iter().all(|folder| fs::read_dir(folder).unwrap().count() == 0));
        place
    }

    #[test]
    fn empty_folders_pass_to_the_same_job_and_to_no_other() {
        let (home, spares) = (tempfile::tempdir().unwrap(), Spares::default());
        let first = prepared(&spares, home.path(), "a", 1);
        // Held open, so that a new folder cannot get its number.
        let out = File::open(first.out()).unwrap();
        let is_same = |place: Place| place.out().metadata().unwrap().ino() == out.metadata().unwrap().ino();
        assert!(spares.keep("a", &first) && !first.exists());
        assert!(!is_same(prepared(&spares, home.path(), "b", 1)));
        assert!(is_same(prepared(&spares, home.path(), "a", 2)));
    }

    #[test]
    fn folders_that_a_turn_changed_in_any_way_are_not_kept() {
        let changes: [fn(&Place) -> std::io::Result<()>; 6] = [
            |place| fs::write(place.log(), "a line"),
            |place| fs::write(place.out().join("result"), ""),
            |place| fs::create_dir(place.scratch().join("left")),
            |place| fs::set_permissions(place.scratch(), fs::Permissions::from_mode(0o777)),
            |place| fs::remove_dir(place.out()),
            |place| fs::remove_dir(place.out()).and_then(|()| std::os::unix::fs::symlink(place.scratch(), place.out())),
        ];
        let (home, spares) = (tempfile::tempdir().unwrap(), Spares::default());
        for (number, change) in (1..).zip(changes) {
            let place = prepared(&spares, home.path(), "a", number);
            change(&place).unwrap();
            assert!(!spares.keep("a", &place) && place.exists(), "change {number}");
        }
    }

    #[test]
    fn a_spare_that_was_deleted_by_hand_is_replaced() {
        let (home, spares) = (tempfile::tempdir().unwrap(), Spares::default());
        let first = prepared(&spares, home.path(), "a", 1);
        assert!(spares.keep("a", &first));
        fs::remove_dir(first.scratch()).unwrap();
        assert!(prepared(&spares, home.path(), "a", 2).exists());
    }
}
