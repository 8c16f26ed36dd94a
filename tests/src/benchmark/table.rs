//! Printing figures as a Markdown table.

pub fn start(title: &str) {
    println!("\n## {title}\n\n| Work | Lantern | Baseline | Target | Met |\n| --- | --- | --- | --- | --- |");
}

/// `met` is `None` where there is no target, or no baseline to judge by.
pub fn row(
    work: &str,
    measured: impl AsRef<str>,
    baseline: impl AsRef<str>,
    target: &str,
    met: impl Into<Option<bool>>,
) {
    let verdict = met.into().map_or("", |met| if met { "yes" } else { "NO" });
    println!("| {work} | {} | {} | {target} | {verdict} |", measured.as_ref(), baseline.as_ref());
}

pub fn time(ms: f64) -> String {
    match ms {
        1000.0.. => format!("{:.2} s", ms / 1000.0),
        20.0.. => format!("{ms:.0} ms"),
        _ => format!("{ms:.1} ms"),
    }
}

/// A time, with its ratio to the baseline's.
pub fn beside(ms: f64, baseline_ms: f64) -> String {
    format!("{} ({:.2}×)", time(ms), ms / baseline_ms)
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}
