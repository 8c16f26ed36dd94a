//! JSON Schemas of TOML files, for editors. They accept the same spellings as the parsers.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::config::Scalar;

pub const DRAFT: &str = "http://json-schema.org/draft-07/schema#";

/// The schema of the file of this name, which is read as a `T`.
pub fn of_file<T: JsonSchema + DeserializeOwned>(file: &str) -> Value {
    let mut schema = of_table::<T>();
    schema["$schema"] = DRAFT.into();
    schema["title"] = file.into();
    // The type's own comment is for programmers.
    schema.as_object_mut().map(|keys| keys.remove("description"));
    schema
}

/// The schema of a table that is read as a `T`.
pub fn of_table<T: JsonSchema + DeserializeOwned>() -> Value {
    let mut schema = derived::<T>();
    fit_to_toml(&mut schema, &[], &takes_one_string::<T>);
    schema
}

fn derived<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().to_value()
}

/// Whether the list at `path` may be written as one string. The derived schema cannot tell, so the parser is asked.
fn takes_one_string<T: DeserializeOwned>(path: &[&str]) -> bool {
    let file = path.iter().rev().fold(json!("one"), |value, key| json!({ *key: value }));
    !serde_json::from_value::<T>(file).is_err_and(|error| error.to_string().ends_with("expected a sequence"))
}

fn fit_to_toml(schema: &mut Value, path: &[&str], takes_one_string: &dyn Fn(&[&str]) -> bool) {
    let Some(keys) = schema.as_object_mut() else { return };
    // TOML has no null, so an editor must not offer one.
    keys.retain(|key, value| key != "default" || !value.is_null());
    if let Some(Value::Array(values)) = keys.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(choices)) = keys.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
    if let Some(Value::Array(types)) = keys.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            keys["type"] = only.clone();
        }
    }
    if keys.get("type") == derived::<Scalar>().get("type") {
        // JSON has no name for the type of a TOML date-time.
        keys.remove("type");
        keys.insert("not".into(), json!({ "type": ["array", "object"] }));
    }
    if keys.get("type").is_some_and(|name| name == "array") && takes_one_string(path) {
        keys["type"] = json!(["array", "string"]);
        let pattern = keys.get("items").and_then(|items| items.get("pattern")).cloned();
        keys.extend(pattern.map(|pattern| ("pattern".to_owned(), pattern)));
    }
    for (key, inner) in keys.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        fit_to_toml(inner, &[path, &[key]].concat(), takes_one_string);
    }
    if let Some(inner) = keys.get_mut("additionalProperties") {
        fit_to_toml(inner, &[path, &["name"]].concat(), takes_one_string);
    }
    if let Some(inner) = keys.get_mut("items") {
        fit_to_toml(inner, path, &|_| false);
    }
}
