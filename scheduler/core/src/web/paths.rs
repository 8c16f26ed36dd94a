//! The addresses of pages.

use std::fmt::Write;

/// For a path or a query's value. Slashes stay.
pub fn escaped(text: &str) -> String {
    text.bytes().fold(String::new(), |mut url, byte| {
        if byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
            url.push(byte.into());
        } else {
            let _ = write!(url, "%{byte:02X}");
        }
        url
    })
}

pub fn job_path(job: &str) -> String {
    format!("/jobs/{}", escaped(job))
}

pub fn run_path(run: &str) -> String {
    format!("/runs/{}", escaped(run))
}

pub fn change_path(change: &str) -> String {
    format!("/changes/{}", escaped(change))
}
