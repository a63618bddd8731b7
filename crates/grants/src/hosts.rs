//! The network grants and denials of a run.

use serde::{Deserialize, Serialize};
use std::net::IpAddr;

use crate::host::HostRule;
use crate::route::Route;

/// The grants and denials of a run. A denial without a port is for every port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostRules {
    /// What is granted whole.
    pub allow: Vec<HostRule>,
    /// What is granted in part.
    pub routes: Vec<Route>,
    /// What is denied, each with the rule's text and place.
    pub deny: Vec<(HostRule, String)>,
    /// Whether a person is asked about other hosts.
    pub asks: bool,
}

/// The host and port of a URL. `None` if it has none, or has a user.
pub fn target_of(url: &str) -> Option<(String, u16)> {
    let url = url.parse::<http::Uri>().ok()?;
    let authority = url.authority().filter(|authority| !authority.as_str().contains('@'))?;
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    Some((host, authority.port_u16().unwrap_or(443)))
}

impl HostRules {
    /// The deny rule that closes this host, if one does.
    pub fn denial(&self, host: &str, port: Option<u16>) -> Option<&str> {
        let applies = |rule: &HostRule| {
            rule.matches_host(host) && (rule.port().is_none_or(|own| Some(own) == port))
        };
        self.deny.iter().find(|(rule, _)| applies(rule)).map(|(_, text)| text.as_str())
    }

    /// Whether the host may be reached on that port, or on some port.
    pub fn allows(&self, host: &str, port: Option<u16>) -> bool {
        self.denial(host, port).is_none() && self.reachable().any(|rule| rule.grants(host, port))
    }

    /// Whether a connection to it goes to the proxy, which may yet have to ask.
    pub fn may_connect(&self, host: &str, port: Option<u16>) -> bool {
        let is_local = host.parse().map_or(
            !host.contains('.') || host.ends_with(".localhost") || host.ends_with(".arpa"),
            |address: IpAddr| address.is_loopback() || address.is_unspecified(),
        );
        self.allows(host, port) || (self.asks && !is_local && self.denial(host, port).is_none())
    }

    /// Whether a sandbox with these rules has a proxy.
    pub fn needs_proxy(&self) -> bool {
        self.asks || self.reachable().next().is_some()
    }

    /// The granted names that have no wildcard.
    pub fn exact_names(&self) -> impl Iterator<Item = &str> {
        self.reachable()
            .map(HostRule::host)
            .filter(|host| !host.contains('*') && host.parse::<IpAddr>().is_err())
    }

    /// Whether another program may fetch this URL. An error holds the rule that denies it.
    pub fn allows_url(&self, url: &str) -> Result<bool, &str> {
        let Some((host, port)) = target_of(url) else { return Ok(false) };
        // Nothing here checks where it resolves, so an address in any spelling must be named.
        let is_name = host.rsplit_once('.').is_some_and(|(_, top)| {
            top.starts_with(|c: char| c.is_ascii_alphabetic()) && top != "localhost"
        });
        self.denial(&host, Some(port))
            .map_or(Ok(self.allows_whole(&host, port) && (is_name || self.names(&host, port))), Err)
    }

    /// The hosts that are granted, whole or in part.
    pub fn reachable(&self) -> impl Iterator<Item = &HostRule> {
        self.allow.iter().chain(self.routes.iter().map(|route| &route.host))
    }

    /// Each grant, for people.
    pub fn described(&self) -> Vec<String> {
        self.allow
            .iter()
            .map(ToString::to_string)
            .chain(self.routes.iter().map(ToString::to_string))
            .collect()
    }

    /// Whether every request to the host is granted.
    pub fn allows_whole(&self, host: &str, port: u16) -> bool {
        self.allow.iter().any(|rule| rule.grants(host, Some(port)))
    }

    /// Whether a grant spells out this host, with no wildcard.
    pub fn names(&self, host: &str, port: u16) -> bool {
        self.reachable().any(|rule| rule.host() == host && rule.grants(host, Some(port)))
    }
}
