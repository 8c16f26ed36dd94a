//! The fuzz targets' properties, on seeded mutations of the fuzzer's starting inputs.

#[path = "../../../../fuzz/src/lib.rs"]
mod properties;

use std::path::Path;

use fastrand::Rng;

const CASES: u64 = 500;
const SYNTAX: &[u8] = b"0019 \t\r\n\"'\\,;:=#.-+*/{}[]\0\xff\xc3";

fn mutate(rng: &mut Rng, inputs: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = rng.choice(inputs).unwrap().clone();
    for _ in 0..rng.usize(..4) {
        let other = rng.choice(inputs).unwrap();
        let with = match rng.u8(..3) {
            0 => Vec::new(),
            1 => vec![*rng.choice(SYNTAX).unwrap()],
            _ => other.iter().skip(rng.usize(..other.len())).take(rng.usize(..20)).copied().collect(),
        };
        let start = rng.usize(..=bytes.len());
        bytes.splice(start..bytes.len().min(start + rng.usize(..4)), with);
    }
    bytes
}

fn check(target: &str, property: fn(&[u8]) -> bool) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(target);
    let mut inputs: Vec<_> =
        folder.read_dir().unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    inputs.sort();
    let cases = inputs.iter().cloned().chain((0..CASES).map(|seed| mutate(&mut Rng::with_seed(seed), &inputs)));
    let holds = |bytes: Vec<u8>| {
        std::panic::catch_unwind(|| property(&bytes)).unwrap_or_else(|_| panic!("on {}", bytes.escape_ascii()))
    };
    let (accepted, refused): (Vec<_>, Vec<_>) = cases.map(holds).partition(|accepted| *accepted);
    assert!(accepted.len() >= 50 && refused.len() >= 50, "{} accepted and {} refused", accepted.len(), refused.len());
}

#[test]
fn a_flag_that_was_set_reads_back_and_can_be_put_back() {
    check("flag_files", properties::flag_files);
}

#[test]
fn a_switch_means_the_same_in_any_case_and_encoding_and_off_wins() {
    check("switches", properties::switches);
}

#[test]
fn durations_read_back_and_add_up() {
    check("durations", properties::durations);
}

#[test]
fn a_timestamp_reads_back_and_both_readers_agree() {
    check("timestamps", properties::timestamps);
}

#[test]
fn a_whole_token_reads_back_and_a_cut_one_is_refused() {
    check("tokens", properties::tokens);
}

#[test]
fn a_job_file_gives_a_sound_schedule_or_an_error_that_names_it() {
    check("job_files", properties::job_files);
}

#[test]
fn kept_rows_read_back_the_same_and_a_refusal_names_the_file() {
    check("rows", properties::rows);
}
