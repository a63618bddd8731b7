//! One HTTP request: decided, recorded, given its token, sent on, and its answer scrubbed.

use std::sync::Arc;

use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use skillcage_grants::{BodyRule, Credential, Route};

use crate::credential::{fetch_token, token_slot};
use crate::observer::{HostAccess, Observer, RequestRecord, shortened};
use crate::pool::{Pool, RequestBody};
use crate::proxy::Proxy;
use crate::routing::{has_no_body, keep_listed_headers, routes_for};
use crate::scrub::{Scrubbed, Scrubber};
use crate::upstream::Destination;
use crate::{git_push, graphql, pull_requests};

type ProxyResponse = Response<Either<Scrubbed, Full<Bytes>>>;

const HOP_HEADERS: &[&str] =
    &["connection", "expect", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"];

/// The requests of one connection.
pub(crate) struct Exchange {
    pub proxy: Arc<Proxy>,
    pub target: Destination,
    pub observer: Arc<dyn Observer>,
    pub pool: Pool,
}

/// A request that may be sent.
struct Granted {
    body: RequestBody,
    /// What to tell the user if the server then refuses it.
    hint: Option<String>,
}

fn whole(bytes: impl Into<Bytes>) -> RequestBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

fn is_websocket(head: &Parts) -> bool {
    head.headers
        .get(header::UPGRADE)
        .is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

impl Exchange {
    pub(crate) async fn answer(&self, request: Request<Incoming>) -> ProxyResponse {
        let (mut head, body) = request.into_parts();
        let decided = self.decide(&mut head, body).await;
        let (method, path) = (head.method.as_str(), shortened(head.uri.path()));
        let reason = decided.as_ref().err().map(String::as_str);
        let recorded =
            self.observer.record(&RequestRecord::new(method, &self.target, path, reason));
        let result = match (decided, recorded) {
            (Err(reason), _) => Err((
                StatusCode::FORBIDDEN,
                format!("blocked {} {}{path}: {reason}", shortened(method), self.target.rule()),
            )),
            (_, Err(cause)) => Err((StatusCode::BAD_GATEWAY, cause)),
            (Ok(Granted { body, hint }), Ok(())) => {
                let sent = self.send(head, body).await;
                let is_refused = sent
                    .as_ref()
                    .is_ok_and(|answer| [400, 401, 403].contains(&answer.status().as_u16()));
                hint.filter(|_| is_refused).inspect(|hint| self.observer.note(hint));
                sent.map_err(|cause| (StatusCode::BAD_GATEWAY, cause))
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

    async fn decide(&self, head: &mut Parts, body: Incoming) -> Result<Granted, String> {
        let Destination { host, port, .. } = &self.target;
        if !self.names_target(head) {
            return Err("its Host header names another host".into());
        } else if [Method::CONNECT, Method::TRACE].contains(&head.method)
            || head.method.as_str().contains(char::is_lowercase)
        {
            return Err("that method is never passed on".into());
        } else if let Some(rule) = self.proxy.rules().denial(host, Some(*port)) {
            return Err(format!("it is denied by {rule}"));
        } else if is_websocket(head) && self.proxy.has_secret_for(&self.target) {
            return Err("a WebSocket could hand back the token of its host".into());
        }
        let credentials = self.proxy.credentials.iter().map(|(credential, _)| credential);
        let own: Vec<_> =
            credentials.filter(|credential| credential.host.grants(host, Some(*port))).collect();
        let limiting: Vec<_> = own
            .iter()
            .filter(|credential| {
                !credential.routes.is_empty() && token_slot(credential, head).is_some()
            })
            .collect();
        let routes = match limiting.as_slice() {
            [] => match self.granted_routes(head).await? {
                Some(routes) => routes,
                None => return Ok(Granted { body: body.boxed_unsync(), hint: None }),
            },
            [credential] => {
                routes_for(head, &credential.routes, &self.target).map_err(|cause| {
                    format!("{cause}; the token goes only with the routes of its own grant")
                })?
            }
            _ => return Err("two grants would each put a token in it".into()),
        };
        self.rebuild(head, body, &routes, &own).await
    }

    /// `None` if the whole host is granted.
    async fn granted_routes(&self, head: &mut Parts) -> Result<Option<Vec<Route>>, String> {
        let access = if has_no_body(&head.method) && !is_websocket(head) {
            HostAccess::Download
        } else {
            HostAccess::Whole
        };
        let judge = |head: &mut Parts| match self.proxy.rules() {
            rules if rules.allows_whole(&self.target.host, self.target.port) => Ok(None),
            _ if is_websocket(head) => Err("a WebSocket needs the whole host".to_owned()),
            rules => routes_for(head, &rules.routes, &self.target).map(Some),
        };
        if judge(head).is_err() {
            self.proxy.ask(&self.target, access, &self.observer).await;
        }
        judge(head).map_err(|cause| match access {
            HostAccess::Download => {
                format!("{cause}; allow it with --allow-download {}", self.target.rule())
            }
            HostAccess::Whole => {
                format!("{cause}; allow all of the host with --allow-net {}", self.target.rule())
            }
        })
    }

    async fn rebuild(
        &self,
        head: &mut Parts,
        body: Incoming,
        routes: &[Route],
        credentials: &[&Credential],
    ) -> Result<Granted, String> {
        let listed = routes
            .iter()
            .flat_map(|route| &route.headers)
            .chain(credentials.iter().flat_map(|one| &one.header));
        let dropped = keep_listed_headers(head, listed.map(String::as_str));
        let hint = dropped.first().map(|name| {
            format!(
                "the header {name} was not sent to {}; a route can list it under `headers`",
                self.target.host
            )
        });
        let has_type = |types: &[&str]| {
            let mut given = head.headers.get_all(header::CONTENT_TYPE).iter();
            given.next().is_some_and(|given| types.iter().any(|known| given == known))
                && given.next().is_none()
                && head.uri.query().is_none()
        };
        let is_unpacked = !head.headers.contains_key(header::CONTENT_ENCODING);
        let body = match routes
            .iter()
            .map(|route| (route.graphql, &route.body))
            .min_by_key(|(_, rule)| rule.is_some())
        {
            _ if has_no_body(&head.method)
                && routes.iter().all(|route| route.graphql.is_none()) =>
            {
                whole("")
            }
            Some((None, None)) => body.boxed_unsync(),
            Some((None, Some(BodyRule::GitFetch)))
                if has_type(&["application/x-git-upload-pack-request"]) =>
            {
                body.boxed_unsync()
            }
            Some((None, Some(BodyRule::GitPush { closed_branches })))
                if is_unpacked && has_type(&["application/x-git-receive-pack-request"]) =>
            {
                git_push::checked(body, closed_branches, &*self.observer).await?
            }
            Some((Some(_), _))
                if is_unpacked
                    && has_type(&["application/json", "application/json; charset=utf-8"]) =>
            {
                head.headers.remove(header::CONTENT_LENGTH);
                self.graphql_body(head, body, routes).await?
            }
            Some((Some(_), _)) => {
                return Err("only GraphQL queries are granted, and this is not plain JSON".into());
            }
            _ => return Err("it is not a request as git sends it".into()),
        };
        Ok(Granted { body, hint })
    }

    async fn graphql_body(
        &self,
        head: &Parts,
        body: Incoming,
        routes: &[Route],
    ) -> Result<RequestBody, String> {
        let body = Limited::new(body, graphql::MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|_| "a GraphQL request is limited to 1 MiB")?.to_bytes();
        if graphql::is_only_queries(&body) {
            return Ok(whole(body));
        }
        let repository = routes.iter().find_map(|route| match &route.body {
            Some(BodyRule::PullRequest { repository }) => Some(repository),
            _ => None,
        });
        let (repository, mutation) = repository
            .zip(pull_requests::rebuilt(&body))
            .ok_or("only GraphQL queries are granted, and this is a mutation")?;
        self.observer.record(&RequestRecord::new("POST", &self.target, head.uri.path(), None))?;
        let owner = self.send(head.clone(), whole(mutation.owner_query.to_string())).await?;
        let owner = Limited::new(owner.into_body(), graphql::MAX_BODY_BYTES).collect().await;
        match owner.is_ok_and(|owner| pull_requests::is_about(&owner.to_bytes(), repository)) {
            true => Ok(whole(mutation.body.to_string())),
            false => Err(format!("it is not about a pull request of {repository}")),
        }
    }

    /// HTTP/1 names it in `Host`, and HTTP/2 in the URI.
    fn names_target(&self, head: &Parts) -> bool {
        let is_target = |named: &Authority| {
            let host = named.host().trim_matches(['[', ']']).trim_end_matches('.');
            host.eq_ignore_ascii_case(&self.target.host)
                && named.port_u16().is_none_or(|port| port == self.target.port)
                && !named.as_str().contains('@')
        };
        let hosts = head
            .headers
            .get_all(header::HOST)
            .iter()
            .map(|value| Authority::try_from(value.as_bytes()).ok());
        let names: Vec<_> = hosts.chain(head.uri.authority().cloned().map(Some)).collect();
        !names.is_empty() && names.iter().all(|named| named.as_ref().is_some_and(is_target))
    }

    async fn send(&self, mut head: Parts, body: RequestBody) -> Result<ProxyResponse, String> {
        let client = head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket(&head));
        let hop_headers = |is_upgrade: bool| {
            HOP_HEADERS
                .iter()
                .filter(move |name| !is_upgrade || !["connection", "upgrade"].contains(name))
        };
        hop_headers(client.is_some()).for_each(|name| drop(head.headers.remove(*name)));
        if client.is_some() {
            head.headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        }
        let scrubber = self.add_tokens(&mut head).await?;
        let (mut head, body) =
            self.pool.send(&self.proxy, &self.target, head, body).await?.into_parts();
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
        let tunnel = client
            .zip(head.extensions.remove::<OnUpgrade>())
            .filter(|_| head.status == StatusCode::SWITCHING_PROTOCOLS);
        // The server's own reason phrase is among them.
        head.extensions.clear();
        hop_headers(tunnel.is_some()).for_each(|name| drop(head.headers.remove(*name)));
        scrubber.blank_headers(&mut head.headers);
        if let Some((client, server)) = tunnel {
            tokio::spawn(async {
                let (client, server) = (client.await.ok()?, server.await.ok()?);
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
                    .await
                    .ok()
            });
        }
        Ok(Response::from_parts(head, Either::Left(Scrubbed::new(body, scrubber))))
    }

    /// Gives what must not come back: also a token that an earlier request left with the server.
    async fn add_tokens(&self, head: &mut Parts) -> Result<Scrubber, String> {
        let (Destination { host, port, is_tls }, Proxy { env, home, .. }) =
            (&self.target, &*self.proxy);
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
        for login in self.proxy.logins.iter().filter(|login| login.is_for(host, *port)) {
            let is_meant = has_no_body(&head.method)
                && (*is_tls || login.url.scheme_str() == Some("http"))
                && head.uri.path().starts_with(login.url.path())
                && !skillcage_grants::is_ambiguous_path(head.uri.path());
            let value = HeaderValue::try_from(format!("{} {}", login.scheme, login.secret)).ok();
            head.headers
                .extend(value.filter(|_| is_meant).map(|value| (header::AUTHORIZATION, value)));
            scrubber.secrets.push(login.secret.clone());
        }
        if !scrubber.secrets.is_empty() {
            // A token could come back compressed, or in pieces.
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove(header::RANGE);
        }
        Ok(scrubber)
    }
}
