//! The bench's side of an experiment, which holds a flag on the real agent, and may fall silent at any step.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lantern_agent::changes::{Action, HoldRequest, Order, Taking};
use lantern_base::names::ChangeId;
use lantern_base::span::Span;
use lantern_base::state::State;
use lantern_proto::v1::HoldStep;

use crate::firefly::{Agent, Firefly};
use crate::history::{Fact, record};
use crate::kernel::{self, Role};
use crate::operator::Ask;

const LEASE: Duration = Duration::from_secs(2);
/// Far beyond the end of a history, so that only the hold's end can bring the flag back.
const AT_MOST: Span = Span::days(1);

pub struct Experiment {
    pub firefly: Arc<Firefly>,
    pub agent: Agent,
    pub flag: &'static [&'static str],
    pub arms: [Arm; 2],
    pub rng: Rng,
}

pub struct Arm {
    pub task: usize,
    pub id: ChangeId,
    pub value: String,
}

impl Experiment {
    /// It dies with the agent, which then has to put the flag back alone.
    pub fn run(mut self) -> anyhow::Result<()> {
        let changes = &self.agent.changes;
        let holder = format!("experiment-{}", self.arms[0].id);
        let request = HoldRequest {
            holder: holder.clone(),
            flag: self.flag[0].to_owned(),
            values: self.arms.iter().map(|arm| arm.value.clone()).collect(),
            unchanged_since: None,
            lease: LEASE,
            dry_run: false,
        };
        let Taking::New(hold) = changes.take_hold(request, &self.firefly.policy)? else { return Ok(()) };
        record(Fact::Note("experiments"));
        let stop = hold.stop.clone();
        std::thread::spawn(move || hold.watch_until_ended());

        for Arm { task, id, value } in &self.arms {
            let ask = Ask::Set { flags: self.flag, value: value.clone(), lasting_ms: Some(AT_MOST.ms()) };
            record(Fact::Arrived { task: *task, id: id.clone(), ask, force: false });
            kernel::set_role(Role { task: *task, ..kernel::role() });
            let flag = self.flag[0].to_owned();
            let action = Action::SetHeldFlag { holder: holder.clone(), flag, value: value.clone(), at_most: AT_MOST };
            let run = Some("experiment".parse()?);
            let order = Order { id: id.clone(), by: "experiment".into(), why: None, force: false, run, action };
            let set = changes.submit(order, &self.firefly.policy, &stop)?;
            let is_set = set.state == State::Succeeded;
            record(Fact::Answered { task: *task, change: Ok(Box::new(set)) });
            kernel::sleep_ms(self.rng.u64(..600));
            if self.rng.u32(..4) == 0 {
                record(Fact::Note("experiments whose bench fell silent"));
                return Ok(());
            }
            if !is_set || changes.step_hold(&holder, HoldStep::Confirm)?.ended.is_some() {
                break;
            }
        }
        changes.step_hold(&holder, HoldStep::Release).map(drop)
    }
}
