//! Logging in by a link, staying in by a cookie, and proving that a form came from one of our pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequest, Query, Request, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lantern_base::moment;
use lantern_base::text::{from_hex, hex};
use maud::{Markup, html};

use super::{Problem, Web, guard};
use crate::api::{Api, Key, Purpose, Redeemed};

const TOKEN_FIELD: &str = "token";
/// How long a browser remembers the page that it was turned away from.
const ASKED_SECONDS: i64 = 3600;

/// One request of an operator who is logged in.
#[derive(Clone)]
pub struct Visit {
    pub api: Api,
    pub now: Timestamp,
    pub zone: TimeZone,
    login: Redeemed,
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

fn asked_cookie_name(key: &Key) -> String {
    format!("{}_asked", cookie_name(key))
}

/// `Lax`, since a `Strict` cookie is withheld after a link is opened from another app.
fn set_cookie(name: &str, value: &str, seconds: i64, headers: &HeaderMap) -> (HeaderName, String) {
    let secure = if guard::text(headers, "x-forwarded-proto") == Some("https") { "; Secure" } else { "" };
    (header::SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"))
}

/// The values of the cookies of that name.
fn cookies(name: &str, headers: &HeaderMap) -> Vec<String> {
    let mut values = Vec::new();
    for line in headers.get_all(header::COOKIE) {
        // As bytes, since another program on this host may have set a cookie that is not ASCII.
        let line = String::from_utf8_lossy(line.as_bytes());
        let own = line.split(';').filter_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='));
        values.extend(own.map(String::from));
    }
    values
}

/// `None` for what a browser could take as the address of another site.
pub fn own_path(path: &str) -> Option<&str> {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    (is_plain && path.starts_with('/') && !path.starts_with("//")).then_some(path)
}

pub async fn log_in(
    State(web): State<Arc<Web>>,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let key = web.gate.ticket_key().await?;
    let now = moment::now();
    let link = query.get("ticket").and_then(|text| key.redeem(Purpose::Link, text.trim(), now));
    let link = link.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "this link has expired, or is not whole"))?;
    web.gate.for_ticket(&link).await?;
    let seconds = Purpose::Cookie.lifetime().ms() / 1000;
    let mut set =
        vec![set_cookie(&cookie_name(&key), &key.issue(Purpose::Cookie, &link.ticket, now), seconds, &headers)];
    let asked = cookies(&asked_cookie_name(&key), &headers).pop();
    set.extend(asked.is_some().then(|| set_cookie(&asked_cookie_name(&key), "", 0, &headers)));
    let asked = asked.and_then(|hex| String::from_utf8(from_hex(&hex)?).ok());
    Ok((AppendHeaders(set), Redirect::to(asked.as_deref().and_then(own_path).unwrap_or("/"))).into_response())
}

pub async fn log_out(
    Extension(visit): Extension<Visit>,
    headers: HeaderMap,
    _: Submitted,
) -> Result<Response, Problem> {
    visit.api.log_out(visit.login).await?;
    Ok(([set_cookie(&visit.cookie_name, "", 0, &headers)], Redirect::to("/")).into_response())
}

/// Turns a request away, or gives it its [`Visit`].
pub async fn require(State(web): State<Arc<Web>>, mut request: Request, next: Next) -> Result<Response, Problem> {
    let key = web.gate.ticket_key().await?;
    match visit(&web, &key, request.headers()).await {
        Ok(visit) => {
            request.extensions_mut().insert(visit);
            Ok(next.run(request).await)
        }
        Err(problem) if problem.status == StatusCode::UNAUTHORIZED && opens_a_page(&request) => {
            let asked = hex(request.uri().path_and_query().map_or("/", |path| path.as_str()).as_bytes());
            let remembered = set_cookie(&asked_cookie_name(&key), &asked, ASKED_SECONDS, request.headers());
            Ok(([remembered], problem).into_response())
        }
        Err(problem) => Err(problem),
    }
}

async fn visit(web: &Web, key: &Key, headers: &HeaderMap) -> Result<Visit, Problem> {
    let now = moment::now();
    let cookie_name = cookie_name(key);
    let (login, form_token) = cookies(&cookie_name, headers)
        .iter()
        .find_map(|value| Some((key.redeem(Purpose::Cookie, value, now)?, key.sign("form", value))))
        .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "you are not logged in"))?;
    let api = web.gate.for_ticket(&login).await?;
    Ok(Visit { zone: api.zone(), api, now, login, form_token, cookie_name })
}

/// Not so a browser's own request for an icon, or the script's for an update.
fn opens_a_page(request: &Request) -> bool {
    let is_for_a_document = guard::text(request.headers(), "sec-fetch-dest").is_none_or(|kind| kind == "document");
    let path = request.uri().path();
    let is_an_icon = path == "/favicon.ico" || path.starts_with("/apple-touch-icon");
    request.method() == Method::GET && is_for_a_document && !is_an_icon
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
