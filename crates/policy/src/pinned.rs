//! The grants that an approval holds.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skillcage_skill::Places;

use crate::layers::Overrides;

/// As in a policy's `allow`: paths are absolute, under `~`, or relative to the project's root.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is the policy key of the same name")]
pub struct PinnedGrants {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: Vec<String>,
    pub env: Vec<String>,
    pub grants: Vec<String>,
    /// The timeout.
    pub seconds: Option<f64>,
}

impl PinnedGrants {
    /// The flags, in a form that means the same from any directory and for any user.
    pub fn from_flags(flags: &Overrides, is_for_project: bool, places: &Places) -> Self {
        let portable = |path: &String| {
            let absolute = places.cwd.join(path);
            match (absolute.strip_prefix(&places.project), absolute.strip_prefix(&places.home)) {
                _ if path.starts_with('~') => path.clone(),
                (Ok(relative), _)
                    if places.is_grantable(&places.project)
                        && (is_for_project || !path.starts_with('/')) =>
                {
                    Path::new(".").join(relative).display().to_string()
                }
                (_, Ok(relative)) => format!("~/{}", relative.display()),
                _ => absolute.display().to_string(),
            }
        };
        Self {
            read: flags.allow_read.iter().map(portable).collect(),
            write: flags.allow_write.iter().map(portable).collect(),
            network: flags.allow_net.clone(),
            env: flags.allow_env.clone(),
            grants: flags.grants.clone(),
            seconds: flags.timeout_seconds,
        }
    }
}

/// As flags.
impl fmt::Display for PinnedGrants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("allow-read", &self.read),
            ("allow-write", &self.write),
            ("allow-net", &self.network),
            ("allow-env", &self.env),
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
