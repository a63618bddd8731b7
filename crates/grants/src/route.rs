//! Grants that are limited to some methods and paths.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::host::{HostRule, matches_wildcards};

/// Some requests to a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The host that the requests go to.
    pub host: HostRule,
    /// The methods that are allowed. Without a list, any method is.
    pub methods: Option<Vec<String>>,
    /// `*` stands for any text, and `{name}` for one segment. Without a list, any path.
    pub paths: Option<Vec<String>>,
    /// Makes these paths a GraphQL endpoint, which no other route then opens.
    pub graphql: Option<GraphqlAccess>,
    /// The headers that are passed on, besides the usual ones.
    #[serde(default)]
    pub headers: Vec<String>,
    /// What a built-in grant lets the body hold.
    #[serde(skip)]
    pub body: Option<BodyRule>,
}

/// What a GraphQL endpoint may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GraphqlAccess {
    /// No mutation or subscription.
    Queries,
}

/// What a request's body must be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub enum BodyRule {
    /// A fetch by git.
    GitFetch,
    /// A push that creates or moves branches, other than these.
    GitPush { closed_branches: Vec<String> },
    /// A mutation that opens a pull request in `OWNER/NAME`, or comments on one.
    PullRequest { repository: String },
}

impl Route {
    /// These methods on one path, or on any.
    pub fn new(host: HostRule, methods: &[&str], path: Option<&str>) -> Self {
        let methods = Some(methods.iter().map(ToString::to_string).collect());
        Self {
            host,
            methods,
            paths: path.map(|path| vec![path.to_owned()]),
            graphql: None,
            headers: Vec::new(),
            body: None,
        }
    }

    /// What `--allow-download` grants.
    pub fn download(host: HostRule) -> Self {
        Self::new(host, &["GET", "HEAD"], None)
    }

    /// Whether it takes this method.
    pub fn has_method(&self, method: &str) -> bool {
        let is_listed =
            |list: &Vec<String>| list.iter().any(|own| own.eq_ignore_ascii_case(method));
        self.methods.as_ref().is_none_or(is_listed)
    }

    /// Whether it takes this path, however a server reads it.
    pub fn has_path(&self, path: &str) -> bool {
        self.paths.as_ref().is_none_or(|list| {
            !is_ambiguous_path(path) && list.iter().any(|pattern| matches_path(pattern, path))
        })
    }

    /// Whether a server might take this path for its GraphQL endpoint, as it might `/GraphQL/`.
    pub fn could_be_graphql(&self, path: &str) -> bool {
        let starts = |pattern: &String| {
            matches_path(&format!("{}*", pattern.to_ascii_lowercase()), &path.to_ascii_lowercase())
        };
        self.graphql.is_some() && self.paths.as_ref().is_none_or(|list| list.iter().any(starts))
    }
}

fn matches_path(pattern: &str, path: &str) -> bool {
    let Some((before, (_, after))) =
        pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return matches_wildcards(pattern, path);
    };
    let Some(rest) = path.strip_prefix(before) else { return false };
    let (segment, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    !segment.is_empty() && !segment.contains('%') && matches_path(after, rest)
}

/// The one spelling of a path: letters, digits and `-._~` are not escaped (RFC 3986, 6.2.2).
pub fn normal_path(path: &str) -> String {
    let mut parts = path.split('%');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |normal, part| {
        let decoded = part.split_at_checked(2).and_then(|(hex, rest)| {
            let byte = u8::from_str_radix(hex, 16).ok().filter(|_| !hex.starts_with('+'))?;
            (byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
                .then(|| format!("{}{rest}", char::from(byte)))
        });
        normal + &decoded.unwrap_or_else(|| format!("%{part}"))
    })
}

/// Whether a server might take it for another path than it seems to be.
pub fn is_ambiguous_path(path: &str) -> bool {
    let plain = path.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/");
    let has_stray_percent = plain
        .split('%')
        .skip(1)
        .any(|part| part.bytes().take(2).filter(u8::is_ascii_hexdigit).count() < 2);
    has_stray_percent
        || !plain.starts_with('/')
        || ["\\", ";", "//", "%5c", "%3b", "%3f", "%23", "%25", "%00"]
            .iter()
            .any(|odd| plain.contains(odd))
        || plain.split('/').any(|segment| segment == "." || segment == "..")
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = self.methods.iter().chain(&self.paths).flatten().map(String::as_str);
        let limits: Vec<_> = limits.chain(self.graphql.map(|_| "queries only")).collect();
        write!(f, "{} ({})", self.host, limits.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(path: &str) -> Route {
        Route::new("a.test".parse().unwrap(), &["GET"], Some(path))
    }

    #[test]
    fn a_path_cannot_climb_out_of_its_pattern() {
        assert!(route("/public/*").has_path("/public/@scope%2fname/1.0.tgz"));
        for path in [
            "/private",
            "/public/../x",
            "/public/%2E%2e%2fx",
            "/public/..;/x",
            "/public/%252e",
            "/public/%u002e",
        ] {
            assert!(!route("/public/*").has_path(path), "{path}");
        }
    }

    #[test]
    fn a_name_in_braces_is_one_segment() {
        assert!(route("/{owner}/{name}/refs").has_path("/o/r.git/refs"));
        for path in ["/o/refs", "/o/r/x/refs", "/o/r%2fx/refs"] {
            assert!(!route("/{owner}/{name}/refs").has_path(path), "{path}");
        }
    }

    #[test]
    fn only_needless_escapes_go() {
        assert_eq!(normal_path("/graphq%6c/a%2fb%20%"), "/graphql/a%2fb%20%");
    }
}
