//! `/metrics`, `/healthz` and `/readyz`. Anybody may connect, so every client has limits.

use std::cell::{Cell, OnceCell, RefCell};
use std::convert::Infallible;
use std::net::ToSocketAddrs;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use super::metrics::{self, Placement};
use super::warning::Warning;
use crate::daemon::Engine;
use crate::host::clock::cpu_time;
use reaper_core::text::printable;

/// Of those that have yet to ask, and again of those that are being answered. Past it the oldest of
/// that sort is closed, so idle clients can neither lock a scraper out nor cut its answer short.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// For one request and its answer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// While clients have this much yet to read, further ones share the newest of those answers.
const MAX_UNREAD_BYTES: usize = 16 << 20;

/// The engine is there once the programs are attached and the first snapshot is in.
#[derive(Default)]
pub struct Site {
    pub engine: OnceCell<Rc<Engine>>,
    placement: Placement,
    /// The latest metrics, for as long as they answer further scrapes.
    latest: Rc<RefCell<Option<Answer>>>,
    /// Oldest first. Each goes with the last connection that has yet to send it.
    unread: RefCell<Vec<Weak<String>>>,
}

struct Connection {
    task: JoinHandle<()>,
    has_asked: Rc<Cell<bool>>,
}

#[derive(Clone)]
struct Answer(Arc<String>);

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

pub fn bind(address: &str) -> Result<std::net::TcpListener> {
    let shown = printable(address.as_bytes());
    let whole = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
    let found = whole
        .to_socket_addrs()
        .map_err(|error| anyhow!("--listen {shown}: {error}. Write it like 127.0.0.1:9847"))?;
    let listener = std::net::TcpListener::bind(found.collect::<Vec<_>>().as_slice()).map_err(|error| {
        anyhow!("cannot listen on {shown}: {error}. Stop whatever has that port, or choose another with --listen")
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub async fn serve(site: Rc<Site>, listener: TcpListener) {
    let mut connections: Vec<Connection> = Vec::new();
    let mut warning = Warning::default();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                warning.give(format_args!("cannot accept an HTTP client: {error}"));
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        connections.retain(|connection| !connection.task.is_finished());
        for has_asked in [false, true] {
            let is_alike = |connection: &Connection| connection.has_asked.get() == has_asked;
            let alike = connections.iter().filter(|&connection| is_alike(connection)).count();
            let excess = (alike + 1).saturating_sub(MAX_CONNECTIONS);
            for oldest in connections.extract_if(.., |connection| is_alike(connection)).take(excess)
            {
                oldest.task.abort();
                warning.give(format_args!(
                    "more than {MAX_CONNECTIONS} HTTP clients are connected; dropping the oldest"
                ));
            }
        }
        let has_asked = Rc::<Cell<bool>>::default();
        let task = spawn_local(converse(site.clone(), stream, has_asked.clone()));
        connections.push(Connection { task, has_asked });
        tokio::task::yield_now().await;
    }
}

async fn converse(site: Rc<Site>, stream: TcpStream, has_asked: Rc<Cell<bool>>) {
    let service = service_fn(|request| {
        has_asked.set(true);
        std::future::ready(Ok::<_, Infallible>(site.answer(&request)))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    let _ =
        tokio::time::timeout(TIMEOUT, server.serve_connection(TokioIo::new(stream), service)).await;
}

impl Site {
    pub fn new(placement: Placement) -> Self {
        Self { placement, ..Self::default() }
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        let (status, body) = match (request.uri().path(), self.engine.get()) {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                (StatusCode::METHOD_NOT_ALLOWED, "read-only\n".into())
            }
            ("/healthz", _) | ("/readyz", Some(_)) => (StatusCode::OK, "ok\n".into()),
            ("/readyz" | "/metrics", None) => {
                (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into())
            }
            ("/metrics", Some(engine)) => match self.metrics(engine) {
                Ok(answer) => (StatusCode::OK, Bytes::from_owner(answer)),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n").into()),
            },
            _ => (StatusCode::NOT_FOUND, "reaper serves /metrics, /healthz and /readyz\n".into()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        }
        response
    }

    /// A flood of scrapes shares answers, and so takes at most a fifth of the engine's time.
    fn metrics(&self, engine: &Engine) -> Result<Answer> {
        if let Some(text) = self.latest.borrow().clone().or_else(|| self.newest_if_crowded()) {
            return Ok(text);
        }
        let before = cpu_time();
        let text = Answer(Arc::new(metrics::render(&engine.core(), self.placement.clone())?));
        self.unread.borrow_mut().push(Arc::downgrade(&text.0));
        let (latest, expiry) = (self.latest.clone(), sleep((cpu_time() - before) * 4));
        latest.replace(Some(text.clone()));
        spawn_local(async move {
            expiry.await;
            latest.take();
        });
        Ok(text)
    }

    fn newest_if_crowded(&self) -> Option<Answer> {
        let unread = &mut *self.unread.borrow_mut();
        unread.retain(|text| text.strong_count() > 0);
        // Without the newest, which clients could keep alive for ever by sharing it.
        let (newest, older) = unread.split_last()?;
        let bytes: usize = older.iter().filter_map(Weak::upgrade).map(|text| text.len()).sum();
        newest.upgrade().filter(|_| bytes >= MAX_UNREAD_BYTES).map(Answer)
    }
}
