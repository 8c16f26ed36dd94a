use lantern_base::stop::Stop;

use crate::{sql, stores};

const NUMBERS: &str = "WITH t(x) AS (VALUES (4), (NULL), (1), (10), (2.5))";

/// The first column of each row.
fn answer(query: &str) -> anyhow::Result<String> {
    let database = stores::open(&[], &Stop::never())?;
    let mut statement = database.prepare(query).map_err(sql::explain)?;
    let rows = statement.query_map([], |row| Ok(sql::json(row.get_ref(0)?).to_string()))?;
    Ok(rows.collect::<Result<Vec<_>, _>>().map_err(sql::explain)?.join(" "))
}

#[track_caller]
fn assert_fails(query: &str, cause: &str) {
    let error = answer(query).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn percentiles_interpolate_and_leave_nulls_out() {
    for (call, expected) in [
        ("median(x)", "3.25"),
        ("median(DISTINCT x > 2)", "0.5"),
        ("median(x) FILTER (WHERE x > 99)", "null"),
        ("percentile(x, 0)", "1.0"),
        ("percentile(x, 75)", "5.5"),
        ("percentile(x, 100)", "10.0"),
        ("percentile_cont(x, 0.25)", "2.125"),
        ("percentile_disc(x, 0.5)", "2.5"),
        ("median(x) OVER (ROWS 1 PRECEDING)", "4.0 4.0 1.0 5.5 6.25"),
        ("median(x) OVER (ROWS CURRENT ROW)", "4.0 null 1.0 10.0 2.5"),
    ] {
        assert_eq!(answer(&format!("{NUMBERS} SELECT {call} FROM t")).unwrap(), expected, "{call}");
    }
    assert_fails(&format!("{NUMBERS} SELECT percentile(x, 101) FROM t"), "from 0 to 100");
    assert_fails(&format!("{NUMBERS} SELECT percentile(1, x) FROM t WHERE x"), "the same for all rows");
    assert_fails("SELECT median('n/a')", "\"n/a\" is not numeric");
}

#[test]
fn a_median_counts_towards_the_jobs_memory() {
    let database = stores::open(&[], &Stop::never()).unwrap();
    let median = || database.query_row("SELECT median(value) FROM generate_series(1, 200000)", [], |row| row.get(0));
    assert_eq!(median(), Ok(100_000.5));
    sql::budget::count_memory(511 << 20);
    assert!(sql::explain(median().unwrap_err()).to_string().contains("512 MiB of memory"));
}

#[test]
fn a_series_counts_either_way_and_ends() {
    for (from, expected) in [
        ("generate_series(1, 3)", "1 2 3"),
        ("generate_series(0, 10.9, '5')", "0 5 10"),
        ("generate_series(5, 1, -2)", "5 3 1"),
        ("generate_series(1, 3) ORDER BY value DESC", "3 2 1"),
        ("generate_series(3, 1)", ""),
        ("generate_series(1, NULL)", ""),
        ("generate_series(7) LIMIT 2", "7 8"),
        ("generate_series(1) WHERE value < 3", "1 2"),
        ("generate_series(9223372036854775806, 9223372036854775807)", "9223372036854775806 9223372036854775807"),
        ("generate_series(1, t.n), (SELECT 1 AS n UNION ALL SELECT 2) t", "1 1 2"),
    ] {
        assert_eq!(answer(&format!("SELECT value FROM {from}")).unwrap(), expected, "{from}");
    }
    assert_fails("SELECT * FROM generate_series", "needs its start");
    assert_fails("SELECT * FROM generate_series('2026-10-12', 3000)", "2026-10-12");
}

#[test]
fn a_pattern_that_is_wrong_or_too_costly_is_named() {
    assert_fails("SELECT 'a' REGEXP '(a'", "'(a': unclosed group");
    assert_fails("SELECT hex(zeroblob(8000000)) REGEXP '(0.){2000}x'", "would take too long");
    assert_eq!(answer("SELECT hex(zeroblob(8000000)) REGEXP '^0+$'").unwrap(), "1");
}

#[test]
fn the_shell_gives_the_same_answers() {
    let expressions = [
        r"'timeout after 30s' REGEXP '\d+s$'",
        r"'Timeout' REGEXP '^time'",
        r"regexpi('^time', 'Timeout')",
        r"'é' REGEXP '\w'",
        r"'é' REGEXP '^.$'",
        r"'a cat' REGEXP '\bcat\b'",
        r"'a\d' REGEXP 'a\\d'",
        r"('a' || char(10) || 'b') REGEXP 'a.b'",
        r"'ab' NOT REGEXP '^(a|b){2}$'",
        r"404 REGEXP '^4[0-9][0-9]$'",
        r"NULL REGEXP 'a'",
        "sqrt(16)",
        "sqrt(-1)",
        "pow(2, '10')",
        "ceil(1.5)",
        "floor(7)",
        "log(2, 8)",
        "mod(7, 4)",
        "(SELECT sum(value) FROM generate_series(5, 100, 5))",
    ];
    let query = format!("SELECT json_array({})", expressions.join(", "));
    let Ok(shell) = std::process::Command::new("sqlite3").args([":memory:", &query]).output() else {
        return assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "LANTERN_TEST_ALL needs sqlite3");
    };
    let ours: String = serde_json::from_str(&answer(&query).unwrap()).unwrap();
    assert_eq!(ours, String::from_utf8_lossy(&shell.stdout).trim(), "{}", String::from_utf8_lossy(&shell.stderr));
}
