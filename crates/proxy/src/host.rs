//! Which hosts and ports are granted.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::route::Route;

pub(crate) const WEB_PORTS: [u16; 2] = [80, 443];

/// `example.com`, `*.example.com`, `*` or an address, with an optional `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    host: String,
    port: Option<u16>,
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("`{text}` is not HOST, *.HOST or HOST:PORT");
        let (host, port) = match text
            .rsplit_once(':')
            .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
        {
            Some((host, port)) => {
                (host, Some(port.parse().ok().filter(|&port| port != 0).ok_or_else(invalid)?))
            }
            None => (text, None),
        };
        let host = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => return Ok(Self { host: address.to_canonical().to_string(), port }),
            Err(_) => host.trim_end_matches('.').to_ascii_lowercase(),
        };
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_*".contains(&byte))
        };
        if host.split('.').all(is_label) { Ok(Self { host, port }) } else { Err(invalid()) }
    }
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

impl HostRule {
    /// The narrowest rule that grants this host and port.
    pub fn for_target(host: &str, port: Option<u16>) -> Self {
        Self { host: host.to_owned(), port: port.filter(|port| !WEB_PORTS.contains(port)) }
    }

    /// Whether the host matches. A leading `*.` is any subdomain; any other `*` stays in its label.
    pub fn matches_host(&self, host: &str) -> bool {
        let (rule, depth_is_free) =
            self.host.strip_prefix("*.").map_or((self.host.as_str(), false), |rest| (rest, true));
        let (mut labels, mut patterns) = (host.rsplit('.'), rule.rsplit('.'));
        let is_match = patterns
            .all(|pattern| labels.next().is_some_and(|label| matches_wildcards(pattern, label)));
        self.host == "*" || (is_match && labels.next().is_some() == depth_is_free)
    }

    /// Whether it grants the host on that port, or on some port.
    pub fn grants(&self, host: &str, port: Option<u16>) -> bool {
        self.matches_host(host)
            && port
                .is_none_or(|port| self.port.map_or(WEB_PORTS.contains(&port), |own| own == port))
    }

    pub(crate) fn names_other_port(&self) -> bool {
        self.port.is_some_and(|port| !WEB_PORTS.contains(&port))
    }

    /// Whether it is sure to grant all that `other` grants.
    pub fn covers(&self, other: &Self) -> bool {
        let has_port =
            other.port.map_or(self.port.is_none(), |port| self.grants(&other.host, Some(port)));
        let keeps_depth =
            !other.host.starts_with('*') || self.host == "*" || self.host.starts_with("*.");
        self.matches_host(&other.host) && has_port && keeps_depth
    }
}

pub(crate) fn matches_wildcards(pattern: &str, label: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == label };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = label.strip_prefix(first).and_then(|label| label.strip_suffix(last));
    inner
        .and_then(|inner| {
            middle
                .split('*')
                .try_fold(inner, |left, part| left.split_once(part).map(|(_, after)| after))
        })
        .is_some()
}

/// The grants and denials of a run. A denial without a port is for every port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostRules {
    /// What is granted whole.
    pub allow: Vec<HostRule>,
    /// What is granted in part.
    pub routes: Vec<Route>,
    /// What is denied, each with the rule's text and place.
    pub deny: Vec<(HostRule, String)>,
}

impl HostRules {
    /// The deny rule that closes this host, if one does.
    pub fn denial(&self, host: &str, port: Option<u16>) -> Option<&str> {
        let applies =
            |rule: &HostRule| rule.matches_host(host) && (rule.port.is_none() || rule.port == port);
        self.deny.iter().find(|(rule, _)| applies(rule)).map(|(_, text)| text.as_str())
    }

    /// Whether the host may be reached on that port, or on some port.
    pub fn allows(&self, host: &str, port: Option<u16>) -> bool {
        self.denial(host, port).is_none() && self.reachable().any(|rule| rule.grants(host, port))
    }

    /// Whether another program may fetch this URL. An error holds the rule that denies it.
    pub fn allows_url(&self, url: &str) -> Result<bool, &str> {
        let url = url.parse::<hyper::Uri>().unwrap_or_default();
        let Some(authority) = url.authority().filter(|authority| !authority.as_str().contains('@'))
        else {
            return Ok(false);
        };
        let host =
            authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let port = authority.port_u16().unwrap_or(443);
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

    pub(crate) fn allows_whole(&self, host: &str, port: u16) -> bool {
        self.allow.iter().any(|rule| rule.grants(host, Some(port)))
    }

    /// Whether a grant spells out this host, with no wildcard.
    pub(crate) fn names(&self, host: &str, port: u16) -> bool {
        self.reachable().any(|rule| rule.host == host && rule.grants(host, Some(port)))
    }
}

#[cfg(test)]
mod tests {
    use super::HostRule;

    fn rule(text: &str) -> HostRule {
        text.parse().unwrap()
    }

    #[test]
    fn wildcards_keep_to_their_labels() {
        assert!(rule("*.Example.com.").grants("a.b.example.com", Some(443)));
        assert!(rule("api-*.example.com").grants("api-eu.example.com", None));
        for host in ["example.com", "badexample.com", "a.example.com.evil.test"] {
            assert!(!rule("*.example.com").grants(host, None), "{host}");
        }
    }

    #[test]
    fn no_port_means_the_web_ports() {
        assert!(!rule("example.com").grants("example.com", Some(22)));
        assert!(rule("[::1]:8080").grants("::1", Some(8080)));
        assert!(
            rule("*.a.test").covers(&rule("b.a.test:443"))
                && !rule("*.a.test").covers(&rule("b.a.test:22"))
        );
    }

    #[test]
    fn a_url_is_refused() {
        for text in ["https://example.com", "example.com/path", "a..b", "a:0", ""] {
            assert!(text.parse::<HostRule>().is_err(), "{text}");
        }
    }
}
