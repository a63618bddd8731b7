//! What someone asks to have granted: in a policy, in an approval or on the command line.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skillcage_base::{Places, strip_home};

use crate::rule::Layer;

/// What the user gives on the command line.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "each is the flag of the same name")]
pub struct Overrides {
    /// A preset's name or a file.
    pub policy: Option<String>,
    pub timeout_seconds: Option<f64>,
    pub allow_read: Vec<String>,
    pub allow_write: Vec<String>,
    pub allow_net: Vec<String>,
    pub allow_download: Vec<String>,
    pub allow_env: Vec<String>,
    pub grants: Vec<String>,
    pub allow_socket: Vec<String>,
    pub allow_command: Vec<String>,
}

impl Overrides {
    /// What these flags ask for. Its paths are relative to the current directory.
    pub(crate) fn request(&self) -> Request {
        Request {
            read: self.allow_read.clone(),
            write: self.allow_write.clone(),
            network: self.allow_net.clone(),
            download: self.allow_download.clone(),
            env: self.allow_env.clone(),
            grants: self.grants.clone(),
            sockets: self.allow_socket.clone(),
            commands: self.allow_command.clone(),
            seconds: self.timeout_seconds,
        }
    }
}

/// The grants that are asked for, as in a policy's `allow`: paths are absolute, under `~`, or relative to the project's root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is the policy key of the same name")]
pub struct Request {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub download: Vec<String>,
    pub env: Vec<String>,
    pub grants: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// The timeout.
    pub seconds: Option<f64>,
}

/// One list of a [`Request`], or of a ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum List {
    Read,
    Write,
    Network,
    Env,
    Grants,
}

impl List {
    pub(crate) const ALL: [Self; 5] =
        [Self::Read, Self::Write, Self::Network, Self::Env, Self::Grants];

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Network => "network",
            Self::Env => "env",
            Self::Grants => "grants",
        }
    }
}

impl Request {
    pub(crate) fn list(&self, list: List) -> &[String] {
        match list {
            List::Read => &self.read,
            List::Write => &self.write,
            List::Network => &self.network,
            List::Env => &self.env,
            List::Grants => &self.grants,
        }
    }

    /// Joins two requests. The later timeout counts.
    #[must_use]
    pub fn with(mut self, later: Self) -> Self {
        let lists = [
            (&mut self.read, later.read),
            (&mut self.write, later.write),
            (&mut self.network, later.network),
            (&mut self.download, later.download),
            (&mut self.env, later.env),
            (&mut self.grants, later.grants),
            (&mut self.sockets, later.sockets),
            (&mut self.commands, later.commands),
        ];
        for (list, mut added) in lists {
            added.retain(|item| !list.contains(item));
            list.append(&mut added);
        }
        Self { seconds: later.seconds.or(self.seconds), ..self }
    }

    /// A request for these named grants.
    pub fn named(names: &[&str]) -> Self {
        Self { grants: names.iter().map(ToString::to_string).collect(), ..Self::default() }
    }

    /// Whether it asks for nothing that `other` does not spell out too.
    pub fn is_within(&self, other: &Self) -> bool {
        other.clone().with(self.clone()) == *other
    }

    /// What is left without the entries of `other`.
    #[must_use]
    pub fn without(mut self, other: &Self) -> Self {
        let lists = [
            (&mut self.read, &other.read),
            (&mut self.write, &other.write),
            (&mut self.network, &other.network),
            (&mut self.download, &other.download),
            (&mut self.env, &other.env),
            (&mut self.grants, &other.grants),
            (&mut self.sockets, &other.sockets),
            (&mut self.commands, &other.commands),
        ];
        for (list, removed) in lists {
            list.retain(|item| !removed.contains(item));
        }
        self
    }

    /// The flags as the lock of `layer` keeps them: the same from any directory and for any user.
    pub fn from_flags(flags: &Overrides, layer: Layer, places: &Places) -> Self {
        let portable = |path: &String| {
            let absolute = places.cwd.join(path);
            let is_about_project = places.granted_project().is_some()
                && (layer == Layer::Project || !path.starts_with('/'));
            match (absolute.strip_prefix(&places.project), absolute.strip_prefix(&places.home)) {
                _ if strip_home(Path::new(path)).is_some() => path.clone(),
                (Ok(relative), _) if is_about_project => {
                    Path::new(".").join(relative).display().to_string()
                }
                (_, Ok(relative)) => format!("~/{}", relative.display()),
                _ => absolute.display().to_string(),
            }
        };
        Self {
            read: flags.allow_read.iter().map(portable).collect(),
            write: flags.allow_write.iter().map(portable).collect(),
            sockets: flags.allow_socket.iter().map(portable).collect(),
            ..flags.request()
        }
    }
}

/// Writes the request as command-line flags.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("allow-read", &self.read),
            ("allow-write", &self.write),
            ("allow-net", &self.network),
            ("allow-download", &self.download),
            ("allow-env", &self.env),
            ("allow-socket", &self.sockets),
            ("allow-command", &self.commands),
            ("grant", &self.grants),
        ];
        let flags = lists
            .into_iter()
            .flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag} {value}")));
        let flags: Vec<_> =
            flags.chain(self.seconds.map(|seconds| format!("--timeout {seconds}"))).collect();
        f.write_str(&if flags.is_empty() { "no grants".into() } else { flags.join(" ") })
    }
}
