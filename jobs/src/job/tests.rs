use super::*;

const PROGRAM: &str = "kind = \"command\"\nargv = [\"true\"]\n";

fn parse(text: &str) -> anyhow::Result<Job> {
    Job::parse("nightly".parse().unwrap(), text, &moment::zone("America/New_York").unwrap())
}

#[test]
fn a_fault_is_reported_with_its_file_line_and_remedy() {
    for (line, expected) in [
        ("timout = \"5m\"", "jobs/nightly.toml:3: unknown key `timout`; the nearest known key is `timeout`"),
        ("parms = {}", "jobs/nightly.toml:3: unknown key `parms`; the nearest known key is `params`"),
        ("after = { job = \"a\", dely = \"1h\" }", ":3: unknown key `dely`; the nearest known key is `delay`"),
        ("cron = \"0 0 30 2 *\"", ":3: \"0 0 30 2 *\" never fires"),
        ("cron = \"0 0 * *\"", ":3: \"0 0 * *\" is not a cron expression"),
        (
            "timezone = \"America/Los_Angels\"",
            ":3: unknown time zone \"America/Los_Angels\"; use an IANA name, such as America/Los_Angeles",
        ),
        ("every = 15", ":3: \"15\" is not a duration: the number has no unit"),
        ("every = \"0s\"", ":3: `every` must be at least 100ms"),
        ("at = \"10/12/2026\"", ":3: \"10/12/2026\" is not a time"),
        ("overlap = \"wait\"", ":3: unknown value `wait`"),
        ("every = \"1m\"\ncron = \"@daily\"", ":4: a job has one of"),
        ("agent = \"firefly\"", ":2: an agent only runs the commands in its agent.toml"),
    ] {
        let error = format!("{:#}", parse(&format!("{PROGRAM}{line}\n")).unwrap_err());
        assert!(error.contains(expected), "{line}: {error}");
    }
}

#[test]
fn a_mistyped_kind_key_is_an_unknown_key() {
    let error = parse("argv = [\"true\"]\nknid = \"command\"").unwrap_err().to_string();
    assert_eq!(error, "jobs/nightly.toml:2: unknown key `knid`; the nearest known key is `kind`");
}

#[test]
fn a_time_may_be_quoted_or_a_toml_date_time() {
    for at in ["\"2026-10-12 03:30\"", "2026-10-12 03:30:00", "2026-10-12T03:30", "2026-10-12T07:30:00Z"] {
        let job = parse(&format!("{PROGRAM}at = {at}")).unwrap();
        assert_eq!(job.trigger.at().unwrap().to_string(), "2026-10-12T07:30:00Z", "{at}");
    }
}

#[test]
fn consecutive_periods_meet_across_clock_changes() {
    for trigger in ["cron = \"0 8 * * MON\"", "cron = \"30 2 * * SUN\"", "cron = \"30 1 * * SUN\"", "every = \"7d\""] {
        let job = parse(&format!("{PROGRAM}{trigger}\nperiod = \"7d\"")).unwrap();
        for pair in job.trigger.known_after("2026-01-01T00:00:00Z".parse().unwrap(), 60).windows(2) {
            assert_eq!(job.period_ending(pair[1], None).since, pair[0], "{trigger}");
        }
    }
}

#[test]
fn an_alert_after_that_could_never_alert_is_refused() {
    for keys in
        ["alert = 'a'\nalert_after = 0", "alert_after = 2", "alert = 'a'\nalert_after = 2\nat = '2030-01-01 03:30'"]
    {
        let error = parse(&format!("{PROGRAM}{keys}")).unwrap_err().to_string();
        assert!(error.contains("alert"), "{error}");
    }
}

#[test]
fn comments_and_order_are_no_part_of_a_definition() {
    let definition = |text: &str| parse(text).unwrap().definition();
    assert_eq!(definition(PROGRAM), definition("# why\r\nargv = ['true']\r\nkind='command'"));
    assert_ne!(definition(PROGRAM), definition(&format!("{PROGRAM}retries = 1")));
}

#[test]
fn an_eleventh_store_is_refused_before_any_snapshot_is_taken() {
    let with_stores = |count: usize| {
        let stores: Vec<String> = (0..count).map(|number| format!("firefly/s{number}")).collect();
        let text = format!("kind = 'audit'\nsnapshot = {stores:?}\nqueries.one = 'SELECT 1'");
        Job::parse("wide".parse().unwrap(), &text, &TimeZone::UTC)
    };
    assert_eq!(with_stores(10).unwrap().snapshots().len(), 10);
    assert!(with_stores(11).unwrap_err().to_string().starts_with("jobs/wide.toml:2: a job can read at most 10"));
}

#[test]
fn each_template_is_valid_as_written_and_with_its_options_switched_on() {
    let is_option = |line: &&str| line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' '));
    for kind in crate::kinds::ALL {
        let uncommented = kind.template.lines().map(|line| line.strip_prefix("# ").filter(is_option).unwrap_or(line));
        for text in [kind.template.to_owned(), uncommented.collect::<Vec<_>>().join("\n")] {
            assert_eq!(parse(&text).unwrap().kind.name(), kind.name);
        }
    }
}

#[test]
fn a_kind_that_is_missing_or_misspelt_is_answered_from_the_list() {
    let missing = parse("retries = 1").unwrap_err().to_string();
    assert!(crate::kinds::NAMES.iter().all(|name| missing.contains(name)), "{missing}");
    let misspelt = parse("retries = 1\nkind = 'audti'").unwrap_err().to_string();
    assert!(misspelt.starts_with("jobs/nightly.toml:2: unknown value `audti`"), "{misspelt}");
    assert!(misspelt.contains("audit"), "{misspelt}");
}
