//! Snapshots that lie on the wire, and snapshots whose own SQL is hostile.

use lantern_jobs::stores::Format;
use lantern_proto::TICKET_HEADER;
use lantern_proto::v1::snapshot_up::{Offer, Ready, Segment, Step};
use lantern_proto::v1::{self, ask, to_agent};
use lantern_tests::Lab;
use tokio_stream::StreamExt;

use super::rogue::Rogue;
use super::{assert_peak_under, run_at_length};
use crate::faults::assert_ended;

#[test]
fn a_page_beyond_the_end_or_a_huge_decompression_fails_only_its_run() {
    let lab = Lab::bench_only();
    let mut rogue = Rogue::join(&lab);
    lab.job("audit", "kind = 'audit'\nsnapshot = ['rogue/store']");
    let offer = |bytes| Step::Offer(Offer { format: Format::Jsonl.number(), bytes });
    let page = |index, data: Vec<u8>, compressed| {
        Step::Segment(Segment { index, changed: vec![1].into(), data: data.into(), compressed })
    };
    let ten_gibibytes = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap().repeat(10 << 10);
    let lies = [
        (vec![offer(4096), page(u32::MAX, vec![7; 4096], false)], "beyond the end"),
        (vec![offer(4096), page(0, ten_gibibytes, true)], "do not decompress"),
        (vec![offer(4096), page(0, vec![7; 2 << 20], false)], "too large"),
        (vec![offer(u64::MAX)], "over the limit"),
    ];
    for (steps, words) in lies {
        let id = lab.detach("audit");
        let ticket = rogue.hear(|message| match message {
            to_agent::Message::Ask(v1::Ask { question: Some(ask::Question::TakeSnapshot(take)), .. }) => {
                Some(take.ticket)
            }
            _ => None,
        });
        let steps = [Step::Ready(Ready {})].into_iter().chain(steps).map(|step| v1::SnapshotUp { step: Some(step) });
        let mut request = tonic::Request::new(tokio_stream::iter(steps).chain(tokio_stream::pending()));
        request.metadata_mut().insert(TICKET_HEADER, ticket.unwrap().parse().unwrap());
        let _open = rogue.runtime.block_on(rogue.link().send_snapshot(request));
        assert_ended(&lab.wait_ended(&id), "failed", words);
    }
    assert_eq!(lab.json(&["snapshots"]), serde_json::json!([]));
    assert_peak_under(&lab.bench, 128);
}

/// Runs `SELECT * FROM view` on a snapshot of a store with this schema.
fn audit(lab: &Lab, schema: &str, timeout: &str) -> serde_json::Value {
    let _ = std::fs::remove_file(lab.agent.path("store.db"));
    rusqlite::Connection::open(lab.agent.path("store.db")).unwrap().execute_batch(schema).unwrap();
    let job = format!("audit-{}", fastrand::u32(..));
    let text = format!(
        "kind = 'audit'\nsnapshot = ['firefly/store']\ntimeout = '{timeout}'\n[queries]\nq = 'SELECT * FROM v'"
    );
    lab.job(&job, &text);
    run_at_length(lab, &job)
}

fn lab_with_store() -> Lab {
    Lab::with_agent("[stores.store]\npath = 'store.db'")
}

#[test]
fn a_snapshots_views_and_triggers_cannot_write() {
    let lab = lab_with_store();
    let planted = lab.root().join("planted");
    for call in ["load_extension('{}')", "writefile('{}', 'x')", "fts3_tokenizer('{}', x'00')"] {
        let view = format!("CREATE VIEW v AS SELECT {}", call.replace("{}", planted.to_str().unwrap()));
        assert_ended(&audit(&lab, &view, "1h"), "failed", "queries.q");
    }
    let triggered = "CREATE TABLE t (n); INSERT INTO t VALUES (1); CREATE VIEW v AS SELECT n FROM t;
        CREATE TRIGGER g INSTEAD OF DELETE ON v BEGIN UPDATE t SET n = 2; END";
    assert_eq!(audit(&lab, triggered, "1h")["result"]["queries"]["q"], serde_json::json!([{"n": 1}]));
    lab.job("delete", "kind = 'audit'\nsnapshot = ['firefly/store']\n[queries]\nq = 'DELETE FROM v RETURNING n'");
    assert_ended(&lab.run("delete"), "failed", "cannot modify v");
    assert!(!planted.exists());
}

#[test]
fn a_snapshots_views_cannot_take_time_memory_or_disk_without_end() {
    let lab = lab_with_store();
    let endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    let wide = |columns: usize| {
        let columns: Vec<_> = (0..columns).map(|index| format!("zeroblob(30000000) || {index}")).collect();
        format!("SELECT {}", columns.join(", "))
    };
    let long = "hex(zeroblob(8000000))";
    let half = "hex(zeroblob(4000000)) || 'x'";
    let views = [
        (format!("{endless} SELECT count(*) FROM n"), "2s", "timed_out", "2s"),
        ("SELECT zeroblob(40000000)".to_owned(), "1h", "failed", "too big"),
        // It ends at 2 GB, so that a broken limit fails the test and does not fill the disk.
        (
            format!("{endless} SELECT zeroblob(100000) || i FROM (SELECT i FROM n LIMIT 20000) ORDER BY -i"),
            "1h",
            "failed",
            "temporary files",
        ),
        (format!("SELECT instr({long}, {half})"), "1h", "failed", "would take too long"),
        (format!("SELECT {long} LIKE '%' || hex(zeroblob(20000)) || 'x'"), "1h", "failed", "would take too long"),
        (wide(2), "1h", "failed", "a row is over 32 MiB"),
        (wide(1000), "1h", "failed", "512 MiB of memory"),
    ];
    for (view, timeout, state, words) in views {
        assert_ended(&audit(&lab, &format!("CREATE VIEW v AS {view}"), timeout), state, words);
    }
    assert_eq!(audit(&lab, "CREATE VIEW v AS SELECT 1", "1h")["state"], "succeeded");
    assert_peak_under(&lab.bench, 768);
}
