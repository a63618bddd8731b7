//! Takes a connection from the sandbox, and reads it as HTTP or carries it whole.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, OnceCell};

use crate::authority::Authority;
use crate::dial::DialError;
use crate::exchange::Exchange;
use crate::upstream::{Stream, Target, Upstream};
use skillcage_grants::Credential;
use skillcage_grants::{HostRule, HostRules, WEB_PORTS};

const TLS_HANDSHAKE: u8 = 0x16;
const PEM_LINE_BYTES: usize = 48;

/// One request, or one connection that is carried whole.
#[derive(Debug, Serialize)]
pub struct RequestRecord<'a> {
    /// `allowed` or `refused`.
    pub decision: &'static str,
    /// `TCP` for a connection that is carried whole.
    pub method: &'a str,
    /// Where to.
    pub host: &'a str,
    /// Where to.
    pub port: u16,
    /// Without the query.
    pub path: &'a str,
    /// Why it is refused.
    pub reason: Option<&'a str>,
}

/// Hears of all that happens.
pub trait Observer: Send + Sync {
    /// Called before anything is sent. An error stops the request.
    fn record(&self, request: &RequestRecord<'_>) -> Result<(), String>;
    /// Something that the command's reader must know.
    fn note(&self, text: &str);
}

/// The way out for one sandbox. It listens on no port.
pub struct Proxy {
    pub(crate) rules: HostRules,
    pub(crate) upstream: Upstream,
    pub(crate) credentials: Vec<(Credential, OnceCell<Result<String, String>>)>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) home: PathBuf,
    authority: Authority,
}

impl Proxy {
    /// `env` and `home` are the user's own. A token is fetched when a request first needs it.
    pub fn new(
        rules: HostRules,
        credentials: &[Credential],
        env: BTreeMap<String, String>,
        home: PathBuf,
    ) -> io::Result<Self> {
        let credentials =
            credentials.iter().map(|credential| (credential.clone(), OnceCell::new())).collect();
        Ok(Self {
            rules,
            upstream: Upstream::new(&env)?,
            credentials,
            env,
            home,
            authority: Authority::new()?,
        })
    }

    /// What the sandbox should trust, as PEM.
    pub fn ca_bundle(&self) -> String {
        let mut bundle = self.authority.certificate();
        // A connection that is carried whole shows the server's own certificate.
        if self.rules.allow.iter().any(HostRule::names_other_port) {
            for certificate in self.upstream.trusted().flatten() {
                let lines = certificate
                    .chunks(PEM_LINE_BYTES)
                    .map(|line| BASE64_STANDARD.encode(line) + "\n");
                bundle += &format!(
                    "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
                    lines.collect::<String>()
                );
            }
        }
        bundle
    }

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

    pub(crate) async fn open(&self, target: &Target) -> Result<Box<dyn Stream>, String> {
        let shown = HostRule::for_target(&target.host, Some(target.port));
        self.upstream.open(&self.rules, target).await.map_err(|error| match error {
            DialError::LocalAddress(address) => format!(
                "blocked network access to {shown}: {error}; allow it with --allow-net {address}"
            ),
            DialError::Io(_) => format!("could not reach {shown}: {error}"),
        })
    }
}
