use jiff::tz::TimeZone;

use super::{Arm, order};
use crate::job::Job;

const FILE: &str = "kind = 'experiment'\nflag = 'firefly/card'\narms = { control = 0, treated = 1 }\nrun = 'ask'\n";

fn parse(text: &str) -> anyhow::Result<Job> {
    Job::parse("trial".parse().unwrap(), text, &TimeZone::UTC)
}

/// How much more of a drift of this degree the treated arm gets than the control.
fn advantage(order: &[(Arm, u32)], degree: u32) -> i64 {
    let signed = |(place, (arm, _)): (i64, &(Arm, u32))| place.pow(degree) * if *arm == Arm::Treated { 1 } else { -1 };
    (0..).zip(order).map(signed).sum()
}

#[test]
fn drift_favours_neither_arm() {
    for repeats in 1..=100 {
        let [heads, tails] = [true, false].map(|coin| order::of_calls(repeats, coin));
        for (repeat, pair) in (1..=repeats).zip(heads.chunks(2)) {
            assert!(pair[0].0 != pair[1].0 && pair.iter().all(|call| call.1 == repeat));
        }
        assert_eq!((heads.len(), advantage(&heads, 1) + advantage(&tails, 1)), (2 * repeats as usize, 0));
        assert_eq!(advantage(&heads, 1) == 0, repeats % 2 == 0);
        assert!(repeats % 4 != 0 || advantage(&heads, 2) == 0);
    }
}

#[test]
fn an_arms_value_is_text_however_it_is_spelled() {
    let job = parse(FILE).unwrap();
    assert_eq!(job.kind.held_flag(), Some((&"firefly/card".parse().unwrap(), vec!["0", "1"])));
    assert!(job.touches(&"firefly".parse().unwrap()));
}

#[test]
fn a_fault_is_told_with_its_line_whether_the_key_is_its_own_or_a_readouts() {
    for (line, told) in [
        ("repeat = 2", "unknown key `repeat`; the nearest known key is `repeats`"),
        ("expect_row = 2", "the nearest known key is `expect_rows`"),
        ("repeats = 0", "from 1 to 100"),
        ("repeats = '2'", "a whole number"),
        ("expect_rows = 'all'", "a whole number"),
        ("statistic = 'did'", "always `paired`"),
        ("sql = 'SELECT 1'", "remove `sql`"),
        ("baseline = 'pre.csv'", "the control arm is"),
        ("act = true", "keep_if"),
        ("agent = 'firefly'", "runs on the bench"),
    ] {
        let error = format!("{:#}", parse(&format!("{FILE}{line}")).unwrap_err());
        assert!(error.starts_with("jobs/trial.toml:5: ") && error.contains(told), "{line}: {error}");
    }
    for (old, new, told) in [
        ("treated = 1", "treated = '0'", ":3: both arms have the same value"),
        (", treated = 1", "", ":3: the key `treated` is missing"),
        ("treated", "treatment", ":3: unknown key `treatment`"),
        ("firefly/card", "card", ":2: "),
        ("flag = 'firefly/card'", "", "the key `flag` is missing"),
    ] {
        let error = format!("{:#}", parse(&FILE.replace(old, new)).unwrap_err());
        assert!(error.contains(told), "{new}: {error}");
    }
}

#[test]
fn a_readout_acts_only_on_a_change_that_it_follows() {
    let readout = "kind = 'readout'\nrun = 'ask'\nact = true\n";
    for (rest, told) in [
        ("revert_if = 'high < 0.5'", "after = { change"),
        ("revert_if = 'high < 0.5'\nafter = { job = 'other' }", "after = { change"),
        ("keep_if = 'low > 0.5'\nafter = { change = 'firefly/card' }", "revert_if"),
    ] {
        let error = format!("{:#}", parse(&format!("{readout}{rest}")).unwrap_err());
        assert!(error.starts_with("jobs/trial.toml:3: ") && error.contains(told), "{error}");
    }
    parse(&format!("{readout}revert_if = 'high < 0.5'\nafter = {{ change = 'firefly/card' }}")).unwrap();
}
