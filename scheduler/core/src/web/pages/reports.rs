//! Each report's latest figures, family by family, with their trends.

use axum::Extension;
use axum::extract::Query;
use lantern_base::moment::ms_between;
use lantern_base::text::counted;
use lantern_jobs::kinds::report::chart::{self, Point};
use lantern_jobs::kinds::report::{Family, Rate, ReportResult, percent};
use lantern_jobs::stats::Interval;
use maud::{Markup, html};
use serde::Deserialize;

use crate::api::{Report, RunSummary};
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::paging::Paging;
use crate::web::widgets::{Tone, job_path, look, prose, run_path, state, tag};

const PAGE_REPORTS: usize = 5;
/// A period of whole days can be this much longer than the one before it.
const CLOCK_CHANGE_MS: i64 = 3_600_000;
const LISTED_FAMILIES: usize = 24;

#[derive(Deserialize)]
pub struct Page {
    page: Option<usize>,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(Page { page }): Query<Page>) -> Shown {
    let jobs = visit.api.report_jobs().await?;
    let paging = Paging::new(page, PAGE_REPORTS, jobs.len());
    let reports = visit.api.reports(jobs[paging.range()].to_vec()).await?;
    let content = html! {
        div.heading { h1 { "Reports" } p.quiet { "Repeats out of chances, with 95% Wilson intervals" } }
        @if reports.is_empty() { section.card { p.empty { "No reports yet. " code { "lantern new report NAME" } " writes one." } } }
        @for each in &reports { (report(&visit, each)) }
        (paging.links("/reports?"))
    };
    Ok(visit.page(Tab::Reports, "Reports", Pace::Slow, content))
}

fn report(visit: &Visit, Report { job, last_run, issues, by_hand }: &Report) -> Markup {
    html! {
        section.card id={ "report-" (job) } {
            header {
                h2 { a.plain href=(job_path(job)) { (job) } }
                @if let Some((run, _)) = issues.first() { a href=(run_path(&run.id)) { "The full report and its files" } }
            }
            @if let Some(run) = last_run && look(run.state).0 <= Tone::Warn {
                p.note { a.plain href=(run_path(&run.id)) { (state(run.state)) } " on its last run: " (prose(&run.reason)) }
            }
            @if let Some((_, latest)) = issues.first() {
                p.note {
                    (visit.absolute(latest.period.since)) " to " (visit.absolute(latest.period.until))
                    @for source in &latest.snapshots { " · " (source.store) " read " (visit.relative(source.taken_at)) }
                }
                @if let Some(run) = by_hand {
                    p.note { "It was also " a href=(run_path(&run.id)) { "run by hand at " (visit.absolute(run.scheduled_at)) } ". That period overlaps these, so it is not charted." }
                }
                @if latest.families.is_empty() { p.empty { "No data: no chances in this period." } }
                div.families { @for each in latest.families.iter().take(LISTED_FAMILIES) { (family(visit, each, issues)) } }
                @if latest.families.len() > LISTED_FAMILIES { p.note { "The full report has all " (latest.families.len()) " families." } }
                @if issues.len() > 1 {
                    details {
                        summary { (counted(issues.len() - 1, "earlier report")) }
                        ul.lines.ruled {
                            @for (run, figures) in &issues[1..] {
                                li { a href=(run_path(&run.id)) { (run.reason) } span.quiet { (visit.absolute(figures.period.until)) } }
                            }
                        }
                    }
                }
            } @else { p.empty { "It has made no report in its last " (Report::SEARCHED_RUNS) " runs." } }
        }
    }
}

fn family(visit: &Visit, family: &Family, issues: &[(RunSummary, ReportResult)]) -> Markup {
    let points = trend(&family.family, issues);
    html! {
        div.family {
            h3 { (family.family) @if family.weak_reason.is_some() && family.now.chances > 0 { " " (tag(Tone::Warn, "weak")) } }
            @if let Some((rate, Interval { low, high })) = measured(family.now) {
                p.big { strong { (percent(rate)) } " " span.quiet { (percent(low)) " to " (percent(high)) } }
            } @else { p.big { strong.quiet { "no data" } } }
            p { (count(family.now)) }
            p.quiet { "Apart: " (family.unscorable) " unscorable, " (family.pending) " pending" }
            @if points.iter().any(|point| point.value.is_some()) {
                (chart::svg(&format!("The rate of repeats of {}, by period", family.family), &points, &visit.zone))
            }
            @if family.now.chances > 0 && let Some(reason) = &family.weak_reason { p.quiet { "Weak: " (reason) } }
        }
    }
}

/// Oldest first. Where no report covers any of the period before another, that one's own look back fills in.
fn trend(name: &str, issues: &[(RunSummary, ReportResult)]) -> Vec<Point> {
    let point = |at, rate: Option<Rate>| {
        let measured = rate.and_then(measured);
        let note = rate.map_or("no data".into(), count);
        Point { at, value: measured.map(|(rate, _)| rate), interval: measured.map(|(_, interval)| interval), note }
    };
    let mut points = Vec::new();
    for (index, (_, ReportResult { period, families, .. })) in issues.iter().enumerate() {
        let family = families.iter().find(|family| family.family == name);
        points.push(point(period.until, family.map(|family| family.now)));
        let looks_back_ms = ms_between(period.since, period.until) - CLOCK_CHANGE_MS;
        let reaches_in = |earlier: &ReportResult| ms_between(earlier.period.until, period.since) < looks_back_ms.max(1);
        let is_covered = issues.get(index + 1).is_some_and(|(_, earlier)| reaches_in(earlier));
        if !is_covered && let Some(previous) = family.and_then(|family| family.previous) {
            points.push(point(period.since, Some(previous)));
        }
    }
    points.reverse();
    points
}

fn measured(rate: Rate) -> Option<(f64, Interval)> {
    Some((rate.rate?, Interval { low: rate.low?, high: rate.high? }))
}

fn count(rate: Rate) -> String {
    match rate.chances {
        0 => "No chances in this period".into(),
        chances => format!("{} in {}", counted(rate.repeats, "repeat"), counted(chances, "chance")),
    }
}
