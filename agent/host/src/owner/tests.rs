use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};

use super::*;

const HER: u32 = 61001;
const HIM: u32 = 61002;

/// `None` unless this is root. `@` in a name or a text stands for the folder.
fn machine() -> Option<tempfile::TempDir> {
    if !rustix::process::geteuid().is_root() {
        let notice = "LEFT OUT: only root can make another user's files\n";
        assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "{notice}");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    }
    let top = tempfile::tempdir().unwrap();
    for (name, owner, group, mode, text) in [
        ("home", 0, 0, 0o700, None),
        ("home/own.sh", 0, 0, 0o755, Some("#!/bin/sh")),
        ("her", HER, HER, 0o755, None),
        ("her/job.py", HER, HER, 0o644, Some("")),
        ("her/tool", HER, HER, 0o755, Some("#!/bin/sh")),
        ("her/data.txt", HER, HER, 0o755, Some("")),
        ("her/roots.sh", 0, 0, 0o755, Some("#!/bin/sh")),
        ("his", HIM, HIM, 0o755, None),
        ("his/job.sh", HIM, HIM, 0o755, Some("#!/bin/sh")),
        ("his/home", 0, 0, 0o700, None),
        ("his/home/own.sh", 0, 0, 0o755, Some("#!/bin/sh")),
        ("bin", 0, 0, 0o755, None),
        ("bin/python3", 0, 0, 0o755, Some("")),
        ("bin/in-venv", 0, 0, 0o755, Some("#!@/her/python")),
        ("bin/by-env", 0, 0, 0o755, Some("#!/usr/bin/env -S @/her/tool -x")),
        ("bin/itself", 0, 0, 0o755, Some("#!@/bin/itself")),
        ("bin/hers.sh", HER, HER, 0o755, Some("")),
        ("bin/loose.sh", 0, 0, 0o777, Some("")),
        ("sticky", 0, 0, 0o1777, None),
        ("sticky/roots.sh", 0, 0, 0o755, Some("")),
        ("sticky/hers.sh", HER, HER, 0o755, Some("")),
        ("open", 0, 0, 0o777, None),
        ("open/roots.sh", 0, 0, 0o755, Some("")),
        ("group", 0, HER, 0o775, None),
        ("group/roots.sh", 0, 0, 0o755, Some("")),
    ] {
        let path = top.path().join(name);
        match text {
            Some(text) => fs::write(&path, text.replace('@', top.path().to_str().unwrap())).unwrap(),
            None => fs::create_dir(&path).unwrap(),
        }
        lchown(&path, Some(owner), Some(group)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    }
    symlink("../bin/python3", top.path().join("her/python")).unwrap();
    symlink("../her/tool", top.path().join("bin/link")).unwrap();
    Some(top)
}

fn program(top: &Path, cwd: &str, line: &str) -> Program {
    let argv = shlex::split(&line.replace("@/", &format!("{}/", top.display()))).unwrap();
    Program::new(&argv, &top.join(cwd))
}

fn uid(top: &Path, cwd: &str, line: &str) -> anyhow::Result<u32> {
    Ok(of(&program(top, cwd, line), &top.join("home"))?.map_or(0, |owner| owner.user.uid))
}

#[test]
fn code_that_she_can_change_is_hers() {
    let Some(top) = machine() else { return };
    assert_eq!(uid(top.path(), "her", "python3 job.py").unwrap(), HER);
    assert_eq!(uid(top.path(), "her", "make").unwrap(), HER);
    for line in [
        "@/her/tool",
        "../her/tool",
        "@/her/not-yet-there",
        "@/bin/hers.sh",
        "@/bin/link",
        "@/bin/in-venv",
        "@/bin/by-env",
        "@/her/python -m job",
        "@/her/roots.sh",
        "@/group/roots.sh",
        "sh @/sticky/hers.sh",
        "python3.11 -u -W ignore @/her/job.py",
        "python3 @/her/data.txt",
        "python3 -c 'exec(open(\"@/her/job.py\").read())'",
        "perl -I@/her @/home/own.sh",
        "awk -f @/her/data.txt",
        "make -C @/her",
        "bash -euo pipefail @/her/data.txt",
        "env A=1 sh @/her/data.txt",
        "env PATH=@/her tool",
        "env PYTHONPATH=@/her python3 @/home/own.sh",
        "env -C @/her ls",
        "timeout 5 nice -n 3 flock @/his/lock sh @/her/data.txt",
        "flock @/his/lock -c '@/her/tool now'",
        "sudo sh @/her/data.txt",
        "sh -c 'date; @/her/tool > /dev/null 2>&1'",
        "sh -ec 'cd @/her && ls'",
        "sh -c 'echo \"$(@/her/tool)\"'",
        "sh -c 'echo `sh @/her/data.txt>/dev/null`'",
        "sh -c \"sh -c 'true; sh @/her/data.txt'\"",
        "sh -c '. @/her/data.txt'",
        "sh -c 'sh < @/her/data.txt'",
        "sh -c 'cat @/her/data.txt | sh'",
        "sh -c 'D=@/her; if true; then exec ${D}/tool; fi'",
        "sh -c 'python3 \"$1\"' name @/her/data.txt",
        "sh -c '\"$@\"' name @/her/tool",
        "@/home/own.sh @/her/tool",
        "unheard-of --script=@/her/job.py",
    ] {
        assert_eq!(uid(top.path(), "home", line).unwrap(), HER, "{line}");
    }
}

#[test]
fn her_data_leaves_a_command_roots() {
    let Some(top) = machine() else { return };
    for line in [
        "systemctl restart piper-reason",
        "@/home/own.sh @/her/data.txt @/her",
        "sh own.sh @/her/data.txt @/his",
        "sha256sum @/her/job.py @/his/job.sh",
        "pgrep -f @/her/job.py",
        "awk '{print}' @/her/data.txt",
        "sh -c 'wc -l < @/her/data.txt > @/her/count.py'",
        "sh -c 'cat \"$1\"' name @/her/job.py",
        "sh -c 'tail -n $(echo 5) @/her/data.txt 2>&1 # ; @/her/tool'",
        "sh -c 'grep -E \"a|@/sticky/absent\" @/her/data.txt'",
        "python3 -I own.sh @/her/data.txt",
        "flock @/her/lock true",
        "sh @/sticky/roots.sh",
        "sh /dev/stdin",
        "@/bin/itself",
    ] {
        assert_eq!(uid(top.path(), "home", line).unwrap(), 0, "{line}");
    }
    assert_eq!(uid(top.path(), "sticky", "ls").unwrap(), 0);
    assert_eq!(uid(top.path(), "her", "runuser -u nobody -- python3 job.py").unwrap(), 0);
    assert_eq!(uid(top.path(), "her", "runuser -u root -- python3 job.py").unwrap(), HER);
    let beneath_his = program(top.path(), "his/home", "sh own.sh");
    assert!(of(&beneath_his, &top.path().join("his/home")).unwrap().is_none());
}

#[test]
fn code_that_several_can_change_is_refused() {
    let Some(top) = machine() else { return };
    for (cwd, line, words) in [
        ("her", "sh @/his/job.sh", ["user 61001 can change", "user 61002 can change"]),
        ("home", "@/her/python @/his/job.sh", ["user 61001 can change", "user 61002 can change"]),
        ("home", "sh @/open/roots.sh", ["any user can write", "/open,"]),
        ("home", "@/bin/loose.sh", ["any user can write", "loose.sh"]),
        ("home", "sh @/sticky/absent.sh", ["any user could make it", "absent.sh"]),
    ] {
        let error = uid(top.path(), cwd, line).unwrap_err().to_string();
        assert!(words.iter().all(|words| error.contains(words)), "{line}: {error}");
    }
}

#[test]
fn an_acl_that_lets_her_write_counts() {
    let Some(top) = machine() else { return };
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in
        [(1_u16, 7_u16, u32::MAX), (2, 7, HER), (2, 5, HIM), (4, 5, u32::MAX), (16, 7, u32::MAX), (32, 5, u32::MAX)]
    {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    let set =
        rustix::fs::setxattr(top.path().join("bin"), "system.posix_acl_access", &acl, rustix::fs::XattrFlags::empty());
    if set == Err(rustix::io::Errno::NOTSUP) {
        return std::io::stderr().write_all(b"LEFT OUT: this file system has no ACLs\n").unwrap();
    }
    set.unwrap();
    assert_eq!(uid(top.path(), "home", "@/bin/python3").unwrap(), HER);
}

#[test]
fn root_looks_for_programs_only_where_root_alone_can_put_them() {
    let Some(top) = machine() else { return };
    let mut program = program(top.path(), "home", "true");
    let folders = ["her", "sticky", "bin", "open", "group", "her/absent"].map(|name| top.path().join(name));
    program.env.insert("PATH".into(), std::env::join_paths(folders).unwrap().into_string().unwrap());
    assert_eq!(roots_search_path(&program).unwrap(), top.path().join("bin"));
}
