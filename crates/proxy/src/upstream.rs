//! Reaches a server: through the user's own proxy if there is one, and over verified TLS.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::authority::{HTTP_2, both_protocols, cryptography};
use crate::dial::{DialError, addresses, dial};
use skillcage_grants::{HostRule, HostRules};

const BUNDLE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "npm_config_cafile",
];
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The variables of `env` that name the user's proxy and certificates.
pub fn connection_variables(env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let counts = |name: &str| {
        BUNDLE_VARIABLES.contains(&name) || name.to_ascii_lowercase().ends_with("_proxy")
    };
    env.iter()
        .filter(|(name, _)| counts(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// Where a connection was meant to go.
#[derive(Clone)]
pub(crate) struct Destination {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

impl Destination {
    pub(crate) fn rule(&self) -> HostRule {
        HostRule::for_target(&self.host, Some(self.port))
    }

    pub(crate) fn authority(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

/// What to offer a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocols {
    Http1,
    Both,
}

pub(crate) struct OpenedStream {
    pub stream: Box<dyn Duplex>,
    pub speaks_http_2: bool,
}

pub(crate) struct Upstream {
    proxies: Result<Matcher, String>,
    bundles: Vec<String>,
    config: OnceLock<Result<ClientConfig, String>>,
}

impl Upstream {
    pub(crate) fn new(env: &BTreeMap<String, String>) -> Self {
        let setting = |name: &str| {
            env.get(name).or(env.get(&name.to_uppercase())).cloned().unwrap_or_default()
        };
        let proxies = Matcher::builder()
            .all(setting("all_proxy"))
            .http(setting("http_proxy"))
            .https(setting("https_proxy"))
            .no(format!("localhost,127.0.0.0/8,::1,{}", setting("no_proxy")))
            .build_strict()
            .map_err(|error| format!("your proxy setting is malformed: {error}"));
        let system = SYSTEM_BUNDLES.iter().find(|path| Path::new(path).exists());
        let own = BUNDLE_VARIABLES
            .iter()
            .filter_map(|name| env.get(*name).filter(|path| !path.is_empty()).cloned());
        let system = system.filter(|_| !env.contains_key("SSL_CERT_FILE")).map(ToString::to_string);
        Self { proxies, bundles: own.chain(system).collect(), config: OnceLock::new() }
    }

    /// The certificates that the user trusts, as PEM.
    pub(crate) fn trusted(&self) -> impl Iterator<Item = Result<CertificateDer<'static>, String>> {
        self.bundles.iter().flat_map(|path| {
            let read = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            match read {
                Ok(certificates) => certificates.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(format!("the CA bundle {path} cannot be read: {error}"))],
            }
        })
    }

    /// The user's proxy for this target, if there is one.
    pub(crate) fn proxy_for(&self, target: &Destination) -> Option<Intercept> {
        let scheme = if target.is_tls || target.port != 80 { "https" } else { "http" };
        self.proxies
            .as_ref()
            .ok()?
            .intercept(&format!("{scheme}://{}", target.authority()).parse::<Uri>().ok()?)
    }

    /// A stream to the server. For plain HTTP on port 80, it may end at the user's proxy.
    pub(crate) async fn open(
        &self,
        rules: &HostRules,
        target: &Destination,
        protocols: Protocols,
    ) -> Result<OpenedStream, DialError> {
        self.proxies.as_ref().map_err(|cause| io::Error::other(cause.clone()))?;
        let resolved = addresses(rules, &target.host, target.port).await;
        let stream: Box<dyn Duplex> = match (self.proxy_for(target), resolved) {
            // Behind a proxy, outside names often do not resolve at all.
            (Some(proxy), Ok(_) | Err(DialError::Io(_))) => self.through(&proxy, target).await?,
            (_, resolved) => Box::new(dial(&resolved?).await?),
        };
        Ok(match target.is_tls {
            true => self.secure(stream, &target.host, protocols).await?,
            // A client that speaks HTTP/2 in the clear knows that its server does.
            false => OpenedStream { stream, speaks_http_2: protocols == Protocols::Both },
        })
    }

    /// Connects to a server that the administrator has named. Its address is not checked, since it may well be a local one.
    pub(crate) async fn open_unchecked(&self, target: &Destination) -> io::Result<Box<dyn Duplex>> {
        let stream: Box<dyn Duplex> = match self.proxy_for(target) {
            Some(proxy) => self.through(&proxy, target).await?,
            None => Box::new(TcpStream::connect((target.host.as_str(), target.port)).await?),
        };
        match target.is_tls {
            true => Ok(self.secure(stream, &target.host, Protocols::Http1).await?.stream),
            false => Ok(stream),
        }
    }

    async fn secure(
        &self,
        stream: Box<dyn Duplex>,
        host: &str,
        protocols: Protocols,
    ) -> io::Result<OpenedStream> {
        let config = self.config.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.trusted().collect::<Result<Vec<_>, _>>()?);
            let builder = ClientConfig::builder_with_provider(cryptography())
                .with_safe_default_protocol_versions()
                .map_err(|error| error.to_string())?;
            Ok(builder.with_root_certificates(roots).with_no_client_auth())
        });
        let mut config = config.clone().map_err(io::Error::other)?;
        config.alpn_protocols =
            if protocols == Protocols::Both { both_protocols() } else { Vec::new() };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await?;
        Ok(OpenedStream {
            speaks_http_2: stream.get_ref().1.alpn_protocol() == Some(HTTP_2),
            stream: Box::new(stream),
        })
    }

    async fn through(
        &self,
        proxy: &Intercept,
        target: &Destination,
    ) -> io::Result<Box<dyn Duplex>> {
        let address = proxy.uri();
        let host = address.host().unwrap_or_default().trim_matches(['[', ']']);
        let connect = async |usual| {
            TcpStream::connect((host, address.port_u16().unwrap_or(usual))).await.map(Box::new)
        };
        let stream: Box<dyn Duplex> = match address.scheme_str() {
            Some("http") => connect(80).await?,
            Some("https") => self.secure(connect(443).await?, host, Protocols::Http1).await?.stream,
            _ => {
                return Err(io::Error::other(
                    "your proxy is neither an http:// nor an https:// one",
                ));
            }
        };
        if !target.is_tls && target.port == 80 {
            return Ok(stream);
        }
        let mut request = Request::connect(target.authority()).header(HOST, target.authority());
        if let Some(login) = proxy.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("your proxy answered {}", response.status())));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
    }
}
