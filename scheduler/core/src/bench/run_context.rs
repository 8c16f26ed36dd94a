//! What every kind of work on the bench draws on: fresh snapshots, the operator's programs and judges.

use std::path::Path;
use std::sync::Arc;

use jiff::tz::TimeZone;
use lantern_base::names::Target;
use lantern_base::stop::Stop;
use lantern_base::{moment, text};
use lantern_host::process::{Inherits, Program};
use lantern_host::run_folder::RunFolder;
use lantern_jobs::job::Job;
use lantern_jobs::period::Period;
use lantern_jobs::result::RunResult;
use lantern_jobs::sources::{Content, Source, Sources};
use lantern_jobs::stores;
use lantern_proto::v1::Outcome;

use crate::coordinator::{Coordinator, Fetched, Purpose};
use crate::engine::Ending;
use crate::judges;
use crate::run::Run;
use crate::settings::Settings;

pub struct RunContext<'a> {
    pub coordinator: &'a Coordinator,
    pub settings: Arc<Settings>,
    pub job: &'a Job,
    pub run: &'a Run,
    pub folder: RunFolder,
    pub stop: Stop,
    pub period: Period,
    pub snapshots: Vec<Fetched>,
}

impl<'a> RunContext<'a> {
    pub fn new(coordinator: &'a Coordinator, job: &'a Job, run: &'a Run, folder: RunFolder, stop: Stop) -> Self {
        let settings = coordinator.settings();
        let period = job.period_ending(run.scheduled_at, run.detail.since);
        Self { coordinator, settings, job, run, folder, stop, period, snapshots: Vec::new() }
    }

    /// Takes each of the job's snapshots now. There is no falling back on an older one.
    pub fn take_snapshots(&mut self, pinned: bool) -> anyhow::Result<()> {
        let purpose = Purpose::Run { job: &self.job.name, run: &self.run.id, pinned };
        for store in self.job.snapshots() {
            self.snapshots.push(self.coordinator.fetch(store, purpose, &self.stop, &mut |_, _| {})?);
        }
        Ok(())
    }

    pub fn database(&self) -> anyhow::Result<stores::Database> {
        let store = |fetched: &Fetched| stores::Store {
            target: fetched.kept.store.clone(),
            contents: fetched.contents.clone(),
            zone: fetched.zone.clone(),
        };
        stores::open(&self.snapshots.iter().map(store).collect::<Vec<_>>(), &self.stop)
    }

    pub fn store_zone(&self) -> TimeZone {
        self.snapshots.first().map_or(TimeZone::UTC, |first| first.zone.clone())
    }

    /// With the run's variables, and without lantern's own secrets.
    pub fn program(&self, argv: &[String], cwd: &Path) -> Program {
        let mut program = Program::new(argv, cwd);
        program.inherits = Inherits::AllBut(self.settings.secret_variables().map(Into::into).collect());
        self.folder.brief(&mut program, &self.run.dispatch(), self.run.scheduled_at);
        let variables = [
            ("LANTERN_SINCE", self.period.since.to_string()),
            ("LANTERN_UNTIL", self.period.until.to_string()),
            // Python would otherwise write into a frozen folder, and so void the run.
            ("PYTHONDONTWRITEBYTECODE", "1".to_owned()),
        ];
        program.env.extend(variables.map(|(key, value)| (key.to_owned(), value)));
        program
    }

    /// Runs the operator's program on private copies of the snapshots, which it may write to.
    pub fn run_on_copies(&self, argv: &[String]) -> anyhow::Result<Outcome> {
        let mut program = self.program(argv, &self.coordinator.home);
        let variables = snapshot_variables(self.job.snapshots());
        for (index, (fetched, variable)) in self.snapshots.iter().zip(variables).enumerate() {
            let ending = fetched.snapshot.format.ending();
            let copy = self.folder.scratch().join(format!("{index}-{}.{ending}", plain(&fetched.kept.store.name)));
            fetched.snapshot.private_copy(&copy, &self.stop)?;
            if index == 0 {
                program.env.insert("LANTERN_SNAPSHOT".into(), copy.display().to_string());
            }
            program.env.insert(variable, copy.display().to_string());
        }
        lantern_host::command::run(&self.coordinator.supervisors, &program, false, &self.folder, &self.stop)
    }

    pub fn judging(&self) -> judges::Setting {
        let Coordinator { supervisors, home, runtime, .. } = self.coordinator;
        judges::Setting {
            supervisors: supervisors.clone(),
            program: self.program(&[], home),
            home: home.clone(),
            runtime: runtime.clone(),
        }
    }

    /// Where and when it looked, which "nothing found" must always say.
    pub fn looked(&self) -> String {
        let local = |time| moment::local(time, &self.job.zone);
        let stores = self.snapshots.iter().map(|Fetched { kept, .. }| {
            let bad = kept
                .bad_lines
                .filter(|bad| *bad > 0)
                .map(|bad| format!(" ({} left out)", text::counted(bad, "bad line")));
            format!("{} as of {}{}", kept.store, local(kept.taken_at), bad.unwrap_or_default())
        });
        let period =
            self.has_period().then(|| format!(", for {} to {}", local(self.period.since), local(self.period.until)));
        format!("{}{}", stores.collect::<Vec<_>>().join(" and "), period.unwrap_or_default())
    }

    fn has_period(&self) -> bool {
        self.period.since != jiff::Timestamp::UNIX_EPOCH
    }

    /// Its snapshots and its period, for its result.
    pub fn sources(&self) -> Sources {
        let source = |Fetched { kept, .. }: &Fetched| Source {
            store: kept.store.to_string(),
            taken_at: kept.taken_at,
            content: Some(Content {
                digest: kept.digest.clone(),
                bytes: kept.bytes,
                bytes_sent: kept.bytes_sent,
                lines: kept.lines,
                bad_lines: kept.bad_lines,
                first_bad_lines: kept.first_bad_lines.clone(),
            }),
        };
        let has_period = self.has_period() && !self.snapshots.is_empty();
        Sources { snapshots: self.snapshots.iter().map(source).collect(), period: has_period.then_some(self.period) }
    }

    /// For a run that found nothing. Its result names the snapshots that it took, if any.
    pub fn unfinished(&self, outcome: Outcome) -> Ending {
        if self.snapshots.is_empty() {
            return outcome.into();
        }
        ending(outcome, &RunResult::Unfinished(self.sources()))
    }
}

pub fn ending(outcome: Outcome, result: &RunResult) -> Ending {
    Outcome { result_json: Some(result.json().to_string()), ..outcome }.into()
}

pub fn succeeded(outcome: &Outcome) -> bool {
    outcome.state == lantern_base::state::State::Succeeded.as_str()
}

fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// The variable for each store's copy. As in SQL, a name that is taken gets its agent's in front.
fn snapshot_variables(stores: &[Target]) -> Vec<String> {
    let variable = |name: &str| format!("LANTERN_SNAPSHOT_{}", plain(name).to_uppercase());
    let mut variables = Vec::new();
    for store in stores {
        let short = variable(&store.name);
        variables.push(if variables.contains(&short) { variable(&store.to_string()) } else { short });
    }
    variables
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_later_store_of_the_same_name_does_not_take_the_earlier_ones_variable() {
        let stores = ["firefly/my-cards", "moth/my-cards"].map(|store| store.parse().unwrap());
        assert_eq!(super::snapshot_variables(&stores), ["LANTERN_SNAPSHOT_MY_CARDS", "LANTERN_SNAPSHOT_MOTH_MY_CARDS"]);
    }
}
