use super::*;

/// 2026-10-12 03:30 UTC, a Monday.
const MONDAY: f64 = 1_791_775_800.0;
const LAST_SECOND: f64 = 253_402_300_799.0;
const FIRST_SECOND: f64 = -62_135_596_800.0;

#[track_caller]
fn assert_read(zone: &str, expected: f64, texts: &[&str]) {
    let zone = TimeZone::get(zone).unwrap();
    let read = |text: &&str| (text.to_string(), of_text(text, &zone).map_err(|error| error.to_string()));
    let wrong: Vec<_> = texts.iter().map(read).filter(|(_, seconds)| *seconds != Ok(Some(expected))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_time_with_its_zone_reads_the_same_in_any_store() {
    let texts = [
        "2026-10-12 03:30:00 UTC",
        "2026-10-11 20:30:00 -0700",
        "2026-10-12 03:30:00.000 +0000 UTC",
        "2026-10-12 05:30:00 +0200 CEST",
        "2026-10-12 09:00:00 +0530 +0530 m=-0.000000001",
        "2026-10-12 06:30:00 +0300 +03",
        "2026-10-12 03:30:00+00",
        "2026-10-12 05:30:00.0000000 +02:00",
        "2026-10-12T03:30:00.000000000000Z",
        "2026-10-12T05:30+02:00[Europe/Berlin]",
        "2026-10-12 05:30:00 Europe/Berlin",
        "2026-10-12 05:30:00 CEST",
        "2026-10-12T03-30-00Z",
        "\"2026-10-12T03:30:00Z\"",
        "Mon, 12 Oct 2026 05:30:00 CEST",
        "Sun, 11 Oct 2026 21:30:00 CST",
        "Mon, 12 Oct 2026 03:30:00 +0000 (UTC)",
        "12 Oct 26 03:30 GMT",
        "Monday, 12-Oct-26 03:30:00 GMT",
        "Mon Oct 12 2026 05:30:00 GMT+0200 (Central European Summer Time)",
        "Sun Oct 11 20:30:00 PDT 2026",
        "Mon Oct 12 03:30:00 +0000 2026",
        "Mon Oct 12 05:30:00 2026 +0200",
        "Sun 11 Oct 2026 11:30:00 PM EDT",
        "October 12, 2026 at 5:30:00 AM GMT+2",
        "[12/Oct/2026:05:30:00 +0200]",
        "/Date(1791775800000+0200)/",
        "1791775800000000",
        "1791775800000000000",
        "1.7917758e9",
        "2461325.6458333335",
    ];
    assert_read("UTC", MONDAY, &texts);
    assert_read("Asia/Tokyo", MONDAY, &texts);
}

#[test]
fn a_time_without_one_is_read_in_the_stores_zone() {
    let texts = [
        "2026-10-12 5:30",
        "2026.10.12 05:30:00",
        "2026/10/12 5:30 AM",
        "2026:10:12 05:30:00",
        "2026-10-12 05:30:00,000",
        "2026-Oct-12 05:30:00",
        "2026-W42-1T05:30",
        "2026-10-12_05-30-00",
        "20261012_053000",
        "202610120530",
        "20261012053000",
        "20261012053000.0",
        "20261012053000000",
        "Mon Oct 12 05:30:00 2026",
        "[Mon Oct 12 05:30:00.000000 2026]",
        "12-OCT-2026 05:30:00.000",
        "Oct 12, 2026, 5:30:00\u{202f}AM",
        "Monday, October 12th, 2026 at 5:30 a.m.",
        "Mon 12/10/2026 05:30",
    ];
    assert_read("Europe/Berlin", MONDAY, &texts);
    let midnight = MONDAY + 20.5 * 3600.0;
    assert_read("UTC", midnight, &["10/13/2026", "13/10/2026 12:00 AM", "13 October 2026", "2026-10-13 UTC"]);
}

#[test]
fn an_abbreviation_means_what_it_does_in_the_stores_zone() {
    assert_read("Asia/Shanghai", MONDAY, &["Mon Oct 12 11:30:00 CST 2026", "Mon, 12 Oct 2026 11:30:00 CST"]);
    assert_read("Asia/Kolkata", MONDAY, &["2026-10-12 09:00:00 IST"]);
    // London's clocks showed 01:30 twice on that day.
    assert_read("Europe/London", 1_792_888_200.0, &["2026-10-25 01:30 BST", "2026-10-25 01:30"]);
    assert_read("Europe/London", 1_792_891_800.0, &["2026-10-25 01:30 GMT"]);
}

#[test]
fn the_years_that_stand_for_always_and_never_are_read() {
    let last = ["9999-12-31T23:59:59Z", "12/31/9999 11:59:59 PM", "99991231235959", "253402300799", "253402300799000"];
    assert_read("UTC", LAST_SECOND, &last);
    assert_read("America/Los_Angeles", LAST_SECOND + 8.0 * 3600.0, &["9999-12-31 23:59:59"]);
    let first = ["0001-01-01T00:00:00Z", "0001-01-01 00:00:00 +0000 UTC", "00010101", "-62135596800", "1721425.5"];
    assert_read("UTC", FIRST_SECOND, &first);
}

#[test]
fn what_is_impossible_or_ambiguous_is_named() {
    for text in [
        "2026-02-30",
        "0000-00-00 00:00:00",
        "NaN",
        "inf",
        "12.10.2026",
        "10/12/2026 03:30:00 UTC",
        "13/10/26",
        "12-Oct-26",
        "Oct 12 03:30:00",
        "03:30:00",
        "2026-10",
        "2026-10-12 03-15",
        "2026-10-12 13:30 PM",
        "2026-10-12 03:30:00+00 BC",
        "Tue, 12 Oct 2026 03:30:00 GMT",
        "Mon, 12 Oct 2026 09:00:00 IST",
        "Mon Oct 12 11:30:00 CST 2026",
        "2026",
        "-1",
        "46307.1458",
        "261012",
        "2026285",
        "20261312",
        "20261012253000",
        "639273726000000000",
        "134362494000000000",
    ] {
        let read = of_text(text, &TimeZone::UTC);
        assert!(read.as_ref().is_err_and(|error| error.to_string().contains(text)), "{text}: {read:?}");
    }
}
