//! Logging in by a link, staying in by a cookie, and proving that a form came from one of our pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::{FromRequest, Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_proto::token::Role;
use maud::{Markup, html};

use super::ticket::{Key, Purpose, Ticket};
use super::{Problem, Web, guard};
use crate::coordinator::Coordinator;
use crate::coordinator::api::Api;
use crate::ledger::Ledger;
use crate::settings;

const TOKEN_FIELD: &str = "token";

/// One request of an operator who is logged in.
#[derive(Clone)]
pub struct Visit {
    pub api: Api,
    pub now: Timestamp,
    pub zone: TimeZone,
    form_token: blake3::Hash,
    cookie_name: String,
}

impl Visit {
    /// Every form that changes something holds this.
    pub fn token_field(&self) -> Markup {
        html! { input type="hidden" name=(TOKEN_FIELD) value=(self.form_token); }
    }
}

/// A link that logs `by` in. It blocks.
pub fn login_link(coordinator: &Coordinator, by: &str) -> anyhow::Result<String> {
    let revocations = coordinator.read_blocking(|ledger| standing(ledger, by))?;
    let revocations = revocations.with_context(|| format!("{by} holds no operator's certificate"))?;
    let ticket = Ticket { by: by.to_owned(), revocations };
    let ticket = Key::of(&coordinator.home)?.issue(Purpose::Link, &ticket, moment::now());
    Ok(format!("http://{}/login?ticket={ticket}", settings::on_this_machine(&coordinator.web.to_string())))
}

/// How many certificates of the operator's name have been revoked, if one is still in force.
fn standing(ledger: &mut Ledger, by: &str) -> anyhow::Result<Option<usize>> {
    let mut peers = ledger.peers()?;
    peers.retain(|peer| *peer.name == *certificate_name(by));
    let in_force = peers.iter().any(|peer| !peer.revoked && peer.role == Role::Operator);
    Ok(in_force.then(|| peers.iter().filter(|peer| peer.revoked).count()))
}

fn certificate_name(by: &str) -> &str {
    by.split(' ').next().unwrap_or(by)
}

async fn key(web: &Web) -> Result<Key, Problem> {
    Ok(web.coordinator.blocking(|coordinator| Key::of(&coordinator.home)).await?)
}

async fn admit(web: &Web, ticket: &Ticket) -> Result<(), Problem> {
    let by = ticket.by.clone();
    if web.coordinator.read(move |ledger| standing(ledger, &by)).await? != Some(ticket.revocations) {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "the certificate behind this login has been revoked"));
    }
    if !web.coordinator.admits(certificate_name(&ticket.by)) {
        // It is starting or standing by, and the engine's refusal says which.
        web.coordinator.act(|_| Ok(())).await?;
    }
    Ok(())
}

/// Browsers share cookies between ports, so two coordinators on one machine need different names.
fn cookie_name(key: &Key) -> String {
    format!("lantern_{}", &key.sign("cookie name", "").to_hex()[..8])
}

/// `Lax`, since a `Strict` cookie is withheld after a link is opened from another app.
fn set_cookie(name: &str, value: &str, seconds: i64, headers: &HeaderMap) -> Response {
    let secure = if guard::text(headers, "x-forwarded-proto") == Some("https") { "; Secure" } else { "" };
    let cookie = format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response()
}

pub async fn log_in(
    State(web): State<Arc<Web>>,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let key = key(&web).await?;
    let now = moment::now();
    let ticket = query.get("ticket").and_then(|text| key.redeem(Purpose::Link, text.trim(), now));
    let ticket =
        ticket.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "this link has expired, or is not whole"))?;
    admit(&web, &ticket).await?;
    let seconds = Purpose::Cookie.lifetime().ms() / 1000;
    Ok(set_cookie(&cookie_name(&key), &key.issue(Purpose::Cookie, &ticket, now), seconds, &headers))
}

pub async fn log_out(Extension(visit): Extension<Visit>, headers: HeaderMap, _: Submitted) -> Response {
    set_cookie(&visit.cookie_name, "", 0, &headers)
}

/// Turns a request away, or gives it its [`Visit`].
pub async fn require(State(web): State<Arc<Web>>, mut request: Request, next: Next) -> Result<Response, Problem> {
    let key = key(&web).await?;
    let now = moment::now();
    let cookie_name = cookie_name(&key);
    // As bytes, since another program on this host may have set a cookie that is not ASCII.
    let lines = request.headers().get_all(header::COOKIE);
    let lines: Vec<_> = lines.iter().map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned()).collect();
    let (ticket, form_token) = lines
        .iter()
        .flat_map(|line| line.split(';'))
        .filter_map(|cookie| cookie.trim().strip_prefix(&cookie_name)?.strip_prefix('='))
        .find_map(|value| Some((key.redeem(Purpose::Cookie, value, now)?, key.sign("form", value))))
        .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "you are not logged in"))?;
    admit(&web, &ticket).await?;
    let api = Api { coordinator: web.coordinator.clone(), by: ticket.by, key: None };
    let zone = web.coordinator.settings().zone();
    request.extensions_mut().insert(Visit { api, now, zone, form_token, cookie_name });
    Ok(next.run(request).await)
}

/// The fields of a form that carried the visit's token.
#[derive(Default)]
pub struct Submitted(pub BTreeMap<String, String>);

impl Submitted {
    /// `None` if it is blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

impl<S: Send + Sync> FromRequest<S> for Submitted {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let expected = request.extensions().get::<Visit>().map(|visit| visit.form_token);
        let form = Self(Form::from_request(request, state).await.map(|Form(fields)| fields).unwrap_or_default());
        let given = form.get(TOKEN_FIELD).and_then(|token| blake3::Hash::from_hex(token).ok());
        if expected.is_none() || given != expected {
            let why = "the form is not from this login, so nothing was changed; open its page again";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        Ok(form)
    }
}
