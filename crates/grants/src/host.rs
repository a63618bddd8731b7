//! Which hosts and ports are granted.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a rule without a port grants.
pub const WEB_PORTS: [u16; 2] = [80, 443];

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

    pub(crate) fn host(&self) -> &str {
        &self.host
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.port
    }

    /// Whether it spells out a port that is not one of the web's.
    pub fn names_other_port(&self) -> bool {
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
