//! An audit of stores that are many files.

use crate::demo::operator::Operator;
use crate::demo::piper::{events, work};

pub fn results_and_log(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("A folder of results, and a log that has been rotated")?;
    let result = operator.run("worker-results")?;
    let [runs, timed_out] = ["runs", "timed_out"].map(|column| &result["queries"]["ended"][0][column]);
    let [questions, parts] = ["n", "files"].map(|column| &result["queries"]["questions"][0][column]);
    let transcript = &mut operator.transcript;
    transcript.result(format!("{timed_out} of {runs} workers timed out, by the result.json in each one's folder"))?;
    transcript.result(format!("{questions} questions are in {parts} rotated parts of the log, one of them gzipped"))?;
    transcript.figure("workers.results", runs, work::THIS_WEEK)?;
    let timeouts = work::ON_A_SERVER[0] + work::ON_A_PROMPT[0] + work::ON_ANYTHING_ELSE[0];
    transcript.figure("workers.timed_out", timed_out, timeouts)?;
    transcript.figure("events.rotated_questions", questions, events::PARTS.len() * events::QUESTIONS)
}
