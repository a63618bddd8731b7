//! Grants that are limited to some methods and paths.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::host::{HostRule, matches_wildcards};

/// Some requests to a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// Where to.
    pub host: HostRule,
    /// Without a list, any method.
    pub methods: Option<Vec<String>>,
    /// `*` stands for any text. Without a list, any path.
    pub paths: Option<Vec<String>>,
    /// Makes these paths a GraphQL endpoint, which no other route then opens.
    pub graphql: Option<GraphqlAccess>,
}

/// What a GraphQL endpoint may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GraphqlAccess {
    /// No mutation or subscription.
    Queries,
}

impl Route {
    /// Whether it takes this method.
    pub fn has_method(&self, method: &str) -> bool {
        let is_listed =
            |list: &Vec<String>| list.iter().any(|own| own.eq_ignore_ascii_case(method));
        self.methods.as_ref().is_none_or(is_listed)
    }

    /// Whether it takes this path, however a server reads it.
    pub fn has_path(&self, path: &str) -> bool {
        self.paths.as_ref().is_none_or(|list| {
            !is_ambiguous(path) && list.iter().any(|pattern| matches_wildcards(pattern, path))
        })
    }
}

/// Whether a server might take it for another path than it seems to be.
fn is_ambiguous(path: &str) -> bool {
    let plain = path.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/");
    ["\\", ";", "//", "%5c", "%3b", "%3f", "%23", "%25", "%00"]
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
    use super::Route;

    #[test]
    fn a_path_cannot_climb_out_of_its_pattern() {
        let paths = Some(vec!["/public/*".into()]);
        let route = Route { host: "a.test".parse().unwrap(), methods: None, paths, graphql: None };
        assert!(route.has_path("/public/@scope%2fname/1.0.tgz"));
        for path in
            ["/private", "/public/../x", "/public/%2E%2e%2fx", "/public/..;/x", "/public/%252e"]
        {
            assert!(!route.has_path(path), "{path}");
        }
    }
}
