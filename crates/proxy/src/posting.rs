//! Sends one request of skillcage's own, by the way that a sandbox's requests take.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;

use crate::upstream::{Destination, Upstream};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Gives the answer, and fails unless the server accepts it. `env` has the user's proxy and certificates. It may be called from async code.
pub fn post_json(
    url: &str,
    headers: &BTreeMap<String, String>,
    body: String,
    env: &BTreeMap<String, String>,
    patience: Duration,
) -> io::Result<Vec<u8>> {
    let on_own_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            tokio::time::timeout(patience, post(url, headers, body, env)).await
        });
        runtime.shutdown_background();
        result?
    };
    std::thread::scope(|scope| scope.spawn(on_own_runtime).join())
        .map_err(|_| io::Error::other("sending has failed"))?
}

async fn post(
    url: &str,
    headers: &BTreeMap<String, String>,
    body: String,
    env: &BTreeMap<String, String>,
) -> io::Result<Vec<u8>> {
    let uri: Uri = url.parse().map_err(io::Error::other)?;
    let is_tls = uri.scheme_str() == Some("https");
    let target = Destination {
        host: uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
        port: uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
        is_tls,
    };
    let upstream = Upstream::new(env);
    // Only plain HTTP on port 80 ends at the user's proxy.
    let proxy = upstream.proxy_for(&target).filter(|_| !is_tls && target.port == 80);
    let mut request = Request::post(if proxy.is_some() { url } else { uri.path() })
        .header(HOST, uri.authority().map_or("", |authority| authority.as_str()))
        .header(CONTENT_TYPE, "application/json");
    if let Some(login) = proxy.as_ref().and_then(|proxy| proxy.basic_auth()) {
        request = request.header(PROXY_AUTHORIZATION, login);
    }
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let request = request.body(Full::<Bytes>::from(body)).map_err(io::Error::other)?;
    let stream = TokioIo::new(upstream.open_unchecked(&target).await?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let answer = sender.send_request(request).await.map_err(io::Error::other)?;
    if !answer.status().is_success() {
        return Err(io::Error::other(format!("it answered {}", answer.status())));
    }
    let body = Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await;
    Ok(body.map_err(io::Error::other)?.to_bytes().into())
}
