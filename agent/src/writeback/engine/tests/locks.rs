use std::sync::mpsc;

use super::*;

#[test]
fn a_commit_that_an_old_reader_holds_up_lets_readers_and_writers_in_and_is_made_later() {
    if !application::is_installed() {
        return;
    }
    for is_undo in [false, true] {
        let bed = Bed::cards();
        let job = outcome(SIGNALS);
        if is_undo {
            bed.apply(&job);
        }
        let before = bed.column("SELECT outcome FROM lookups");
        let old_reader = bed.connect();
        old_reader.execute_batch("BEGIN; SELECT * FROM lookups").unwrap();
        let (steps, seen) = mpsc::channel();
        std::thread::scope(|scope| {
            let write = scope.spawn(|| {
                let mut journal = |step| Ok(steps.send(step)?);
                if is_undo {
                    bed.undo_with(&mut journal).map(drop)
                } else {
                    bed.job(&job).apply(&bed.path("undo.jsonl"), &mut journal).map(drop)
                }
            });
            assert!(matches!([seen.recv().unwrap(), seen.recv().unwrap()], [Step::Committing(_), Step::RolledBack]));
            let newcomer = "PRAGMA busy_timeout = 5000; BEGIN IMMEDIATE; SELECT group_concat(quote(outcome), ' ') FROM lookups; ROLLBACK";
            assert_eq!(bed.application(newcomer), format!("5000\n{before}"));
            old_reader.execute_batch("COMMIT").unwrap();
            write.join().unwrap().unwrap();
        });
        assert_eq!(bed.column("SELECT count(outcome) FROM lookups"), if is_undo { "0" } else { "4" });
    }
}
