//! What `--listen` serves, and to whom.

use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use weir_contract::{Error, Result};
use weir_engine::job::Rates;
use weir_values::units::Size;

use super::observed::Observed;
use super::{metrics, page, status};

pub const TOKEN_VARIABLE: &str = "WEIR_TOKEN";
const LARGEST_BODY: usize = 4096;
const LONGEST_LINGER: Duration = Duration::from_secs(30);
const HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// When a client that polls came last, and the time before.
#[derive(Default)]
struct Visits(Mutex<[Option<Instant>; 2]>);

impl Visits {
    fn note(&self) {
        let mut visits = self.0.lock();
        *visits = [Some(Instant::now()), visits[0]];
    }

    /// Whether it is due again, and has not seen the end.
    fn is_awaited(&self, end: Instant) -> bool {
        let [Some(last), Some(before)] = *self.0.lock() else { return false };
        last < end && last.elapsed() < (last - before) * 3 / 2
    }
}

struct Served {
    observed: Arc<Observed>,
    token: Option<String>,
    is_loopback: bool,
    scrapes: Visits,
    views: Visits,
}

type Shared = State<Arc<Served>>;

pub struct Server(Arc<Served>);

fn answer(value: Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

fn refusal(status: StatusCode, cause: &str) -> Response {
    (status, answer(json!({ "error": cause }))).into_response()
}

/// Another site's page can give its own name the loopback address, and so read what is served there.
fn is_local_name(host: &HeaderValue) -> bool {
    let is_local =
        |name: &str| name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| is_local(authority.host()))
}

async fn guard(State(served): Shared, request: Request, next: Next) -> Response {
    let mut response = match request.headers().get(HOST) {
        Some(host) if served.is_loopback && !is_local_name(host) => {
            refusal(StatusCode::FORBIDDEN, "On loopback, the address must be localhost or a number.")
        }
        _ => next.run(request).await,
    };
    HEADERS
        .into_iter()
        .for_each(|(name, value)| drop(response.headers_mut().insert(name, HeaderValue::from_static(value))));
    response
}

async fn require_token(State(served): Shared, request: Request, next: Next) -> Response {
    let given = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match (&served.token, given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))) {
        (None, _) => refusal(
            StatusCode::FORBIDDEN,
            "The job was started without WEIR_TOKEN, so it takes no changes and shows no rows.",
        ),
        (Some(token), Some((_, given))) if token.as_bytes().ct_eq(given.trim().as_bytes()).into() => {
            next.run(request).await
        }
        (_, Some(_)) => refusal(StatusCode::UNAUTHORIZED, "The token is wrong."),
        (_, None) => refusal(StatusCode::UNAUTHORIZED, "This needs the job's token."),
    }
}

async fn file(uri: Uri) -> Response {
    match page::file(uri.path()) {
        Some((kind, content)) => ([(CONTENT_TYPE, kind)], content).into_response(),
        None => refusal(StatusCode::NOT_FOUND, "There is no such page."),
    }
}

async fn scrape(State(served): Shared) -> Response {
    served.scrapes.note();
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::text(&served.observed)).into_response()
}

async fn readiness(State(served): Shared) -> (StatusCode, &'static str) {
    let state = served.observed.state(&served.observed.now());
    (
        if ["running", "paused", "complete"].contains(&state) {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        state,
    )
}

async fn view(State(served): Shared) -> Response {
    served.views.note();
    answer(status::status(&served.observed))
}

async fn rejects(State(served): Shared) -> Response {
    let rejects = served.observed.control.figures().rejects;
    answer(Value::from_iter(rejects.iter().map(|record| {
        let mut shown = status::reject(record);
        // As text, since a browser would round large numbers.
        shown["position"] = json!(record.position);
        shown["row"] = json!(record.row.as_ref().map(|row| row.get()));
        shown
    })))
}

fn pause(served: &Served, is_paused: bool) -> Response {
    served.observed.control.pause(is_paused);
    tracing::info!("{} on request", if is_paused { "paused" } else { "resumed" });
    answer(json!({ "paused": is_paused }))
}

fn throttle(served: &Served, rates: Option<Rates>) -> Response {
    served.observed.control.set_rates(rates);
    let now = status::throttle(&served.observed);
    tracing::info!("the throttle is set on request: {now}");
    answer(now)
}

async fn set_throttle(State(served): Shared, body: Bytes) -> Response {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Asked {
        rows_per_second: Option<u64>,
        bytes_per_second: Option<Size>,
    }
    match serde_json::from_slice(&body) {
        Ok(Asked { rows_per_second: Some(0), .. } | Asked { bytes_per_second: Some(Size(0)), .. }) => {
            refusal(StatusCode::BAD_REQUEST, "A limit is at least 1. Pause the job to hold it.")
        }
        Ok(Asked { rows_per_second, bytes_per_second }) => {
            throttle(&served, Some(Rates { rows_per_second, bytes_per_second }))
        }
        Err(error) => refusal(StatusCode::BAD_REQUEST, &format!("The limit can't be read: {error}")),
    }
}

fn routes(served: Arc<Served>) -> Router {
    Router::new()
        .route("/api/rejects", get(rejects))
        .route("/api/pause", post(async |State(served): Shared| pause(&served, true)))
        .route("/api/resume", post(async |State(served): Shared| pause(&served, false)))
        .route("/api/throttle", put(set_throttle).delete(async |State(served): Shared| throttle(&served, None)))
        .route_layer(from_fn_with_state(served.clone(), require_token))
        .route("/api/status", get(view))
        .route("/metrics", get(scrape))
        .route("/healthz", get("ok"))
        .route("/readyz", get(readiness))
        .fallback(get(file))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(from_fn_with_state(served.clone(), guard))
        .with_state(served)
}

impl Server {
    pub fn start(address: &str, observed: Arc<Observed>) -> Result<Self> {
        let port = address.trim_start_matches(':').parse::<u16>();
        let unusable = |error| Error::config(format!("can't listen on {address}: {error}"));
        let listener = port
            .map_or_else(|_| TcpListener::bind(address), |port| TcpListener::bind(("127.0.0.1", port)))
            .map_err(unusable)?;
        let bound = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(unusable)?;
        tracing::info!("the status page is at http://{bound}/");

        let mut token =
            std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        // A log would keep it, so only a terminal is given one.
        if token.is_none()
            && let Some(tell_user) = observed.log.tell_user
        {
            let made =
                token.insert(format!("{:016x}{:016x}", weir_capabilities::random(), weir_capabilities::random()));
            tell_user(&format!("To control the job, open http://{bound}/#token={made}"));
        }
        let served = Arc::new(Served {
            observed,
            token,
            is_loopback: bound.ip().is_loopback(),
            scrapes: Visits::default(),
            views: Visits::default(),
        });
        let routes = routes(served.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
        std::thread::spawn(move || {
            let ended =
                runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await });
            ended.unwrap_or_else(|error| tracing::warn!("the status page is no longer served: {error}"));
        });
        Ok(Self(served))
    }

    /// Waits until those who poll have seen how the job ended, unless it was told to stop.
    pub fn linger(self) {
        let end = Instant::now();
        let Served { observed, scrapes, views, .. } = &*self.0;
        let mut has_waited = false;
        while (scrapes.is_awaited(end) || views.is_awaited(end))
            && end.elapsed() < LONGEST_LINGER
            && !observed.control.is_stopped()
        {
            observed.control.sleep(Duration::from_millis(50));
            has_waited = true;
        }
        // The last answer is still on its way.
        observed.control.sleep(Duration::from_millis(if has_waited { 200 } else { 0 }));
    }
}
