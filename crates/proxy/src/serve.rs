//! Takes a connection from the sandbox, and reads it as HTTP or carries it whole.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use skillcage_grants::WEB_PORTS;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use crate::exchange::Exchange;
use crate::observer::{HostAccess, Observer, RequestRecord};
use crate::pool::{Pool, WINDOW_BYTES};
use crate::proxy::Proxy;
use crate::upstream::{Destination, Duplex, Protocols};

const TLS_HANDSHAKE: u8 = 0x16;
const PEEKED_BYTES: usize = 2048;

impl Proxy {
    /// Serves one connection until either side ends it. The client may have meant one of `aliases`.
    pub async fn serve(
        self: Arc<Self>,
        (host, port): (String, u16),
        aliases: Vec<String>,
        client: std::net::TcpStream,
        observer: Arc<dyn Observer>,
    ) -> io::Result<()> {
        client.set_nonblocking(true)?;
        client.set_nodelay(true)?;
        let client = TcpStream::from_std(client)?;
        let mut target = Destination { host, port, is_tls: false };
        if !WEB_PORTS.contains(&port) && !self.has_secret_for(&target) {
            let rules = self.rules();
            if rules.allows_whole(&target.host, port) || !rules.allows(&target.host, Some(port)) {
                return self.carry(client, &target, &observer).await.map_err(|cause| {
                    observer.note(&cause);
                    io::Error::other(cause)
                });
            }
        }
        let mut start = [0; PEEKED_BYTES];
        client.peek(&mut start).await?;
        target.is_tls = start.first() == Some(&TLS_HANDSHAKE);
        let mut mean = |named: Option<&str>| {
            let alias = aliases
                .iter()
                .find(|alias| named.is_some_and(|named| named.eq_ignore_ascii_case(alias)));
            target.host = alias.unwrap_or(&target.host).clone();
            target.host.clone()
        };
        let client: Box<dyn Duplex> = if start.first() == Some(&TLS_HANDSHAKE) {
            let hello = LazyConfigAcceptor::new(Default::default(), client).await?;
            let host = mean(hello.client_hello().server_name());
            let secured = hello.into_stream(self.authority.server_config(&host)?).await;
            Box::new(secured.inspect_err(|error| {
                observer.note(&format!(
                    "a TLS client of {host} gave up ({error}); it must trust $SSL_CERT_FILE"
                ));
            })?)
        } else {
            let text = String::from_utf8_lossy(&start).to_ascii_lowercase();
            mean(
                text.lines()
                    .find_map(|line| line.strip_prefix("host:")?.split(':').next())
                    .map(str::trim),
            );
            Box::new(client)
        };
        answer_requests(
            client,
            Arc::new(Exchange { proxy: self, target, observer, pool: Pool::default() }),
        )
        .await
    }

    async fn carry(
        &self,
        mut client: TcpStream,
        target: &Destination,
        observer: &Arc<dyn Observer>,
    ) -> Result<(), String> {
        let Destination { host, port, .. } = target;
        if !self.rules().allows_whole(host, *port) {
            self.ask(target, HostAccess::Whole, observer).await;
        }
        let reason = (!self.rules().allows_whole(host, *port))
            .then(|| format!("allow it with --allow-net {}", target.rule()));
        observer.record(&RequestRecord::new("TCP", target, "", reason.as_deref()))?;
        reason.map_or(Ok(()), |reason| {
            Err(format!("blocked network access to {}; {reason}", target.rule()))
        })?;
        if let Some(stand_in) = &self.stand_in {
            crate::stand_in::listen(&**stand_in, host, client).await;
            return Ok(());
        }
        let mut server = self.open(target, Protocols::Http1).await?.stream;
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
        Ok(())
    }
}

async fn answer_requests(client: Box<dyn Duplex>, exchange: Arc<Exchange>) -> io::Result<()> {
    let service = service_fn(|request| {
        let exchange = Arc::clone(&exchange);
        async move { Ok::<_, Infallible>(exchange.answer(request).await) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().half_close(true);
    builder
        .http2()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES);
    let served = builder.serve_connection_with_upgrades(TokioIo::new(client), service).await;
    if served.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(hyper::Error::is_parse))
    {
        exchange.observer.note(&format!(
            "blocked a connection to {}: it does not speak HTTP",
            exchange.target.authority()
        ));
    }
    served.map_err(io::Error::other)
}
