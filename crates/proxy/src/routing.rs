//! Judges a request against routes, and builds afresh the one that is sent.

use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::request::Parts;
use hyper::{Method, Uri};
use skillcage_grants::{Route, is_ambiguous_path, normal_path};

use crate::upstream::Destination;

/// A final `*` stands for any text.
const USUAL_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "accept-language",
    "anthropic-*",
    "authorization",
    "cache-control",
    "git-protocol",
    "graphql-features",
    "grpc-*",
    "if-*",
    "npm-*",
    "pragma",
    "range",
    "te",
    "time-zone",
    "user-agent",
    "x-github-api-version",
];
const BODY_HEADERS: &[&str] = &["content-encoding", "content-length", "content-type"];
/// Servers and their front ends take these over the request line.
const OVERRIDING_HEADERS: &[&str] = &[
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

pub(crate) fn has_no_body(method: &Method) -> bool {
    [Method::GET, Method::HEAD].contains(method)
}

/// The routes that take the request. Its path is left in the one spelling that they have judged.
pub(crate) fn routes_for(
    head: &mut Parts,
    routes: &[Route],
    target: &Destination,
) -> Result<Vec<Route>, String> {
    let overrides =
        |name: &&HeaderName| OVERRIDING_HEADERS.contains(&&*name.as_str().replace('_', "-"));
    if let Some(name) = head.headers.keys().find(overrides) {
        return Err(format!("its {name} header could change what it asks for"));
    }
    let routes: Vec<_> =
        routes.iter().filter(|route| route.host.grants(&target.host, Some(target.port))).collect();
    let path = normal_path(head.uri.path());
    if routes.iter().any(|route| route.paths.is_some()) && is_ambiguous_path(&path) {
        return Err("a server could read its path in another way".into());
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = Uri::try_from(format!("{path}{query}")).map_err(|_| "its path is malformed")?;
    let is_graphql = routes.iter().any(|route| route.could_be_graphql(&path));
    let takes = |route: &&Route| {
        route.graphql.is_some() == is_graphql
            && route.has_method(head.method.as_str())
            && route.has_path(&path)
    };
    let taking: Vec<_> = routes.into_iter().filter(takes).cloned().collect();
    if taking.is_empty() { Err("no grant has that method and path".into()) } else { Ok(taking) }
}

/// Keeps only the usual headers and those of `listed`. Gives the names of the others.
pub(crate) fn keep_listed_headers<'a>(
    head: &mut Parts,
    listed: impl Iterator<Item = &'a str>,
) -> Vec<HeaderName> {
    let about_body = BODY_HEADERS.iter().filter(|_| !has_no_body(&head.method));
    let listed: Vec<_> = USUAL_HEADERS
        .iter()
        .chain(about_body)
        .copied()
        .chain(listed)
        .map(str::to_ascii_lowercase)
        .collect();
    let is_listed = |name: &str| {
        listed
            .iter()
            .any(|own| own.strip_suffix('*').map_or(own == name, |start| name.starts_with(start)))
    };
    let (mut kept, mut dropped) = (HeaderMap::new(), Vec::new());
    for (name, value) in &head.headers {
        if is_listed(name.as_str()) {
            kept.append(name, value.clone());
        } else if name != header::HOST
            && (name.as_str().starts_with("x-") || name == header::COOKIE)
        {
            dropped.push(name.clone());
        }
    }
    head.headers = kept;
    dropped
}
