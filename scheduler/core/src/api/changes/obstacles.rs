//! Why a change cannot be undone or cancelled, as far as the record shows.

use lantern_base::state::State;
use lantern_jobs::change::{Change, ChangeKind};

pub fn undo_obstacle(change: &Change) -> Option<String> {
    let id = &change.id;
    if let Some(undo) = &change.undone_by {
        return Some(format!("the change {id} has already been undone, by {undo}"));
    }
    match (change.kind, change.state) {
        (ChangeKind::Restart, _) => Some("a restart writes no file, so there is nothing to undo".into()),
        (ChangeKind::Undo, _) if change.job.is_some() => {
            Some("the undo of a write-back cannot be undone; run the job to write the values again".into())
        }
        (_, State::Waiting | State::Running) => Some(format!("the change {id} has not ended; undo it once it has")),
        // What a crash left in doubt is safe to undo.
        (_, State::Succeeded) | (ChangeKind::Writeback, State::Lost) => None,
        (_, state) => Some(format!("the change {id} ended as {state}, so there is nothing to undo")),
    }
}

pub fn withdrawal_obstacle(change: &Change) -> Option<String> {
    if change.state.has_ended() {
        return Some(format!("the change {} has already ended as {}", change.id, change.state));
    }
    match change.kind {
        ChangeKind::Revert => Some(
            "a revert cannot be cancelled, since its value was set only for a time; \
             to keep that value, set the flag to it again without a duration"
                .into(),
        ),
        ChangeKind::Writeback => Some("a write-back is stopped by cancelling its run".into()),
        _ => None,
    }
}
