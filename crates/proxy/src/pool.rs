//! The connections to a server that carry one client connection's requests.

use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;

use crate::proxy::Proxy;
use crate::upstream::{Destination, Protocols};

/// So much of a stream may be on its way, in each direction. It bounds the memory.
pub(crate) const WINDOW_BYTES: u32 = 2 << 20;

pub(crate) type RequestBody = UnsyncBoxBody<Bytes, hyper::Error>;

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

/// HTTP/2 needs one connection. HTTP/1 needs one for each request that is under way.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<Sender>>);

impl Pool {
    /// The request is written afresh for `target`, whatever it said of its host.
    pub(crate) async fn send(
        &self,
        proxy: &Proxy,
        target: &Destination,
        mut head: Parts,
        body: RequestBody,
    ) -> Result<Response<Incoming>, String> {
        let failed =
            |error: hyper::Error| format!("the request to {} failed: {error}", target.host);
        let (scheme, usual_port) = if target.is_tls { ("https", ":443") } else { ("http", ":80") };
        let authority = target.authority();
        let authority = authority.strip_suffix(usual_port).unwrap_or(&authority);
        let path = head.uri.path_and_query().map_or("/", |rest| rest.as_str()).to_owned();
        let url = format!("{scheme}://{authority}{path}");
        head.headers.remove(header::HOST);

        let mut senders = self.0.lock().await;
        senders.retain(|sender| match sender {
            Sender::Http1(sender) => !sender.is_closed(),
            Sender::Http2(sender) => !sender.is_closed(),
        });
        let free = senders
            .iter()
            .position(|sender| !matches!(sender, Sender::Http1(sender) if !sender.is_ready()));
        let mut sender = match free {
            Some(index) => senders.swap_remove(index),
            None => connect(proxy, target, head.version).await?,
        };
        let answer: std::pin::Pin<Box<dyn Future<Output = _> + Send>> = match &mut sender {
            Sender::Http2(sender) => {
                head.uri = url.parse().map_err(|_| "the path is malformed")?;
                Box::pin(sender.send_request(Request::from_parts(head, body)))
            }
            Sender::Http1(sender) => {
                let users_proxy = proxy
                    .upstream
                    .proxy_for(target)
                    .filter(|_| !target.is_tls && target.port == 80);
                head.uri = if users_proxy.is_some() { url } else { path }
                    .parse()
                    .map_err(|_| "the path is malformed")?;
                let login = users_proxy.and_then(|proxy| proxy.basic_auth().cloned());
                head.headers.extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
                as_http_1(&mut head, authority)?;
                Box::pin(sender.send_request(Request::from_parts(head, body)))
            }
        };
        senders.push(sender);
        drop(senders);
        answer.await.map_err(failed)
    }
}

fn as_http_1(head: &mut Parts, authority: &str) -> Result<(), String> {
    let value = |bytes: &[u8]| HeaderValue::from_bytes(bytes).map_err(|error| error.to_string());
    let cookies: Vec<_> =
        head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        head.headers.insert(header::COOKIE, value(&cookies.join(b"; ".as_slice()))?);
    }
    head.headers.insert(header::HOST, value(authority.as_bytes())?);
    head.headers.remove(header::TE);
    head.version = head.version.min(Version::HTTP_11);
    Ok(())
}

async fn connect(proxy: &Proxy, target: &Destination, version: Version) -> Result<Sender, String> {
    let opened = proxy
        .open(target, if version == Version::HTTP_2 { Protocols::Both } else { Protocols::Http1 })
        .await?;
    let stream = TokioIo::new(opened.stream);
    let greet = async {
        if opened.speaks_http_2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(4 * WINDOW_BYTES);
            let (sender, connection) = builder.handshake(stream).await?;
            tokio::spawn(connection);
            return Ok(Sender::Http2(sender));
        }
        let (sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Sender::Http1(sender))
    };
    greet
        .await
        .map_err(|error: hyper::Error| format!("the request to {} failed: {error}", target.host))
}
