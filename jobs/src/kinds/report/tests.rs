//! Whole reports, from SQLite and from files.

use jiff::tz::TimeZone;
use lantern_base::config::Source;
use lantern_base::moment;
use lantern_base::span::Span;
use lantern_base::stop::Halt;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::*;
use crate::judged::{Answer, Ask, Rating, Usage};
use crate::sql::{self, Row};

const ALL: &str = "snapshot = 'firefly/work'\nchances = 'SELECT * FROM cases'\n";
const FILTERED: &str =
    "snapshot = 'firefly/work'\nchances = 'SELECT * FROM cases WHERE instant(at) >= :since - 86400'\n";
/// The clocks went back on Sunday 2026-11-01, in the week that ends here.
const MONDAY: &str = "2026-11-02 08:00";
const THIS_WEEK: &str = "2026-10-28 12:00";
const LAST_WEEK: &str = "2026-10-21 12:00";

struct Bench {
    database: Box<dyn std::ops::Deref<Target = Connection>>,
    out: tempfile::TempDir,
    zone: TimeZone,
    until: &'static str,
    history: Vec<ReportResult>,
    stop: Stop,
}

impl Bench {
    fn new() -> Self {
        let database = Connection::open_in_memory().unwrap();
        let zone = moment::zone("America/Los_Angeles").unwrap();
        database.execute_batch("CREATE TABLE cases (id, family, at, result, severity, verifier, why, log)").unwrap();
        sql::add_instant(&database, &[("work".into(), zone.clone())]).unwrap();
        Self {
            database: Box::new(Box::new(database)),
            out: tempfile::tempdir().unwrap(),
            zone,
            until: MONDAY,
            history: Vec::new(),
            stop: Stop::never(),
        }
    }

    /// Adds rows with new ids.
    fn add(&self, count: u32, family: &str, at: &str, result: &str) -> &Self {
        let insert = "INSERT INTO cases (id, family, at, result, why, verifier, log)
                      SELECT count(*), ?1, ?2, ?3, 'because', 'pass', 'evidence' FROM cases";
        (0..count).for_each(|_| assert_eq!(self.database.execute(insert, (family, at, result)), Ok(1)));
        self
    }

    fn values(&self, columns: &str, rows: &str) {
        self.database.execute_batch(&format!("INSERT INTO cases ({columns}) VALUES {rows}")).unwrap();
    }

    fn try_make(&self, spec: &str, judge: Option<Ask<'_>>) -> anyhow::Result<Made> {
        let spec: Spec = Source { file: "monday.toml", text: spec }.parse()?;
        spec.validate()?;
        let period = Period::ending(moment::parse(self.until, &self.zone)?, Span::days(7), &self.zone);
        let setting = Setting {
            job: "monday",
            database: &self.database,
            store_zone: self.zone.clone(),
            job_zone: self.zone.clone(),
            period,
            previous: Period::ending(period.since, Span::days(7), &self.zone),
            snapshots: vec![crate::sources::Source {
                store: "firefly/work".into(),
                taken_at: moment::plus_ms(period.until, 3_600_000),
                content: None,
            }],
            history: self.history.clone(),
            out: self.out.path(),
            stop: &self.stop,
        };
        let draft = match judge {
            Some(ask) => Draft::compile(&spec, &setting, ask)?,
            None => Draft::compile(&spec, &setting, &mut |_, _| panic!("there is no judge"))?,
        };
        // As when it waits for a review.
        serde_json::from_value::<Draft>(json!(draft))?.publish(self.out.path(), &self.zone)
    }

    fn make(&self, spec: &str) -> Made {
        self.try_make(spec, None).unwrap()
    }

    /// The report, and the rows that the judge was given.
    fn judged(&self, spec: &str, label: impl Fn(usize) -> Option<&'static str>) -> (Made, Vec<Row>) {
        let mut seen = Vec::new();
        let mut judge = |_: &str, rows: &[Row]| {
            seen = rows.to_vec();
            let answer = |label: &str| Answer { label: label.into(), reason: None };
            let answers: Vec<_> = (0..rows.len()).map(|index| label(index).map(answer)).collect();
            let incomplete = answers.contains(&None).then(|| "the budget ran out".to_owned());
            Ok(Rating {
                answers,
                incomplete,
                usage: Usage { model: "small".into(), ..Usage::default() },
                ..Rating::default()
            })
        };
        (self.try_make(&format!("judge = 'second'\n{spec}"), Some(&mut judge)).unwrap(), seen)
    }

    fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.out.path().join(name)).unwrap()
    }
}

fn column(made: &Made, key: &str) -> Value {
    json!(made.result)["families"].as_array().unwrap().iter().map(|family| family[key].clone()).collect()
}

#[test]
fn the_message_gives_the_finding_and_then_each_family() {
    let bench = Bench::new();
    bench.add(793, "L1", THIS_WEEK, "clean").add(2, "L1", THIS_WEEK, "unscorable").add(1, "L1", THIS_WEEK, "pending");
    bench.add(41, "L1", LAST_WEEK, "repeat").add(4, "L1", LAST_WEEK, "clean").add(1, "L4", THIS_WEEK, "pending");
    for (day, severity) in
        [("26 09", "high"), ("26 10", "low"), ("26 12", "low"), ("26 15", "low"), ("27 15", "high"), ("29 15", "low")]
    {
        bench.values(
            "id, family, at, result, severity",
            &format!("('{day}', 'L1', '2026-10-{day}:00', 'Repeat ', '{severity}')"),
        );
    }
    let made = bench.make(&format!(
        "{ALL}families = ['L9']\n[sections]\nResults = 'SELECT result, count(*) AS n FROM cases WHERE instant(at) < :since GROUP BY 1'"
    ));
    let expected = "\
        monday: 6 repeats in 799 chances (L1: 6 of 799)\n\n\
        2026-10-26 08:00 PDT to 2026-11-02 08:00 PST\n\n\
        L9: no data\n\n\
        L1: 6 repeats in 799 chances\n\
        0.75% (95% interval 0.34% to 1.6%)\n\
        Last period: 91% (41 of 45; 79% to 96%), so clearly down now\n\
        Severity: low ×4, high ×2 (of 6 repeats)\n\
        Between repeats: median 3h, from 1h to 2d\n\
        Not counted: 2 unscorable, 1 pending (of 802 cases)\n\
        Verifier: pass ×796 (of 802 cases)\n\n\
        L4: no data\n\
        Not counted: 0 unscorable, 1 pending (of 1 case)\n\
        Verifier: pass ×1 (of 1 case)\n\n\
        Results\nclean: 4\nrepeat: 41\n\n\
        Snapshot: firefly/work, taken 2026-11-02 09:00 PST";
    assert_eq!(made.notice.to_string(), expected);
    assert_eq!(
        (column(&made, "chances"), column(&made, "rate")),
        (json!([0, 799, 0]), json!([null, 6.0 / 799.0, null]))
    );
    assert_eq!(bench.file("report.md"), made.markdown);
    for text in [made.markdown, bench.file("report.html")] {
        assert!(
            ["0.75%", "41 of 45", "no data", "taken 2026-11-02 09:00 PST"].iter().all(|fact| text.contains(fact)),
            "{text}"
        );
    }
    assert_eq!(bench.file("chances.csv").matches("because").count(), 797);
}

#[test]
fn an_id_counts_once_in_its_family_by_its_latest_row_inside_the_period() {
    let bench = Bench::new();
    bench.values(
        "id, family, at, result",
        "(1, 'L10', '2026-10-29', 'repeat'), ('1', 'L10', '2026-10-28', 'pending'), (1.0, 'L10', '2026-11-09', 'clean'),
         (2, 'L10', '2026-10-28', 'repeat'), (2, 'L10', '2026-10-28', 'clean'), (1, 'L2', '2026-10-28', 'clean')",
    );
    let made = bench.make(ALL);
    let counts = ["family", "chances", "repeats", "pending"].map(|key| column(&made, key));
    assert_eq!(counts, [json!(["L2", "L10"]), json!([1, 2]), json!([0, 1]), json!([0, 0])]);
}

#[test]
fn consecutive_weeks_share_no_row_and_miss_none_across_a_clock_change() {
    let mut bench = Bench::new();
    let start = moment::parse("2026-10-19 08:00", &bench.zone).unwrap();
    for hour in -1..400 {
        bench.add(1, "L1", &moment::plus_ms(start, hour * 3_600_000).to_string(), "clean");
    }
    let later = bench.make(ALL);
    bench.until = "2026-10-26 08:00";
    assert_eq!((column(&bench.make(ALL), "chances"), column(&later, "chances")), (json!([168]), json!([169])));
    assert_eq!(json!(later.result)["families"][0]["previous"]["chances"], 168);
}

#[test]
fn a_query_that_filters_by_since_still_gets_the_whole_of_last_period() {
    let mut bench = Bench::new();
    bench.add(3, "L1", LAST_WEEK, "repeat").add(1, "L1", "2026-10-26 07:00", "clean").add(1, "L1", THIS_WEEK, "clean");
    let previous = |made: Made| json!(made.result)["families"][0]["previous"]["rate"].clone();
    assert_eq!(previous(bench.make(FILTERED)), 0.75);
    bench.until = "2026-10-26 08:00";
    let recorded = bench.make(FILTERED).result;
    bench.until = MONDAY;
    bench.values("id, family, at, result", "('old', 'L1', '2026-10-20', 'odd')");
    let unreadable = bench.make(FILTERED);
    assert!(unreadable.markdown.contains("Last period's rows cannot be read"));
    assert_eq!(previous(unreadable), Value::Null);
    bench.history = vec![recorded];
    assert_eq!(previous(bench.make(FILTERED)), 0.75);
}

#[test]
fn reruns_and_overlapping_runs_are_charted_once() {
    let mut bench = Bench::new();
    bench.add(1, "L1", "2026-10-14", "repeat").add(1, "L1", LAST_WEEK, "clean").add(1, "L1", THIS_WEEK, "clean");
    for until in ["2026-10-19 08:00", "2026-10-19 08:00", "2026-10-22 10:00", "2026-10-26 08:00", MONDAY, MONDAY] {
        bench.until = until;
        bench.history.insert(0, bench.make(ALL).result);
    }
    let page = bench.file("report.html");
    assert!(page.matches("<circle").count() == 3 && page.contains("To 2026-10-19: 100% (1 of 1"), "{page}");
}

#[test]
fn fewer_than_twenty_chances_is_weak() {
    let bench = Bench::new();
    bench.add(19, "A", THIS_WEEK, "clean").add(5, "A", THIS_WEEK, "unscorable").add(20, "B", THIS_WEEK, "clean");
    let made = bench.make(ALL);
    assert_eq!(column(&made, "weak_reason"), json!(["only 19 chances, fewer than 20", null]));
    assert_eq!((column(&made, "weak"), made.summary.as_str()), (json!([true, false]), "no repeats in 39 chances"));
}

#[test]
fn agreement_on_less_than_two_thirds_of_the_repeats_is_weak() {
    let bench = Bench::new();
    bench.add(3, "L4", THIS_WEEK, "repeat").add(30, "L4", THIS_WEEK, "clean");
    let agreeing_on = |count| bench.judged(ALL, |index| Some(if index < count { "repeat" } else { "clean" })).0;
    assert_eq!(column(&agreeing_on(2), "weak"), json!([false]));
    assert_eq!(column(&agreeing_on(1), "weak_reason"), json!(["the judge agreed on 1 of 3 sampled repeats"]));
    assert!(bench.file("report.md").contains("10 of 10 sampled rows model-labelled by second (small)"));
    assert_eq!(bench.file("judged.csv").lines().count(), 11);
}

#[test]
fn a_short_budget_goes_to_every_familys_repeats_and_the_report_says_so() {
    let bench = Bench::new();
    for family in ["A", "B"] {
        bench.add(30, family, THIS_WEEK, "clean").add(4, family, THIS_WEEK, "repeat");
    }
    let (made, _) = bench.judged(ALL, |index| (index < 2).then_some("repeat"));
    let repeats = json!({"sampled": 4, "judged": 1, "agreed": 1});
    assert!(
        json!(made.result)["families"].as_array().unwrap().iter().all(|family| family["audit"]["repeats"] == repeats)
    );
    assert_eq!(column(&made, "weak"), json!([false, false]));
    for text in [made.notice.to_string(), made.markdown, bench.file("report.html")] {
        assert!(text.contains("Audit incomplete: 2 of 20 rows judged. Cause: the budget ran out"), "{text}");
        assert!(text.contains("agreed on 1 of 1 repeat; did not judge 9 of 10 sampled rows"), "{text}");
    }
}

#[test]
fn the_sample_is_seeded_blind_and_independent_of_the_rows_order() {
    let bench = Bench::new();
    bench.add(200, "L1", THIS_WEEK, "clean").add(1, "L1", THIS_WEEK, "repeat").add(9, "L1", THIS_WEEK, "pending");
    let sample = |spec: &str| bench.judged(&format!("{spec}\nsample = 5"), |_| Some("clean")).1;
    let first = sample(ALL);
    let repeat = json!({"id": 200, "family": "L1", "at": THIS_WEEK, "log": "evidence"});
    assert_eq!((first.len(), Value::from(first[0].clone())), (5, repeat));
    assert_eq!(sample(&ALL.replace("cases", "cases ORDER BY id DESC")), first);
    assert_ne!(sample(&format!("{ALL}seed = 1")), first);
}

#[test]
fn a_stores_text_stays_text() {
    let bench = Bench::new();
    let hostile = "'=1|<script>[a](b)*' || char(10, 27) || '# x'";
    bench.values("id, family, at, result, why", &format!("({hostile}, {hostile}, '{THIS_WEEK}', 'repeat', {hostile})"));
    let made = bench.make(&format!("{ALL}[sections]\n'<script>' = 'SELECT why AS \"<script>\" FROM cases'"));
    for text in [&made.markdown, &bench.file("report.html")] {
        assert!(!text.contains("<script") && !text.contains("\n# x") && !text.contains('\x1b'), "{text}");
    }
    assert!(made.markdown.contains(r"| =1\|&lt;script&gt;\[a\](b)\* \# x |"), "{}", made.markdown);
    assert!(made.notice.to_string().contains("\n=1|<script>[a](b)* # x: 1 repeat in 1 chance\n"));
    assert_eq!(
        [bench.file("chances.csv"), bench.file("section-1.csv")].map(|csv| csv.matches("\"'=1|").count()),
        [3, 1]
    );
}

#[test]
fn a_bad_row_fails_the_run_and_is_named() {
    for (row, cause) in [
        ("'w7', 'L1', '2026-10-28', 'maybe'", "row 2: id \"w7\": unknown result \"maybe\""),
        ("'w7', 'L1', '2020-01-01', NULL", "row 2: id \"w7\": unknown result \"\""),
        ("'w7', 'L1', '10/11/2026', 'clean'", "row 2: id \"w7\": its `at`: cannot read \"10/11/2026\""),
        ("'w7', 'L1', NULL, 'clean'", "row 2: id \"w7\": its `at` is blank"),
        ("'w7', NULL, '2026-10-28', 'clean'", "row 2: id \"w7\": its `family` is blank"),
        ("NULL, 'L1', '2026-10-28', 'clean'", "row 2: its `id` is blank"),
    ] {
        let bench = Bench::new();
        bench.add(1, "L1", THIS_WEEK, "clean").values("id, family, at, result", &format!("({row})"));
        let error = format!("{:#}", bench.try_make(ALL, None).unwrap_err());
        assert!(error.contains(cause), "{error}");
        assert_eq!(std::fs::read_dir(bench.out.path()).unwrap().count(), 0);
    }
}

#[test]
fn a_bad_job_says_what_to_change() {
    for (spec, cause) in [
        (ALL.replace('*', "id, family, result"), "the column `at` is missing"),
        (format!("{ALL}[sections]\nCards = 'SELECT * FROM absent'"), "the section \"Cards\": cannot run the query"),
        (format!("{ALL}run = './rows'"), "keep one"),
        ("run = './rows'".into(), "the program wrote no rows"),
    ] {
        let error = format!("{:#}", Bench::new().try_make(&spec, None).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_programs_rows_are_read_as_it_saved_them_and_left_there() {
    let bench = Bench::new();
    let rows =
        format!("\u{feff}ID;Family;At;Result;Why\r\n1;L1;{THIS_WEEK};repeat;secret\r\n2;L1;{THIS_WEEK};clean;\r\n");
    std::fs::write(bench.out.path().join("rows.csv"), &rows).unwrap();
    let (made, seen) = bench.judged("run = './rows'", |_| Some("repeat"));
    assert_eq!((column(&made, "rate"), bench.file("rows.csv")), (json!([0.5]), rows));
    assert_eq!(seen[0].keys().collect::<Vec<_>>(), ["ID", "Family", "At", "Why"]);
}

#[test]
fn json_lines_reach_the_judge_with_their_types_and_later_columns() {
    let bench = Bench::new();
    let seen = json!({"id": -2, "family": "L1", "at": 1_793_200_000.5, "late": true, "note": "é\t\n"});
    let mut second = seen.clone();
    second["result"] = "repeat".into();
    let first = json!({"id": 1, "family": "L1", "at": THIS_WEEK, "result": "clean"});
    std::fs::write(bench.out.path().join("rows.jsonl"), format!("{first}\n{second}\n")).unwrap();
    assert_eq!(Value::from(bench.judged("run = './rows'", |_| None).1.remove(0)), seen);
}

#[test]
fn many_numeric_severities_are_summed_up_and_long_sections_are_cut() {
    let bench = Bench::new();
    bench.add(301, "L1", THIS_WEEK, "repeat").database.execute("UPDATE cases SET severity = id / 10.0", ()).unwrap();
    let text = bench.make(&format!("{ALL}[sections]\nAll = 'SELECT id FROM cases'")).notice.to_string();
    assert!(text.contains("Severity: median 15, from 0 to 30") && text.contains("The first 50 of 301 rows"), "{text}");
    assert_eq!(bench.file("section-1.csv").lines().count(), 302);
}

#[test]
fn no_rows_is_no_data_and_names_where_and_when_it_looked() {
    let text = Bench::new().make(ALL).notice.to_string();
    assert!(["monday: no data", "firefly/work, taken", "2026-10-26 08:00 PDT"].iter().all(|part| text.contains(part)));
    assert!(!text.contains('%'), "{text}");
}

#[test]
fn an_interrupted_query_is_reported_as_the_halt() {
    let stop = Stop::never();
    let database = Box::new(crate::stores::open(&[], &stop).unwrap());
    let bench = Bench { database, stop: stop.clone(), ..Bench::new() };
    // The query raises the signal itself, so that it is surely under way by then.
    let raised = std::panic::AssertUnwindSafe(stop);
    let raise = move |_: &mut rusqlite::functions::Context<'_>| {
        raised.cancel("enough");
        Ok(1)
    };
    bench.database.create_scalar_function("halt", 0, Default::default(), raise).unwrap();
    let endless = "(WITH RECURSIVE n(i) AS (SELECT halt() UNION ALL SELECT i FROM n) \
                   SELECT i AS id, i AS family, i AS at, i AS result FROM n WHERE i = 0)";
    assert!(bench.try_make(&ALL.replace("cases", endless), None).unwrap_err().is::<Halt>());
}

#[test]
fn a_rate_never_rounds_to_none_or_all() {
    let shown = [0.0, 1e-6, 0.0075, 0.0996, 0.14, 0.994, 0.9996, 0.999_999, 1.0].map(wording::percent);
    assert_eq!(shown, ["0%", "0.0001%", "0.75%", "10%", "14%", "99%", "99.96%", "99.9999%", "100%"]);
}
