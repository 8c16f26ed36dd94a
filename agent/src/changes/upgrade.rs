//! Reading the details that earlier agents wrote. A record is stored in today's form when it is next saved.

use lantern_jobs::change::Change;
use serde_json::{Value, json};

/// A change had one flag at most, so its links to other changes were its own and not each edit's.
pub fn from_version_1(change: &Change, detail: &mut Value) {
    let links = json!({
        "extends": detail["extends"],
        "reverses": detail["reverses"],
        "ended_timers": detail["ended_timers"],
        "undone_by": change.undone_by,
        "timer_runs": change.revert_at.is_some(),
    });
    let service = detail["services"][0]["name"].clone();
    let edits = detail["edits"].as_array_mut().into_iter().flatten();
    for edit in edits.filter_map(Value::as_object_mut) {
        edit.insert("links".into(), links.clone());
        if let Some(Value::Object(target)) = edit.get_mut("target")
            && target.get("key").is_some_and(Value::is_object)
        {
            target.insert("restart".into(), service.clone());
        }
    }
    detail["version"] = 2.into();
}
