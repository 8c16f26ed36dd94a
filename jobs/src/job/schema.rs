//! The JSON Schema of a job file, for editors.

use lantern_base::schema::{DRAFT, of_table};
use serde_json::{Value, json};

use super::file::Shared;
use crate::kinds::{self, Listed};

/// It has one branch for each kind.
pub fn schema() -> Value {
    json!({
        "$schema": DRAFT,
        "title": "jobs/NAME.toml",
        "type": "object",
        "required": ["kind"],
        "properties": {
            "kind": { "description": "What the job does.", "enum": kinds::NAMES },
        },
        "allOf": kinds::ALL.iter().map(branch).collect::<Vec<_>>(),
    })
}

fn branch(kind: &Listed) -> Value {
    let mut own = (kind.schema)();
    for (key, schema) in of_table::<Shared>()["properties"].as_object().into_iter().flatten() {
        own["properties"][key] = schema.clone();
    }
    own["properties"]["kind"] = json!({ "const": kind.name });
    json!({ "if": { "properties": { "kind": { "const": kind.name } }, "required": ["kind"] }, "then": own })
}
