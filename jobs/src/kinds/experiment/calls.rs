//! Running the program once for each arm and repeat, with the flag held at that arm's value.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, bail};
use lantern_base::names::ChangeId;
use lantern_base::state::State;
use lantern_base::{durable, moment, outcome};

use super::rows::Joined;
use super::{Arm, ArmRun, Spec, order};
use crate::kind::{Bench, HeldFlag, Interrupted, RunContext};
use crate::kinds::readout::{self, Provenance};

pub struct Calls<'a> {
    pub spec: &'a Spec,
    pub run: &'a RunContext,
    pub bench: &'a dyn Bench,
    pub provenance: &'a Provenance,
    /// Those that have begun.
    pub arms: Vec<ArmRun>,
    /// Of the last of them.
    pub exit_code: Option<i32>,
    /// That one gave too few rows, which a longer period may mend.
    pub too_few_rows: bool,
}

impl Calls<'_> {
    /// Stops at the first call that spoils the experiment, so that no more questions are spent on it.
    pub fn make_all(&mut self, flag: &mut dyn HeldFlag) -> anyhow::Result<()> {
        let Self { spec, run, bench, .. } = *self;
        let order = order::of_calls(spec.repeats(), RandomState::new().hash_one(()).is_multiple_of(2));
        let mut joined = Joined::create(&run.out)?;
        for (index, &(arm, repeat)) in order.iter().enumerate() {
            let value = spec.value(arm);
            let name = format!("the {} arm, repeat {repeat}", arm.as_str());
            let place = format!("call {} of {}: {name}", index + 1, order.len());
            let change = match self.arms.last() {
                Some(last) if last.arm == arm => last.change.clone(),
                _ => {
                    bench.tell_progress(&format!("{place}: setting {} to {value}", spec.flag));
                    let why = format!("the {} arm of {}", arm.as_str(), run.job);
                    flag.set(value, &why).with_context(|| format!("the flag was not set for {name}"))?
                }
            };
            bench.tell_progress(&format!("{place}, with {} at {value}", spec.flag));
            self.make(arm, repeat, change, flag, &mut joined).with_context(|| format!("in {name}"))?;
        }
        Ok(())
    }

    fn make(
        &mut self,
        arm: Arm,
        repeat: u32,
        change: ChangeId,
        flag: &dyn HeldFlag,
        joined: &mut Joined,
    ) -> anyhow::Result<()> {
        let Self { spec, run, bench, .. } = *self;
        let folder = run.out.join(format!("{}-{repeat}", arm.as_str()));
        durable::private_folder(&folder)?;
        let variables = [
            ("LANTERN_ARM", arm.as_str().to_owned()),
            ("LANTERN_REPEAT", repeat.to_string()),
            ("LANTERN_OUT", folder.display().to_string()),
        ];
        flag.confirm()?;
        let started_at = moment::now();
        let program = bench.run_on_copies_with(&spec.readout.run, &variables);
        let value = spec.value(arm).to_owned();
        let call = ArmRun { arm, repeat, value, started_at, finished_at: moment::now(), change };
        self.arms.push(call.clone());
        let program = program?;
        self.exit_code = program.exit_code;
        // These two first, since either may be why the program failed.
        flag.confirm()?;
        if let Some(reason) = self.provenance.rules_changed(bench)? {
            bail!(Interrupted(outcome::new(State::Void, reason)));
        }
        if !outcome::succeeded(&program) {
            bail!(program.reason);
        }
        let rows = joined.add(spec, &call, &folder)?;
        let flaw = readout::miscount(&spec.readout, Some(rows)).or_else(|| Some((joined.flaw(spec)?, false)));
        let Some((reason, too_few_rows)) = flaw else { return Ok(()) };
        self.too_few_rows = too_few_rows;
        bail!(Interrupted(outcome::new(State::Void, reason)))
    }
}
