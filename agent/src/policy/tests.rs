use super::*;

const SOUND: &str = "[stores.ok]\npath = 'a.db'\n[commands.ok]\nargv = ['true']\n[services.ok]\nrestart = ['true']\n\
                     [flags.ok]\nfile = 'a.json'\nkey = 'k'\nvalues = [1]\n[files.ok]\npath = 'a'\n";

fn read(more: &str) -> anyhow::Result<Policy> {
    Policy::with_faults(Path::new("/home"), &format!("{more}\n{SOUND}"))
}

#[test]
fn a_faulty_entry_is_located_and_leaves_the_others_usable() {
    for (text, cause) in [
        ("[stores.bad]\npath = 'b.db'\ntimezone = 'Mars/Base'", "agent.toml:3: "),
        ("[stores.bad]\npath = 'b.db'\noff_swich = 'x'", "agent.toml:3: unknown key `off_swich`"),
        ("[stores.bad]\npath = 'b.db'\nwritable = 'column'", "agent.toml:3: \"column\" must be table.column"),
        ("\n[stores.bad]", "agent.toml:2: the key `path` is missing"),
        ("[commands.bad]\nargv = ['x']\n[commands.bad.params]\nn = '('", "agent.toml:4: \"(\" is not a regular"),
        ("[commands.bad]\nargv = 'x'", "agent.toml:2: invalid type"),
        ("[commands]\nbad = 5", "agent.toml:2: invalid type"),
        ("[services.bad]\nrestart = []", "agent.toml:2: the list is empty"),
        ("[services.bad]\nrestart = ['x']\nhealth_hold = 'soon'", "agent.toml:3: "),
        (
            "[flags.bad]\nfile = 'b.json'\nkey = 'k'\nvalues = [1]\nrestart = 'no'",
            "agent.toml:5: the agent offers no service",
        ),
        ("[files.bad]\npath = 'b'\ncheck = []", "agent.toml:3: the list is empty"),
    ] {
        let policy = read(text).unwrap();
        let errors = |name| {
            let store = policy.store(name);
            let command = policy.command(name);
            let flag = policy.flag(name);
            [store.err(), command.err(), flag.err(), policy.service(name).err(), policy.file(name).err()]
        };
        assert!(errors("ok").iter().all(Option::is_none), "{text}");
        let errors = errors("bad").map(|error| error.unwrap().to_string());
        assert_eq!(errors.iter().filter(|error| error.starts_with(cause)).count(), 1, "{errors:#?}");
        assert!(Policy::parse(Path::new("/home"), text).is_err());
    }
}

#[test]
fn a_fault_that_could_hide_a_switch_is_one_of_the_whole_file() {
    for text in [
        "[off_switches\n",
        "[off_switches]\njob = 5",
        "[off_switch]\njob = 'x'",
        "off_switches = 'x'",
        "[store.x]\npath = 'x'",
        "[commands.x]\nargv = ['x']\n'outcome-*' = 'x.json'",
        "[commands.x]\nargv = ['x']\noff_switches.job = 'x.json'",
    ] {
        assert!(read(text).unwrap_err().to_string().starts_with("agent.toml:"), "{text}");
    }
}

#[test]
fn a_flag_stays_readable_beside_its_faulty_service_and_stays_a_faulty_stores_switch() {
    let text = "[services.bad]\n[stores.bad]\noff_switch = 'writes'\n\
                [flags.writes]\nfile = 'writes'\nkey = 'mode'\nvalues = ['off']\nrestart = 'bad'";
    let policy = read(text).unwrap();
    assert!(policy.flag("writes").unwrap().is_switch);
    assert_eq!(policy.faults.len(), 2);
}
