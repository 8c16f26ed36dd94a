//! What `purge` leaves of a result.

use serde_json::Value;

/// The result with its hashes and figures, and none of a store's rows or values. The
/// numbers of a one-row query count as figures, unless it has an id and so is a row of the store.
pub fn without_rows(result: &str) -> String {
    let Ok(Value::Object(mut result)) = serde_json::from_str(result) else { return "{}".into() };
    let mut queries = result.get_mut("queries").map(Value::take);
    for rows in queries.iter_mut().filter_map(Value::as_object_mut).flat_map(|queries| queries.values_mut()) {
        match rows.as_array_mut().map(Vec::as_mut_slice) {
            Some([Value::Object(only)]) if !only.keys().any(|column| is_an_id(column)) => {
                only.retain(|_, value| value.is_number())
            }
            _ => *rows = Value::Array(Vec::new()),
        }
    }
    result.shift_remove("unknown_work_values");
    result.insert("purged".into(), true.into());
    let mut result = Value::Object(result);
    empty_lists(&mut result);
    if let Some(queries) = queries {
        result["queries"] = queries;
    }
    result.to_string()
}

fn is_an_id(column: &str) -> bool {
    let last_word = column.rsplit(['_', ' ', '.']).next().unwrap_or_default().to_lowercase();
    ["id", "rowid", "key"].contains(&last_word.as_str()) || column.ends_with("Id")
}

fn empty_lists(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(empty_lists),
        Value::Object(object) => {
            for (key, value) in object {
                match value {
                    Value::Array(rows) if ["rows", "examples", "labels"].contains(&key.as_str()) => rows.clear(),
                    other => empty_lists(other),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::results::tests::audit;

    #[test]
    fn purging_keeps_figures_and_drops_rows() {
        let purged: Value = serde_json::from_str(&without_rows(&audit())).unwrap();
        assert_eq!(purged["queries"], json!({"open": [{"n": 31}], "all": [], "none": []}));
        assert_eq!(purged["checks"]["dangling"], json!({"violations": 1, "rows": []}));
    }

    #[test]
    fn purging_leaves_no_value_of_a_store_in_any_kind_of_result() {
        let result = json!({
            "queries": {"one": [{"TrackId": 4242, "price": 4242}], "rows": [{"n": 3}]},
            "samples": {"s": {"population": 9, "rows": [{"text": "4242"}], "judged": {"labels": ["4242"], "judged": 1}}},
            "sections": {"Cards": {"count": 1, "rows": [["4242"]]}},
            "examples": [{"key": 4242}], "unknown_work_values": {"4242": 1}, "labels": {"helped": 2},
        });
        let purged = without_rows(&result.to_string());
        assert!(!purged.contains("4242"), "{purged}");
        let purged: Value = serde_json::from_str(&purged).unwrap();
        let figures =
            [&purged["queries"]["rows"][0]["n"], &purged["sections"]["Cards"]["count"], &purged["labels"]["helped"]];
        assert_eq!(figures, [3, 1, 2]);
    }
}
