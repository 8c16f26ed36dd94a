//! Flags in TOML, YAML, INI and shell files, and in files that lantern does not edit.

use lantern_tests::{Lab, wait_for};
use rusqlite::Connection;

use super::piper::{take_agent_offline, text};

const POLICY: &str = "
[flags]
toml = { file = 'config.toml', key = 'card.mode', values = ['on', 'off'] }
yaml = { file = 'piper.txt', format = 'yaml', key = 'card.mode', values = ['on', 'off'] }
ini = { file = 'piper.conf', key = 'card.mode', values = ['on', 'off'] }
shell = { file = '.env.local', key = 'MODE', values = ['on', 'off'] }
code = { file = 'settings.py', key = 'MODE', values = ['on', 'off'] }
";

#[test]
fn each_format_is_set_and_restored_around_the_applications_own_edit_and_code_is_refused() {
    let lab = Lab::with_agent(POLICY);
    for (flag, file, before, after) in [
        (
            "toml",
            "config.toml",
            "[card]\nmode = 'on'\n[dream]\nmode = 'on'\nn = 1",
            "[card]\nmode = 'off'\n[dream]\nmode = 'on'\nn = 1",
        ),
        ("yaml", "piper.txt", "card:\n  mode: shadow # é\nn: 1\n", "card:\n  mode: \"off\" # é\nn: 1\n"),
        ("ini", "piper.conf", "[card]\r\n[dream]\r\nmode: 1\r\n", "[card]\r\nmode: off\r\n[dream]\r\nmode: 1\r\n"),
        ("shell", ".env.local", "export MODE=on N=1\n", "export MODE=off N=1\n"),
    ] {
        let flag = format!("firefly/{flag}");
        lab.agent.write(file, before);
        lab.cli(&["flag", "set", &flag, "off"]).ok();
        assert_eq!(lab.agent.read(file), after);
        assert_eq!(lab.json(&["flag", "get", &flag])["value"], "off");

        lab.agent.write(file, after.replace('1', "2"));
        lab.cli(&["flag", "restore", &flag]).ok().says("only the key");
        assert_eq!(lab.agent.read(file), before.replace('1', "2"));
    }

    lab.agent.write("settings.py", "MODE = 'on'\n");
    lab.cli(&["flag", "set", "firefly/code", "off"]).exits(1).says("settings.py").says("`format`");
    assert_eq!(lab.agent.read("settings.py"), "MODE = 'on'\n");
    lab.agent.write("config.toml", "card.mode = true\n");
    lab.agent.cli(&["check"]).exits(2).says("settings.py").says("`format`").says("holds true or false");
}

#[test]
fn changes_that_were_recorded_as_key_value_edits_are_undone_under_any_name() {
    let flags = "
        [flags]
        timed = { file = 'config.toml', key = 'enabled', values = ['true', 'false'], format = 'env' }
        code = { file = 'settings.py', key = 'LIMIT', values = [1, 2], format = 'env' }";
    let lab = Lab::with_agent(flags);
    lab.agent.write("config.toml", "[dream]\nenabled = true\n");
    lab.agent.write("settings.py", "import os\nLIMIT = 1\n");
    let timed = lab.json(&["flag", "set", "firefly/timed", "false", "--for", "1h"]);
    let code = lab.json(&["flag", "set", "firefly/code", "2"]);

    // The records as an agent wrote them when it knew only JSON and KEY=value.
    take_agent_offline(&lab);
    let journal = Connection::open(lab.agent.path("journal.db")).unwrap();
    let older = "UPDATE changes SET detail = json_remove(detail, '$.edits[0].target.key.shell_words')
                 WHERE json_extract(detail, '$.edits[0].target.key.shell_words')";
    assert_eq!(journal.execute(older, []).unwrap(), 2);
    lab.agent.write("agent.toml", flags.replace(", format = 'env'", ""));
    lab.agent.write("config.toml", "[dream]\nenabled = false\nbudget = 4\n");
    lab.start_agent();

    lab.cli(&["undo", text(&code["id"])]).ok();
    assert_eq!(lab.agent.read("settings.py"), "import os\nLIMIT = 1\n");
    lab.cli(&["flag", "restore", "firefly/timed"]).ok();
    assert_eq!(lab.agent.read("config.toml"), "[dream]\nenabled = true\nbudget = 4\n");
    let is_timed = |change: &serde_json::Value| change["id"] == timed["id"] && !change["revert_at"].is_null();
    assert!(is_timed(&timed));
    wait_for("the timer to end", || !super::piper::changes(&lab).iter().any(is_timed));
}
