use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use super::*;

const INDEXED: &str = "
    CREATE TABLE m (id INTEGER PRIMARY KEY, embedding TEXT, gone DEFAULT 0);
    CREATE VIRTUAL TABLE near USING vec0(embedding float[2]);
    INSERT INTO m (embedding) VALUES ('[0, 1]'), ('[1, 0]'); INSERT INTO near (rowid, embedding) SELECT id, embedding FROM m;
    CREATE TRIGGER keep_near AFTER UPDATE OF gone ON m BEGIN
        DELETE FROM near WHERE rowid = old.id;
        INSERT INTO near (rowid, embedding) SELECT new.id, new.embedding WHERE NOT new.gone;
    END";

/// With a copy of the sqlite-vec library that `LANTERN_TEST_VEC0` names.
fn bed() -> Option<Bed> {
    let Some(library) = std::env::var_os("LANTERN_TEST_VEC0") else {
        assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "LANTERN_TEST_ALL needs LANTERN_TEST_VEC0");
        let _ =
            writeln!(std::io::stderr(), "LANTERN_TEST_VEC0 does not name sqlite-vec's library, so a test is left out");
        return None;
    };
    let mut bed = Bed::new("", &["m.gone"]);
    std::fs::copy(library, bed.path("vec0.so")).unwrap();
    std::fs::set_permissions(bed.path("vec0.so"), std::fs::Permissions::from_mode(0o755)).unwrap();
    bed.target.extensions.push(bed.path("vec0"));
    bed.target.allow_triggers.push("keep_near".into());
    application::is_installed().then(|| {
        bed.application(INDEXED);
        bed
    })
}

#[test]
fn a_trigger_keeps_a_vector_index_through_a_rehearsal_a_run_and_an_undo() {
    let Some(mut bed) = bed() else { return };
    let nearest = "SELECT rowid FROM near WHERE embedding MATCH '[0, 1]' AND k = 1";
    let job = updates(&["UPDATE m SET gone = 1 WHERE id = 1"]);
    bed.job(&job).rehearse().unwrap();
    assert_eq!((bed.apply(&job).changes.changed, bed.application(nearest).as_str()), (1, "2"));
    assert_eq!((bed.undo(), bed.application(nearest).as_str()), ((1, 0), "1"));
    assert_eq!(bed.application("PRAGMA integrity_check"), "ok");
    bed.refuses(
        &updates(&["UPDATE m SET gone = 1", "UPDATE near_vector_chunks00 SET vectors = x''"]),
        "near_vector_chunks00",
    );
    bed.target.extensions.clear();
    bed.refuses(
        &job,
        "no such module: vec0; if the application loads that from an SQLite extension, list it in `extensions`",
    );
}

#[test]
fn a_root_agent_loads_no_extension_that_another_user_can_replace() {
    let Some(bed) = bed() else { return };
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let job = updates(&["UPDATE m SET gone = 1"]);
    for path in [bed.path("vec0.so"), bed.folder.path().to_owned()] {
        std::os::unix::fs::chown(&path, Some(4242), None).unwrap();
        bed.refuses(&job, &format!("since {} belongs to user 4242", path.display()));
        std::os::unix::fs::chown(&path, Some(0), None).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o775)).unwrap();
        bed.refuses(&job, "is writable by others");
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    assert_eq!(bed.apply(&job).changes.changed, 2);
}
