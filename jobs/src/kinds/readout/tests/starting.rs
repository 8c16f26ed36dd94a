//! What a rehearsal finds without running anything.

use super::*;

fn rehearsal(home: &Home, keys: &str) -> Result<(), String> {
    rehearse(&spec(keys), home.path()).map_err(|error| home.local(error))
}

#[test]
fn a_sound_program_passes_and_is_not_run() {
    let home = Home::new();
    for first_line in ["true", "#!/bin/sh", "#! /usr/bin/env sh", "#!/usr/bin/env -S A=1 sh -e"] {
        home.program("ask", &format!("{first_line}\ntouch \"$0.ran\"\n"));
        assert_eq!(rehearsal(&home, &format!("{DID}run = './ask'\nrehearse = ['sh', '-c', 'true']")), Ok(()));
    }
    assert!(!home.path().join("ask.ran").exists());
}

#[test]
fn a_program_that_cannot_start_is_explained() {
    let home = Home::new();
    home.write("plain", "#!/bin/sh\n");
    for (text, run, cause) in [
        ("", "'./absent'", "absent does not exist"),
        ("", "'./plain'", "chmod +x"),
        ("", "'./out'", "is not a file"),
        ("", "'ask'", "write \"./ask\""),
        ("", "'sh ask'", "its own item"),
        ("", "['sh', '-e', 'absent.sh']", "cannot read its script absent.sh"),
        ("echo\r\n", "'./ask'", "no #! line"),
        ("\u{feff}#!/bin/sh\n", "'./ask'", "byte-order mark"),
        ("#!/bin/sh\r\n", "'./ask'", "CRLF"),
        ("#!/no/such/python\n", "'./ask'", "interpreter /no/such/python is missing"),
        ("#!/usr/bin/env no-such-python\n", "'./ask'", "\"no-such-python\" is not on PATH"),
        ("#!/usr/bin/env sh -e\n", "'./ask'", "env -S"),
    ] {
        home.program("ask", text);
        let error = rehearsal(&home, &format!("run = {run}")).unwrap_err();
        assert!(error.contains(cause), "{run}: {error}");
    }
}

#[test]
fn a_baseline_that_would_spoil_the_run_is_found() {
    let home = Home::new();
    for (text, cause) in [
        (PRE.replacen("treated", "traeted", 1), "pre.csv, line 2: unknown group"),
        (format!("{PRE}T1,treated,pre,1,1\n"), "every run would be void: repeated rows"),
        (String::new(), "has no rows"),
    ] {
        home.write("pre.csv", &text);
        let error = rehearsal(&home, DID).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
