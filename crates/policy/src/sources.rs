//! The entries of `approve` and `block`, which name skills by their repository or their digest.

use skillcage_base::InputError;

use crate::document::DeclaredApproval;
use crate::document::DeclaredBlock;
use crate::document::LayerFile;
use crate::request::Request;
use crate::rule::{Source, matches_name};

const DIGEST_DIGITS: usize = 64;

/// An approval that stands in a policy.
#[derive(Clone, Debug)]
pub struct PolicyApproval {
    /// Where it is written.
    pub setting: Source,
    /// What it approves.
    pub approved: Approved,
    /// The grants that come with the approval.
    pub grants: Request,
}

/// What a policy approves.
#[derive(Clone, Debug)]
pub enum Approved {
    /// One version of the skill or plugin with this name.
    #[expect(missing_docs, reason = "the names say it all")]
    Version { name: String, digest: String },
    /// All that a repository has published.
    Source(TrustedSource),
}

/// Repositories whose skills are approved.
#[derive(Clone, Debug)]
pub struct TrustedSource {
    /// The pattern that names the repositories.
    pub repositories: RepositoryPattern,
    /// The branch that must hold the commit. Without one, it is the default branch.
    pub branch: Option<String>,
    /// SSH public keys. If there are any, one of them must have signed the commit.
    pub signers: Vec<String>,
}

/// Something that must not run, whatever approves it.
#[derive(Clone, Debug)]
pub struct Block {
    /// Where it is written.
    pub setting: Source,
    /// The reason that the user is shown.
    pub reason: Option<String>,
    digest: Option<String>,
    repositories: Option<RepositoryPattern>,
}

/// `HOST/PATH` or an absolute path, in which `*` stays within a name.
#[derive(Clone, Debug)]
pub struct RepositoryPattern(String);

/// The name of a repository, which is the same for each of its addresses. `None` if git might read the address in another way.
fn repository_name(address: &str) -> Option<String> {
    let address = address.trim_end_matches('/').trim_end_matches(".git");
    let (scheme, rest) = address.split_once("://").unwrap_or(("", address));
    let name = if rest.starts_with('/') && ["", "file"].contains(&scheme) {
        rest.to_owned()
    } else {
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, host) = authority.split_once('@').unwrap_or(("", authority));
        let is_plain_user = user.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        // Without a scheme, a colon starts the path, as in `git@host:owner/name`.
        let host = if scheme.is_empty() { host.replacen(':', "/", 1) } else { host.to_owned() };
        (is_plain_user && !user.starts_with('-'))
            .then(|| format!("{host}/{path}").trim_end_matches('/').to_lowercase())?
    };
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part)
            && !part.starts_with('-')
            && part.chars().all(|c| c.is_alphanumeric() || "-_.~+:* ".contains(c))
    };
    name.strip_prefix('/').unwrap_or(&name).split('/').all(is_plain).then_some(name)
}

impl RepositoryPattern {
    fn parse(text: &str, setting: &Source) -> Result<Self, InputError> {
        let has_host = |name: &String| {
            name.starts_with('/')
                || name
                    .split_once('/')
                    .is_some_and(|(host, _)| host.contains(['.', ':']) || text.contains(':'))
        };
        repository_name(text).filter(has_host).map(Self).ok_or_else(|| {
            setting.error(format!(
                "`{text}` is not a repository such as `github.com/acme/skills` or `github.com/acme/*`"
            ))
        })
    }

    /// Whether it names the repository at this address.
    pub fn matches(&self, address: &str) -> bool {
        repository_name(address).is_some_and(|name| {
            has_parts(&Vec::from_iter(self.0.split('/')), &Vec::from_iter(name.split('/')))
        })
    }

    /// Whether a block's pattern names this address. A block must also hold for an odd spelling, and on any port.
    fn may_match(&self, address: &str) -> bool {
        let (own, other) = (loose_parts(&self.0), loose_parts(address));
        self.matches(address) || has_parts(&own, &other)
    }
}

fn has_parts(pattern: &[impl AsRef<str>], name: &[impl AsRef<str>]) -> bool {
    pattern.len() == name.len()
        && pattern.iter().zip(name).all(|(own, part)| matches_name(own.as_ref(), part.as_ref()))
}

/// The host without its user and port, and then the folders, as a server would read them.
fn loose_parts(address: &str) -> Vec<String> {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let place = authority.rsplit('@').next().unwrap_or_default();
    let (host, after_host) = place.split_once(':').unwrap_or((place, ""));
    let first_folder = if after_host.parse::<u16>().is_ok() { "" } else { after_host };
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let whole = format!("{}/{first_folder}/{path}", host.trim_end_matches('.')).to_lowercase();
    let mut parts = Vec::new();
    for part in whole.trim_end_matches('/').trim_end_matches(".git").split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name.to_owned()),
        }
    }
    parts
}

/// Whether it is written as approvals and the log write the digest of a bundle.
pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|digits| {
        digits.len() == DIGEST_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

fn checked_digest(digest: &str, setting: &Source) -> Result<String, InputError> {
    let digest = digest.to_ascii_lowercase();
    if is_digest(&digest) {
        return Ok(digest);
    }
    Err(setting
        .error(format!("`{digest}` is not `sha256:` and {DIGEST_DIGITS} hexadecimal digits")))
}

/// The type and the key, without any comment.
fn checked_signer(key: &str, setting: &Source) -> Result<String, InputError> {
    match Vec::from_iter(key.split_whitespace()).as_slice() {
        [kind, key, ..]
            if ["ssh-", "ecdsa-", "sk-"].iter().any(|start| kind.starts_with(start))
                && key.starts_with("AAAA") =>
        {
            Ok(format!("{kind} {key}"))
        }
        _ => Err(setting.error("`signed-by` takes SSH public keys, such as `ssh-ed25519 AAAA…`")),
    }
}

/// The line of each entry, found by the digest or source that it names.
fn settings_of<'a>(
    file: &LayerFile,
    key: &str,
    entries: impl Iterator<Item = Option<&'a String>>,
) -> impl Iterator<Item = Source> {
    let texts: Vec<_> = entries.map(|text| text.cloned().unwrap_or_default()).collect();
    file.rules(&[key], &texts).into_iter().map(|rule| rule.source)
}

impl PolicyApproval {
    pub(crate) fn all_in(
        file: &LayerFile,
        entries: &[DeclaredApproval],
    ) -> Result<Vec<Self>, InputError> {
        let named = entries.iter().map(|entry| entry.digest.as_ref().or(entry.source.as_ref()));
        entries.iter().zip(settings_of(file, "approve", named)).map(Self::new).collect()
    }

    fn new((entry, setting): (&DeclaredApproval, Source)) -> Result<Self, InputError> {
        let approved = match entry {
            DeclaredApproval { signed_by: Some(keys), .. } if keys.is_empty() => {
                return Err(setting.error("`signed-by` lists no key"));
            }
            DeclaredApproval { source: Some(source), name: None, digest: None, .. } => {
                let signers = entry.signed_by.iter().flatten();
                Approved::Source(TrustedSource {
                    repositories: RepositoryPattern::parse(source, &setting)?,
                    branch: entry.branch.clone(),
                    signers: signers
                        .map(|key| checked_signer(key, &setting))
                        .collect::<Result<_, _>>()?,
                })
            }
            DeclaredApproval {
                name: Some(name),
                digest: Some(digest),
                source: None,
                branch: None,
                signed_by: None,
                ..
            } => {
                Approved::Version { name: name.clone(), digest: checked_digest(digest, &setting)? }
            }
            _ => {
                return Err(setting.error(
                    "an entry of `approve` has a `name` and a `digest`, or else a `source`, perhaps with `branch` and `signed-by`",
                ));
            }
        };
        Ok(Self { setting, approved, grants: entry.allow.clone() })
    }
}

impl Block {
    pub(crate) fn all_in(
        file: &LayerFile,
        entries: &[DeclaredBlock],
    ) -> Result<Vec<Self>, InputError> {
        let named = entries.iter().map(|entry| entry.digest.as_ref().or(entry.source.as_ref()));
        entries.iter().zip(settings_of(file, "block", named)).map(Self::new).collect()
    }

    fn new((entry, setting): (&DeclaredBlock, Source)) -> Result<Self, InputError> {
        if entry.digest.is_some() == entry.source.is_some() {
            return Err(setting.error("an entry of `block` has either a `digest` or a `source`"));
        }
        let repositories =
            entry.source.as_ref().map(|text| RepositoryPattern::parse(text, &setting));
        Ok(Self {
            digest: entry.digest.as_ref().map(|text| checked_digest(text, &setting)).transpose()?,
            repositories: repositories.transpose()?,
            reason: entry.reason.clone(),
            setting,
        })
    }

    /// The digest that it names, if it names one.
    pub fn digest(&self) -> Option<&str> {
        self.digest.as_deref()
    }

    /// Whether it names the repository at this address.
    pub fn names_repository(&self, address: &str) -> bool {
        self.repositories.as_ref().is_some_and(|pattern| pattern.may_match(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_holds_for_any_spelling() {
        let pattern = RepositoryPattern(repository_name("host.test/bad/*").unwrap());
        for address in [
            "ssh://git@host.test:22/bad/s.git",
            "https://a%40b@HOST.test.:443//bad/My%20Repo/",
            "git@host.test:/bad/s",
            "https://host.test/good/../%62ad/s",
        ] {
            assert!(pattern.may_match(address), "{address}");
        }
        for address in ["https://host.test/good/s", "https://host.test@other.test/bad/s"] {
            assert!(!pattern.may_match(address), "{address}");
        }
    }

    #[test]
    fn a_pattern_names_each_address_of_its_repositories_and_no_other() {
        let pattern = RepositoryPattern(repository_name("git.example.com/acme/*").unwrap());
        for address in [
            "https://git.example.com/acme/skills",
            "https://Git.Example.com/Acme/skills.git/",
            "https://user:token@git.example.com/acme/skills",
            "git@git.example.com:acme/skills.git",
            "ssh://git@git.example.com/acme/skills",
        ] {
            assert!(pattern.matches(address), "{address}");
        }
        for address in [
            "https://git.example.com/acme",
            "https://git.example.com/acme/..",
            "https://git.example.com/acme/a/../../other/b",
            "https://git.example.com/acme/%2e%2e",
            "https://git.example.com/acme-other/skills",
            "https://git.example.com.other.test/acme/skills",
            "https://git.example.com@other.test/acme/skills",
            "https://other.test#@git.example.com/acme/skills",
            "https://other.test\\@git.example.com/acme/skills",
            "-oProxyCommand@git.example.com:acme/skills",
            "/git.example.com/acme/skills",
        ] {
            assert!(!pattern.matches(address), "{address}");
        }
    }
}
