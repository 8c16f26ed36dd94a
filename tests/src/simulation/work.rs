//! The modelled work: how long an attempt takes and how it ends.

use lantern_base::outcome;
use lantern_base::state::State;
use lantern_host::dispatch::Dispatch;
use lantern_proto::v1::Outcome;

use super::world::World;

/// How long work takes to end once it is told to.
pub const STOPS_WITHIN_MS: i64 = 300;

/// When an attempt that begins now would end, and how.
pub fn fate(world: &mut World, dispatch: &Dispatch, timeout_ms: i64) -> (i64, Outcome) {
    let longest_ms = world.pick(&[20, 2000, 2000, 25_000]);
    let lasts_ms = world.rng.i64(0..longest_ms);
    let state = match world.one_in(4) {
        _ if lasts_ms > timeout_ms => State::TimedOut,
        true => State::Failed,
        false => State::Succeeded,
    };
    (world.now_ms + lasts_ms.min(timeout_ms), ending(dispatch, state, "simulated"))
}

/// The result names its dispatch, so that the oracle can tell whose result the ledger has.
pub fn ending(dispatch: &Dispatch, state: State, reason: &str) -> Outcome {
    Outcome { result_json: Some(format!("\"{dispatch}\"")), ..outcome::new(state, reason) }
}
