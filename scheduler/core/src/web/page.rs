//! The frame around every page, and the page that says what went wrong.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use tonic::{Code, Status};

use super::login::Visit;
use super::widgets::sentence;

pub type Shown = Result<Html<String>, Problem>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Overview,
    Jobs,
    Runs,
    Scores,
    Experiments,
    Reports,
    Review,
    Flags,
    Changes,
}

const TABS: [(Tab, &str, &str); 9] = [
    (Tab::Overview, "Overview", "/"),
    (Tab::Jobs, "Jobs", "/jobs"),
    (Tab::Runs, "Runs", "/runs"),
    (Tab::Scores, "Scores", "/scores"),
    (Tab::Experiments, "Experiments", "/experiments"),
    (Tab::Reports, "Reports", "/reports"),
    (Tab::Review, "Review", "/review"),
    (Tab::Flags, "Flags", "/flags"),
    (Tab::Changes, "Changes", "/changes"),
];

/// How often the script fetches the page again.
#[derive(Clone, Copy)]
pub enum Pace {
    Still,
    Slow,
    Live,
    /// Something on it is under way.
    Quick,
}

impl Pace {
    fn every_ms(self) -> Option<u32> {
        match self {
            Self::Still => None,
            Self::Slow => Some(15_000),
            Self::Live => Some(2000),
            Self::Quick => Some(750),
        }
    }
}

impl Visit {
    pub fn page(&self, tab: Tab, title: &str, pace: Pace, content: Markup) -> Html<String> {
        let read_at = self.now.to_zoned_datetime(self.zone.clone());
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.bar {
                (brand())
                nav aria-label="Pages" {
                    @for (each, name, path) in TABS { a href=(path) aria-current=[(each == tab).then_some("page")] { (name) } }
                }
                a #as-of href="" title="Read again" { "as of " time datetime=(self.now) { (read_at.strftime("%H:%M:%S %Z")) } }
            }
            p #stale role="alert" hidden {}
            main #main tabindex="-1" data-every-ms=[pace.every_ms()] { (content) }
            footer {
                span { "lantern " (env!("CARGO_PKG_VERSION")) }
                span { "Times are in " (self.zone.iana_name().unwrap_or("the coordinator's zone")) }
                form method="post" action="/logout" { (self.api.operator()) " " (self.token_field()) button.link { "Log out" } }
            }
        };
        document(title, body)
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/assets/icon.svg" alt="" width="20" height="20"; "lantern" } }
}

fn document(title: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · lantern" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/live.js" {}
            }
            body { (body) }
        }
    };
    Html(page.0)
}

#[derive(Debug, Clone)]
pub struct Problem {
    pub status: StatusCode,
    pub cause: String,
}

impl Problem {
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    pub fn bug() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the coordinator hit a bug; its log has the details")
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        let code = match status.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::FailedPrecondition => StatusCode::CONFLICT,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(code, status.message())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let needs_login = self.status == StatusCode::UNAUTHORIZED;
        let title = if needs_login { "Log in" } else { self.status.canonical_reason().unwrap_or("Error") };
        let body = html! {
            header.bar { (brand()) }
            main #main {
                section.card.dialog {
                    h1 { (title) }
                    p #problem { (sentence(&self.cause)) }
                    @if needs_login {
                        p { "Run " code { "lantern dashboard" } " and open the link that it prints. In this browser, it leads back to this page." }
                    } @else {
                        p { a href="/" { "Go to the overview" } }
                    }
                }
            }
        };
        (self.status, document(title, body)).into_response()
    }
}
