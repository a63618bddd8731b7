//! A network for trials: every host answers, and nothing leaves the machine.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::upstream::OpenedStream;

const MAX_BODY_BYTES: usize = 64 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// Answers in the place of every host.
pub trait StandIn: Send + Sync {
    /// Gives the body of the answer. `head` is the request line with the headers.
    fn answer(&self, host: &str, head: &str, body: &[u8]) -> Vec<u8>;
    /// What a server that speaks no HTTP says first.
    fn greeting(&self) -> Vec<u8>;
    /// Hears what is sent to such a server.
    fn hear(&self, host: &str, bytes: &[u8]);
}

/// A connection to a web server that `stand_in` plays.
pub(crate) fn open(stand_in: Arc<dyn StandIn>, host: String) -> OpenedStream {
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    let service = service_fn(move |request: Request<Incoming>| {
        let (stand_in, host) = (Arc::clone(&stand_in), host.clone());
        async move {
            let (head, body) = request.into_parts();
            let headers = head.headers.iter().map(|(name, value)| {
                format!("{name}: {}\n", String::from_utf8_lossy(value.as_bytes()))
            });
            let head = format!("{} {}\n{}", head.method, head.uri, headers.collect::<String>());
            let body =
                Limited::new(body, MAX_BODY_BYTES).collect().await.unwrap_or_default().to_bytes();
            Ok::<_, Infallible>(Response::new(Full::new(Bytes::from(
                stand_in.answer(&host, &head, &body),
            ))))
        }
    });
    tokio::spawn(
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(far), service),
    );
    OpenedStream { stream: Box::new(near), speaks_http_2: false }
}

/// Serves a connection that would have been carried whole.
pub(crate) async fn listen(stand_in: &dyn StandIn, host: &str, mut client: TcpStream) {
    let _ = client.write_all(&stand_in.greeting()).await;
    let _ = client.shutdown().await;
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length @ 1..) = client.read(&mut buffer).await {
        stand_in.hear(host, buffer.split_at(length).0);
    }
}
