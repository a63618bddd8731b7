//! One HTTP request: decided, recorded, given its token, sent on, and its answer scrubbed.

use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use crate::credential::{fetch_token, token_slot};
use crate::graphql;
use crate::observer::{Observer, RequestRecord};
use crate::proxy::Proxy;
use crate::scrub::{Scrubbed, Scrubber};
use crate::upstream::Target;
use skillcage_grants::HostRule;

type Sent = Either<Incoming, Full<Bytes>>;
type Answer = Response<Either<Scrubbed, Full<Bytes>>>;

const HOP_HEADERS: &[&str] = &[
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];
/// Servers and their front ends take these over the request line.
const OVERRIDING_HEADERS: &[&str] = &[
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// The requests of one connection, which share one connection to the server.
pub(crate) struct Exchange<'a> {
    pub proxy: &'a Proxy,
    pub target: &'a Target,
    pub observer: &'a dyn Observer,
    pub server: Mutex<Option<SendRequest<Sent>>>,
}

impl Exchange<'_> {
    pub(crate) async fn answer(&self, request: Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        let decided = self.decide(&head, body).await;
        let (method, path, Target { host, port, .. }) =
            (head.method.as_str(), head.uri.path(), self.target);
        let reason = decided.as_ref().err().map(String::as_str);
        let decision = if reason.is_some() { "refused" } else { "allowed" };
        let recorded = self.observer.record(&RequestRecord {
            decision,
            method,
            host,
            port: *port,
            path,
            reason,
        });
        let result = match (decided, recorded) {
            (Err(reason), _) => {
                Err((StatusCode::FORBIDDEN, format!("blocked {method} {host}{path}: {reason}")))
            }
            (_, Err(cause)) => Err((StatusCode::BAD_GATEWAY, cause)),
            (Ok(body), Ok(())) => {
                self.send(head, body).await.map_err(|cause| (StatusCode::BAD_GATEWAY, cause))
            }
        };
        result.unwrap_or_else(|(status, text)| {
            self.observer.note(&text);
            let mut answer =
                Response::new(Either::Right(Full::from(format!("skillcage: {text}\n"))));
            *answer.status_mut() = status;
            answer
        })
    }

    async fn decide(&self, head: &Parts, body: Incoming) -> Result<Sent, String> {
        let Target { host, port, .. } = self.target;
        if !self.names_target(head) {
            return Err("its Host header names another host".into());
        } else if [Method::CONNECT, Method::TRACE].contains(&head.method) {
            return Err("that method is never passed on".into());
        }
        let credentials = self.proxy.credentials.iter().map(|(credential, _)| credential);
        let mut limiting = credentials.filter(|credential| {
            !credential.routes.is_empty()
                && credential.host.grants(host, Some(*port))
                && token_slot(credential, head).is_some()
        });
        let (routes, wider) = match (limiting.next(), limiting.next()) {
            (Some(_), Some(_)) => return Err("two grants would each put a token in it".into()),
            (Some(credential), None) => {
                (&credential.routes, "the token goes only with the routes of its own grant".into())
            }
            (None, _) if self.proxy.rules.allows_whole(host, *port) => {
                return Ok(Either::Left(body));
            }
            (None, _) => (
                &self.proxy.rules.routes,
                format!(
                    "allow all of the host with --allow-net {}",
                    HostRule::for_target(host, Some(*port))
                ),
            ),
        };
        let overrides = |name: &header::HeaderName| {
            OVERRIDING_HEADERS.contains(&&*name.as_str().replace('_', "-"))
        };
        if let Some(name) = head.headers.keys().find(|name| overrides(name)) {
            return Err(format!("its {name} header could change what it asks for; {wider}"));
        }
        let routes = routes.iter().filter(|route| {
            route.host.grants(host, Some(*port)) && route.has_path(head.uri.path())
        });
        let is_graphql = routes.clone().any(|route| route.graphql.is_some());
        if !routes.into_iter().any(|route| {
            route.graphql.is_some() == is_graphql && route.has_method(head.method.as_str())
        }) {
            return Err(format!("no grant has that method and path; {wider}"));
        } else if !is_graphql {
            return Ok(Either::Left(body));
        }
        let body = Limited::new(body, graphql::MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|_| "a GraphQL request is limited to 1 MiB")?.to_bytes();
        let mut types =
            head.headers.get_all(header::CONTENT_TYPE).iter().map(HeaderValue::as_bytes);
        let is_json = matches!(
            (types.next(), types.next()),
            (Some(b"application/json" | b"application/json; charset=utf-8"), None)
        );
        let is_plain = is_json
            && head.uri.query().is_none()
            && !head.headers.contains_key(header::CONTENT_ENCODING);
        match is_plain && graphql::is_only_queries(&body) {
            true => Ok(Either::Right(Full::new(body))),
            false => Err(format!(
                "only GraphQL queries are granted, and this is a mutation or not plain JSON; {wider}"
            )),
        }
    }

    fn names_target(&self, head: &Parts) -> bool {
        let is_target = |named: &Authority| {
            let host = named.host().trim_matches(['[', ']']).trim_end_matches('.');
            host.eq_ignore_ascii_case(&self.target.host)
                && named.port_u16().is_none_or(|port| port == self.target.port)
                && !named.as_str().contains('@')
        };
        let mut hosts = head
            .headers
            .get_all(header::HOST)
            .iter()
            .map(|value| Authority::try_from(value.as_bytes()));
        matches!((hosts.next(), hosts.next()), (Some(Ok(named)), None) if is_target(&named))
            && head.uri.authority().is_none_or(is_target)
    }

    async fn send(&self, mut head: Parts, body: Sent) -> Result<Answer, String> {
        let failed =
            |error: hyper::Error| format!("the request to {} failed: {error}", self.target.host);
        HOP_HEADERS.iter().for_each(|name| drop(head.headers.remove(*name)));
        let scrubber = self.add_tokens(&mut head).await?;
        if !self.target.is_tls
            && self.target.port == 80
            && let Some(proxy) = self.proxy.upstream.proxy_for(self.target)
        {
            let rest = head.uri.path_and_query().map_or("/", |rest| rest.as_str());
            head.uri = format!("http://{}{rest}", self.target.authority())
                .parse()
                .map_err(|_| "the path is malformed")?;
            head.headers.extend(
                proxy.basic_auth().map(|login| (header::PROXY_AUTHORIZATION, login.clone())),
            );
        }
        let mut kept = self.server.lock().await;
        if let Some(server) = &mut *kept
            && server.ready().await.is_err()
        {
            *kept = None;
        }
        let server = match &mut *kept {
            Some(server) => server,
            None => {
                let (server, connection) =
                    handshake(TokioIo::new(self.proxy.open(self.target).await?))
                        .await
                        .map_err(failed)?;
                tokio::spawn(connection);
                kept.insert(server)
            }
        };
        let (mut head, body) = server
            .send_request(Request::from_parts(head, body))
            .await
            .map_err(failed)?
            .into_parts();
        if !scrubber.secrets.is_empty()
            && head
                .headers
                .get_all(header::CONTENT_ENCODING)
                .iter()
                .any(|coding| coding != "identity")
        {
            return Err(format!(
                "{} compressed its answer unasked, so it cannot be checked for the token",
                self.target.host
            ));
        }
        // The server's own reason phrase is among them.
        head.extensions.clear();
        HOP_HEADERS.iter().for_each(|name| drop(head.headers.remove(*name)));
        for value in head.headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            scrubber.blank(&mut bytes);
            *value = HeaderValue::try_from(bytes).map_err(|error| error.to_string())?;
        }
        Ok(Response::from_parts(head, Either::Left(Scrubbed { body: Some(body), scrubber })))
    }

    /// Gives what must not come back: also a token that an earlier request left with the server.
    async fn add_tokens(&self, head: &mut Parts) -> Result<Scrubber, String> {
        let (Target { host, port, is_tls }, Proxy { env, home, .. }) = (self.target, self.proxy);
        let mut scrubber = Scrubber::default();
        for (credential, token) in self
            .proxy
            .credentials
            .iter()
            .filter(|(credential, _)| credential.host.grants(host, Some(*port)))
        {
            let slot = token_slot(credential, head).filter(|_| *is_tls);
            let fetch = || async {
                let (credential, env, home) = (credential.clone(), env.clone(), home.clone());
                tokio::task::spawn_blocking(move || fetch_token(&credential, &env, &home))
                    .await
                    .map_err(|error| error.to_string())?
            };
            match (token.get_or_init(fetch).await, slot) {
                (Ok(token), slot) => {
                    scrubber.secrets.extend(
                        slot.map(|slot| slot.fill(token, &mut head.headers)).transpose()?.flatten(),
                    );
                    scrubber.secrets.push(token.clone());
                }
                (Err(cause), Some(slot)) if slot.is_asked_for => {
                    return Err(format!("{host} needs a token, but {cause}"));
                }
                (Err(_), _) => {}
            }
        }
        if !scrubber.secrets.is_empty() {
            // A token could come back compressed, or in pieces.
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove(header::RANGE);
        }
        Ok(scrubber)
    }
}
