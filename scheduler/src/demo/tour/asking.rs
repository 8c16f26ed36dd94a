//! One-off questions, and the functions that SQL has.

use crate::demo::operator::{Operator, tenths, text};
use crate::demo::piper::memory;

const SOURCES: &str = "SELECT median(n) AS sources FROM (SELECT count(*) AS n FROM cites GROUP BY insight)";
const QUESTIONS: &str = "SELECT count(*) AS n FROM curiosity";

pub fn questions(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    operator.transcript.step("Asking, of a fresh snapshot and of a kept one")?;
    let fresh = ["lantern", "sql", "firefly/memory", SOURCES];
    operator.transcript.command(&fresh)?;
    let answer = operator.ask(&fresh)?;
    let sources = &answer["rows"][0]["sources"];
    operator.transcript.result(format!("The median insight cites {sources} memories"))?;
    operator.transcript.figure("asked.median_sources", sources, 2.0)?;

    let digest: String = text(&answer["snapshots"][0]["digest"]).chars().take(8).collect();
    let table = operator.show(&["lantern", "sql", &digest, QUESTIONS])?;
    let count = table.lines().last().and_then(|line| line.parse::<u64>().ok());
    operator.transcript.figure("asked.questions", &count.into(), memory::EXPLORED + memory::OPEN)?;

    let growth = operator.run("memory-growth")?;
    let [median, p95] = ["median", "p95"].map(|column| tenths(&growth["queries"]["retrievals"][0][column], 1.0));
    operator.transcript.result(format!("Retrievals of a memory: median {median}, 95th percentile {p95}"))?;
    let insights = &growth["queries"]["insights"][0]["n"];
    operator.transcript.figure("asked.insights", insights, memory::SOUND + memory::UNSOUND)
}
