//! Logging in by a link, staying in by a cookie, and proving that a form came from one of our pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequest, Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment;
use maud::{Markup, html};

use super::{Problem, Web, guard};
use crate::api::{Api, Key, Purpose};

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
    let key = web.gate.ticket_key().await?;
    let now = moment::now();
    let ticket = query.get("ticket").and_then(|text| key.redeem(Purpose::Link, text.trim(), now));
    let ticket =
        ticket.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "this link has expired, or is not whole"))?;
    web.gate.for_ticket(&ticket).await?;
    let seconds = Purpose::Cookie.lifetime().ms() / 1000;
    Ok(set_cookie(&cookie_name(&key), &key.issue(Purpose::Cookie, &ticket, now), seconds, &headers))
}

pub async fn log_out(Extension(visit): Extension<Visit>, headers: HeaderMap, _: Submitted) -> Response {
    set_cookie(&visit.cookie_name, "", 0, &headers)
}

/// Turns a request away, or gives it its [`Visit`].
pub async fn require(State(web): State<Arc<Web>>, mut request: Request, next: Next) -> Result<Response, Problem> {
    let key = web.gate.ticket_key().await?;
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
    let api = web.gate.for_ticket(&ticket).await?;
    let zone = api.zone();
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
