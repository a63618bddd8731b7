//! Takes a connection from the sandbox, and reads it as HTTP or carries it whole.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use skillcage_grants::WEB_PORTS;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::exchange::Exchange;
use crate::observer::{Observer, RequestRecord};
use crate::proxy::Proxy;
use crate::upstream::{Stream, Target};

const TLS_HANDSHAKE: u8 = 0x16;

impl Proxy {
    /// Serves one connection to a granted host until either side ends it.
    pub async fn serve(
        self: Arc<Self>,
        host: String,
        port: u16,
        client: std::net::TcpStream,
        observer: Arc<dyn Observer>,
    ) -> io::Result<()> {
        client.set_nonblocking(true)?;
        client.set_nodelay(true)?;
        let client = TcpStream::from_std(client)?;
        let has_credential = self
            .credentials
            .iter()
            .any(|(credential, _)| credential.host.grants(&host, Some(port)));
        let mut target = Target { host, port, is_tls: false };
        if !WEB_PORTS.contains(&port)
            && !has_credential
            && self.rules.allows_whole(&target.host, port)
        {
            return self.carry(client, &target, &*observer).await;
        }
        let mut first = [0];
        client.peek(&mut first).await?;
        target.is_tls = first == [TLS_HANDSHAKE];
        let client: Box<dyn Stream> = match target.is_tls {
            true => {
                Box::new(self.authority.acceptor(&target.host)?.accept(client).await.inspect_err(
                    |error| {
                        observer.note(&format!(
                            "a TLS client of {} gave up ({error}); it must trust $SSL_CERT_FILE",
                            target.host
                        ));
                    },
                )?)
            }
            false => Box::new(client),
        };
        let exchange = Exchange {
            proxy: &self,
            target: &target,
            observer: &*observer,
            server: Mutex::default(),
        };
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(exchange.answer(request).await) });
        let served = hyper::server::conn::http1::Builder::new()
            .half_close(true)
            .serve_connection(TokioIo::new(client), service)
            .await;
        if served.as_ref().is_err_and(hyper::Error::is_parse) {
            observer.note(&format!(
                "blocked a connection to {}: it does not speak HTTP/1",
                target.authority()
            ));
        }
        served.map_err(io::Error::other)
    }

    async fn carry(
        &self,
        mut client: TcpStream,
        target: &Target,
        observer: &dyn Observer,
    ) -> io::Result<()> {
        let record = RequestRecord {
            decision: "allowed",
            method: "TCP",
            host: &target.host,
            port: target.port,
            path: "",
            reason: None,
        };
        observer
            .record(&record)
            .inspect_err(|cause| observer.note(cause))
            .map_err(io::Error::other)?;
        let mut server = self
            .open(target)
            .await
            .inspect_err(|cause| observer.note(cause))
            .map_err(io::Error::other)?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}
