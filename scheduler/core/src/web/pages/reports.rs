//! Each report's latest figures, family by family, with their trends.

use axum::Extension;
use axum::extract::Query;
use jiff::Timestamp;
use lantern_base::names::JobName;
use lantern_base::state::State;
use lantern_base::text::counted;
use lantern_jobs::job::Kind;
use lantern_jobs::report::chart::{self, Point};
use lantern_jobs::report::{Family, Rate, ReportResult, percent};
use lantern_jobs::result::RunResult;
use lantern_jobs::stats::Interval;
use maud::{Markup, html};
use serde::Deserialize;

use crate::ledger::Ledger;
use crate::run::Run;
use crate::web::login::Visit;
use crate::web::page::{Pace, Shown, Tab};
use crate::web::widgets::{Paging, Tone, job_path, look, prose, run_path, state, tag};

const PAGE_REPORTS: usize = 5;
const SEARCHED_RUNS: u32 = 200;
/// Results can be large, so only this many are opened for a job.
const OPENED_RESULTS: usize = 26;
const CHARTED_PERIODS: usize = 13;
const LISTED_FAMILIES: usize = 24;

#[derive(Deserialize)]
pub struct Page {
    page: Option<usize>,
}

struct Report {
    job: JobName,
    /// Its last run, if that went wrong.
    setback: Option<Run>,
    /// Newest first. Their periods do not overlap, so a rerun is not charted twice.
    issues: Vec<(Run, ReportResult)>,
}

pub async fn show(Extension(visit): Extension<Visit>, Query(Page { page }): Query<Page>) -> Shown {
    let coordinator = &visit.api.coordinator;
    let listing = coordinator.act(|engine| {
        Ok(engine
            .jobs()
            .filter(|job| matches!(job.kind, Kind::Report(_)))
            .map(|job| job.name.clone())
            .collect::<Vec<_>>())
    });
    let jobs = listing.await?;
    let paging = Paging::new(page, PAGE_REPORTS, jobs.len());
    let shown = jobs[paging.range()].to_vec();
    let reports: Vec<Report> =
        coordinator.read(|ledger| shown.into_iter().map(|job| read(ledger, job)).collect()).await?;
    let content = html! {
        div.heading { h1 { "Reports" } p.quiet { "Repeats out of chances, with 95% Wilson intervals" } }
        @if reports.is_empty() { section.card { p.empty { "No reports yet. " code { "lantern new report NAME" } " writes one." } } }
        @for each in &reports { (report(&visit, each)) }
        (paging.links("/reports?"))
    };
    Ok(visit.page(Tab::Reports, "Reports", Pace::Slow, content))
}

fn read(ledger: &mut Ledger, job: JobName) -> anyhow::Result<Report> {
    let mut runs = ledger.runs(Some(&job), None, SEARCHED_RUNS, false)?;
    runs.retain(|run| run.state.has_ended() && !run.detail.dry_run);
    let setback = runs.first().filter(|run| look(run.state).0 <= Tone::Warn).cloned();
    runs.retain(|run| run.state == State::Succeeded);
    runs.sort_by_key(|run| std::cmp::Reverse(run.scheduled_at));
    let mut issues = Vec::new();
    let mut reached = Timestamp::MAX;
    let mut opened = 0;
    for run in runs {
        // A period ends at its run's due time.
        if run.scheduled_at > reached || opened == OPENED_RESULTS || issues.len() == CHARTED_PERIODS {
            continue;
        }
        opened += 1;
        let result = ledger.run(&run.id)?.and_then(|run| run.result);
        if let Some(RunResult::Report(figures)) = result.as_deref().and_then(RunResult::read) {
            reached = figures.period.since;
            issues.push((run, figures));
        }
    }
    Ok(Report { job, setback, issues })
}

fn report(visit: &Visit, Report { job, setback, issues }: &Report) -> Markup {
    html! {
        section.card id={ "report-" (job) } {
            header {
                h2 { a.plain href=(job_path(job)) { (job) } }
                @if let Some((run, _)) = issues.first() { a href=(run_path(&run.id)) { "The full report and its files" } }
            }
            @if let Some(run) = setback {
                p.note { a.plain href=(run_path(&run.id)) { (state(run.state)) } " on its last run: " (prose(&run.reason)) }
            }
            @if let Some((_, latest)) = issues.first() {
                p.note {
                    (visit.absolute(latest.period.since)) " to " (visit.absolute(latest.period.until))
                    @for source in &latest.snapshots { " · " (source.store) " read " (visit.relative(source.taken_at)) }
                }
                @if latest.families.is_empty() { p.empty { "No data: no chances in this period." } }
                div.families { @for each in latest.families.iter().take(LISTED_FAMILIES) { (family(visit, each, issues)) } }
                @if latest.families.len() > LISTED_FAMILIES { p.note { "The full report has all " (latest.families.len()) " families." } }
                @if issues.len() > 1 {
                    details {
                        summary { (counted(issues.len() - 1, "earlier report")) }
                        ul.lines.ruled {
                            @for (run, figures) in &issues[1..] {
                                li { a href=(run_path(&run.id)) { (prose(&run.reason)) } span.quiet { (visit.absolute(figures.period.until)) } }
                            }
                        }
                    }
                }
            } @else { p.empty { "It has made no report in its last " (SEARCHED_RUNS) " runs." } }
        }
    }
}

fn family(visit: &Visit, family: &Family, issues: &[(Run, ReportResult)]) -> Markup {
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
            @if let Some(reason) = family.weak_reason.as_ref().filter(|_| family.now.chances > 0) { p.quiet { "Weak: " (reason) } }
        }
    }
}

/// Oldest first. Where no report covers the period before another, that one's own look back fills in.
fn trend(name: &str, issues: &[(Run, ReportResult)]) -> Vec<Point> {
    let point = |at, rate: Option<Rate>| {
        let measured = rate.and_then(measured);
        let note = rate.map_or("no data".into(), count);
        Point { at, value: measured.map(|(rate, _)| rate), interval: measured.map(|(_, interval)| interval), note }
    };
    let mut points = Vec::new();
    for (index, (_, ReportResult { period, families, .. })) in issues.iter().enumerate() {
        let family = families.iter().find(|family| family.family == name);
        points.push(point(period.until, family.map(|family| family.now)));
        let is_covered = issues.get(index + 1).is_some_and(|(_, earlier)| earlier.period.until == period.since);
        let previous = family.and_then(|family| family.previous).filter(|_| !is_covered);
        points.extend(previous.map(|rate| point(period.since, Some(rate))));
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
