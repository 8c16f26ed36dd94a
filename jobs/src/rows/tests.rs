//! The same table, saved in many ways.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

const NEEDED: Columns<'_> = Columns { required: &["id", "verdict"], optional: &["note"] };

/// Each row as `line:id/verdict/note`, or the error without the folder.
fn lines_of(name: &str, bytes: impl AsRef<[u8]>, columns: Columns<'_>) -> Result<Vec<String>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    let mut rows = Vec::new();
    let read = read(Source::File(&path), columns, |row| {
        let cells: Vec<String> = match columns.required {
            [] => row.cells().map(|(name, cell)| format!("{name}={cell}")).collect(),
            _ => (0..3).map(|wanted| row.get(wanted).text().into_owned()).collect(),
        };
        rows.push(format!("{}:{}", row.line(), cells.join("/")));
        Ok(())
    });
    read.map(|_| rows).map_err(|error| format!("{error:#}").replace(&format!("{}/", folder.path().display()), ""))
}

fn values_of(name: &str, bytes: impl AsRef<[u8]>, columns: Columns<'_>) -> Vec<String> {
    lines_of(name, bytes, columns).unwrap().iter().map(|row| row.split_once(':').unwrap().1.to_owned()).collect()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn query<'a>(connection: &'a Connection, text: &'a str) -> Source<'a> {
    let period = Period { since: jiff::Timestamp::UNIX_EPOCH, until: jiff::Timestamp::from_second(60).unwrap() };
    Source::Query { connection, text, period }
}

#[test]
fn a_table_reads_the_same_however_it_is_saved() {
    let clean = "id,verdict\n1,bad\n2,né\n";
    for text in [
        clean,
        "\u{feff}id,verdict\r\n1,bad\r\n2,né",
        "id,verdict\r1,bad\r2,né\r",
        "sep=;\nID;Verdict;\n1;bad;\n;;\n2;né;\n",
        "Retired rows, week 41\n\nverdict\tid\n\nbad\t1\n  \nné\t2\n\n",
        "Verdict,\nid, verdict\n1, \"bad\"\n 2 ,né\u{a0}\n",
        "id|verdict\n1|bad\n\u{feff}id|verdict\n2|né\n",
        "```csv\n\"id\",\"verdict\"\n\"1\",\"bad\"\n\"2\",\"né\"\n```\n",
        "{\"id\":1,\"verdict\":\"bad\"}\r\n\r\n{\"Verdict\":\"n\\u00e9\",\"ID\":2.0}",
        "[{\"id\":1,\"verdict\":\"bad\"},{\"id\":\"2\",\"verdict\":\"né\"}]",
        "[\n {\n  \"id\": 1,\n  \"verdict\": \"bad\", \"x\": {\"}\": \"\\\"\"}\n }, {\n  \"id\": 2,\n  \"verdict\": \"né\"\n }\n]\n",
    ] {
        assert_eq!(values_of("rows.csv", text, NEEDED), ["1/bad/", "2/né/"], "{text:?}");
    }
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(values_of("rows.csv", utf16(&format!("\u{feff}{clean}"), bytes), NEEDED), ["1/bad/", "2/né/"]);
        assert!(lines_of("rows.csv", utf16(clean, bytes), NEEDED).unwrap_err().contains("without a byte-order mark"));
    }
}

#[test]
fn the_header_is_found_by_shape_when_no_column_is_named() {
    for text in [
        "id,why\n1,a\n2,\n",
        "Rows to retire\nid;why\n1;a\n2;\n",
        "Rows to retire,\n,\nid,why\n1,a\n2,\n",
        "Rows to retire, 9 October\n\nid,why\n1,a\n2,\n",
        "id\twhy\n\n1\ta\n\n2\t\n",
    ] {
        assert_eq!(values_of("in.csv", text, Columns::default()), ["id=1/why=a", "id=2/why="], "{text:?}");
    }
    assert_eq!(values_of("in.csv", "Rows to retire\n\nid\n1\n2\n", Columns::default()), ["id=1", "id=2"]);
    assert_eq!(values_of("in.csv", "id\n1\n\n\"\"\n", Columns::default()), ["id=1", "id="]);
    assert_eq!(values_of("in.csv", ",a,A\n0,1,2\n", Columns::default()), ["column_1=0/a=1/A:2=2"]);
}

#[test]
fn lines_are_counted_as_an_editor_counts_them() {
    let text = "Title\r\n\r\nid,verdict,note\r\n1,a,\"x\r\ny\"\r\n\r\n\r\n2,b\r\n3,c";
    assert_eq!(lines_of("rows.csv", text, NEEDED).unwrap(), ["4:1/a/x\ny", "8:2/b/", "9:3/c/"]);
    let text = "Title\n{\"id\":1,\n\"verdict\":2}\n\n{\"id\":3,\"verdict\":null,\"note\":[1]}\n";
    assert_eq!(lines_of("rows.jsonl", text, NEEDED).unwrap(), ["2:1/2/", "5:3//[1]"]);
}

#[test]
fn characters_and_line_ends_survive_the_edges_of_chunks() {
    for padding in 0..7 {
        let text = format!("\u{feff}id,verdict{}\r\n{}", " ".repeat(padding), "1,😀\r\n".repeat(34_000));
        for bytes in [utf16(&text, u16::to_le_bytes), text.into_bytes()] {
            let rows = lines_of("rows.csv", bytes, NEEDED).unwrap();
            assert_eq!((rows.len(), rows.last().unwrap().as_str()), (34_000, "34001:1/😀/"));
        }
    }
}

#[test]
fn a_fault_names_the_file_the_line_and_the_cause() {
    for (name, bytes, expected) in [
        ("r.csv", &b"Title\nid;verdikt\n1;a\n"[..], "r.csv, line 2: the column `verdict` is missing"),
        ("r.csv", b"a,b\n1,2\n", "r.csv, line 1: the column `id` is missing"),
        ("r.csv", b"id,verdict,ID\n", "r.csv, line 1: there are two columns named `id`"),
        ("r.csv", b"id,verdict\n1,a\n2,b,c\n", "r.csv, line 3: this row has 3 cells"),
        ("r.csv", b"id,verdict\n\n1,\"a\n2,b\n", "r.csv, line 3: a quote opens"),
        ("r.csv", b"id,verdict\n1,n\xe9\n", "r.csv, line 2: this line is not UTF-8"),
        ("r.csv", b"PK\x03\x04", "cannot read r.csv: it is a workbook"),
        ("r.jsonl", b"{\"id\":1,\"verdict\":1}\n{\"id\":2}\n", "r.jsonl, line 2: the column `verdict` is missing"),
        ("r.jsonl", b"\n{\"id\":1,\"verd\n{\"id\":2}\n", "r.jsonl, line 2: this row is cut short"),
        ("r.jsonl", b"{\"id\":1,\"ID\":2}\n", "r.jsonl, line 1: this row has the key \"ID\" twice"),
        ("r.jsonl", b"[1,2]\n", "r.jsonl, line 1: \"1,2]\" is not a JSON object"),
        ("r.jsonl", b"id,verdict\na,b\n", "r.jsonl, line 1: this is not JSON Lines"),
    ] {
        let error = lines_of(name, bytes, NEEDED).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn pythons_nan_and_infinity_are_null_except_inside_text() {
    for word in ["NaN", "Infinity", "-Infinity"] {
        let line = format!(r#"{{"id": "é\"{word}", "verdict": {word}, "note": [{word},{word}]}}"#);
        assert_eq!(values_of("r.jsonl", line, NEEDED), [format!("é\"{word}//[null,null]")]);
    }
    assert!(lines_of("r.jsonl", r#"{"id": 1, "verdict": NaNo}"#, NEEDED).unwrap_err().contains("is not JSON"));
}

#[test]
fn an_empty_file_has_no_rows() {
    for (name, text) in [("r.csv", ""), ("r.csv", "\u{feff}\r\n \n"), ("r.csv", "id,verdict"), ("r.jsonl", "[]\n")] {
        assert_eq!(lines_of(name, text, NEEDED), Ok(vec![]));
    }
}

#[test]
fn saved_rows_read_back_as_the_same_cells() {
    let folder = tempfile::tempdir().unwrap();
    let connection = Connection::open_in_memory().unwrap();
    let path = folder.path().join("rows.jsonl");
    let text = "SELECT :until AS Id, ' =a' || char(13, 10, 34) AS verdict, 1.0 AS x, x'00ff' AS X, 1e999 AS big
                UNION ALL SELECT NULL, NULL, NULL, NULL, NULL";
    let mut first = Vec::new();
    let mut second = Vec::new();
    let into = |rows: &mut Vec<Value>, row: &Row<'_>| {
        rows.push(row.to_json().into());
        Ok(())
    };
    save(query(&connection, text), NEEDED, &path, |row| into(&mut first, row)).unwrap();
    read(Source::File(&path), NEEDED, |row| into(&mut second, row)).unwrap();
    assert_eq!(first[0], json!({"Id": 60, "verdict": " =a\r\n\"", "x": 1.0, "X:2": "x'00ff'", "big": "inf"}));
    assert_eq!((first.len(), &first), (2, &second));
}

#[test]
fn a_fault_in_a_query_names_its_row_and_saves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let connection = Connection::open_in_memory().unwrap();
    let path = folder.path().join("rows.jsonl");
    let error = |text| {
        let saved = save(query(&connection, text), NEEDED, &path, |_| anyhow::bail!("no good"));
        format!("{:#}", saved.unwrap_err())
    };
    assert_eq!(error("SELECT 1 AS id, 2 AS verdict"), "the query's row 1: no good");
    assert!(error("SELECT 1 AS id WHERE 0").contains("`verdict` is missing"));
    assert!(error("CREATE TABLE t (id)").contains("must be a SELECT"));
    assert!(!path.exists());
}

#[test]
fn written_text_is_never_a_formula() {
    let mut writer = CsvWriter::new(Vec::new(), ["=name", "n"]).unwrap();
    writer.write([" @SUM(A1)".into(), Cell::Integer(-3)]).unwrap();
    writer.write(["a;=1".into(), "-2+3".into()]).unwrap();
    writer.write(["-2.5".into(), Cell::Null]).unwrap();
    let text = String::from_utf8(writer.finish().unwrap()).unwrap();
    assert_eq!(text, "\u{feff}\"'=name\",\"n\"\n\"' @SUM(A1)\",-3\n\"a;=1\",\"'-2+3\"\n-2.5,\"\"\n");
}

proptest! {
    #[test]
    fn no_text_makes_the_reader_panic(text in r#"(id|verdict|[,;"{}\[\]:\\ \n\r1é\x{feff}]){0,40}"#) {
        for name in ["r.csv", "r.jsonl"] {
            for columns in [NEEDED, Columns::default()] {
                if let Err(error) = lines_of(name, &text, columns) {
                    prop_assert!(error.contains(name), "{error}");
                }
            }
        }
    }
}
