//! A confirmation's fields, and the order that they make.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use lantern_base::names::{Target, random_hex};
use lantern_base::span::Span;

use crate::api::Order;
use crate::web::login::Submitted;
use crate::web::page::Problem;
use crate::web::verb::Verb;
use crate::web::widgets::escaped;

/// Starts the names of the fields that hold a command's parameters.
pub const PARAM: &str = "param.";
/// Holds the parameters that have no field of their own, as a `NAME=VALUE` on each line.
pub const MORE_PARAMS: &str = "params";
pub const ID: &str = "form";
pub const BASIS: &str = "basis";

pub struct Form {
    pub verb: Verb,
    pub subject: String,
    /// Drawn when the page is made, and kept through refusals.
    pub id: String,
    fields: Submitted,
}

impl Form {
    pub fn fresh(verb: Verb, subject: String, mut fields: BTreeMap<String, String>) -> Self {
        fields.retain(|name, _| name.starts_with(PARAM) || ["dry_run", "value"].contains(&name.as_str()));
        Self::sent(verb, subject, Submitted(fields))
    }

    pub fn sent(verb: Verb, subject: String, fields: Submitted) -> Self {
        let id = fields.get(ID).map_or_else(|| random_hex(16), String::from);
        Self { verb, subject, id, fields }
    }

    /// `None` if it is blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name)
    }

    /// A flag's value, which may be blank.
    pub fn value(&self) -> Option<&String> {
        self.fields.0.get("value")
    }

    pub fn basis(&self) -> Option<&str> {
        self.get(BASIS)
    }

    /// Those that have a field of their own.
    pub fn params(&self) -> BTreeMap<String, String> {
        let fields = self.fields.0.iter();
        fields.filter_map(|(name, value)| Some((name.strip_prefix(PARAM)?.to_owned(), value.clone()))).collect()
    }

    /// Of all that it asks for.
    pub fn digest(&self) -> blake3::Hash {
        let asked: Vec<_> = self.fields.0.iter().filter(|(name, _)| *name != BASIS).collect();
        blake3::hash(serde_json::json!([self.id, self.verb.path(&self.subject), asked]).to_string().as_bytes())
    }

    /// Without what is typed in, so that its preview holds whatever that is.
    pub fn bare_order(&self) -> Result<Order, Problem> {
        let subject = self.subject.clone();
        Ok(match self.verb {
            Verb::Run => Order::Run { job: subject, dry_run: false, params: BTreeMap::new() },
            Verb::Pause => Order::Pause { job: subject, lasting: None },
            Verb::Snooze => Order::Pause { job: subject, lasting: Some(Span::hours(1)) },
            Verb::Resume => Order::Resume { job: subject },
            Verb::Cancel => Order::Cancel { run: subject },
            Verb::Set => Order::Set { flag: self.target()?, value: None, lasting: None },
            Verb::Restore => Order::Restore { flag: self.target()? },
            Verb::Restart => Order::Restart { service: self.target()? },
            Verb::Undo => Order::Undo { change: subject },
            Verb::Withdraw => Order::Withdraw { change: subject },
        })
    }

    pub fn order(&self) -> Result<Order, Problem> {
        let lasting = self.get("for").map(str::parse::<Span>).transpose();
        let lasting = lasting.map_err(|cause| mistake(format!("{cause:#}")))?;
        Ok(match self.bare_order()? {
            Order::Run { job, .. } => {
                Order::Run { job, dry_run: self.get("dry_run").is_some(), params: self.all_params()? }
            }
            Order::Pause { job, lasting: Some(_) } => {
                Order::Pause { job, lasting: Some(lasting.ok_or_else(|| mistake("say for how long, such as 2h"))?) }
            }
            Order::Set { flag, .. } => Order::Set { flag, value: self.value().cloned(), lasting },
            bare => bare,
        })
    }

    fn all_params(&self) -> Result<BTreeMap<String, String>, Problem> {
        let mut params = self.params();
        for line in self.get(MORE_PARAMS).unwrap_or_default().lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) = line.split_once('=').ok_or_else(|| mistake(format!("write {line:?} as NAME=VALUE")))?;
            params.insert(name.trim().to_owned(), value.trim().to_owned());
        }
        Ok(params)
    }

    fn target(&self) -> Result<Target, Problem> {
        self.subject.parse().map_err(|cause| Problem::new(StatusCode::NOT_FOUND, format!("{cause:#}")))
    }
}

/// What to put after the address of a run's confirmation, so that it opens with these filled in.
pub fn run_query(params: &BTreeMap<String, String>, dry_run: bool) -> String {
    let params = params.iter().map(|(name, value)| format!("{PARAM}{}={}", escaped(name), escaped(value)));
    let fields: Vec<String> = params.chain(dry_run.then(|| "dry_run=on".into())).collect();
    if fields.is_empty() { String::new() } else { format!("?{}", fields.join("&")) }
}

fn mistake(cause: impl Into<String>) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, cause)
}
