//! Checks that a bundle is, byte for byte, what a trusted repository has published.
//!
//! Any folder can claim an origin, so the repository itself is asked. Only its commits and trees
//! are fetched, since a file's id is enough to compare it. The result is kept for that digest.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use skillcage_base::{
    Places, RealDisk, lock_dir, make_private_dir, real_path, replace_private_file, sha256_hex,
};
use skillcage_git::{Git, blob_id};
use skillcage_policy::TrustedSource;
use skillcage_skill::{Bundle, BundleEntry};

use crate::provenance::Claim;
use crate::variables::unconfined_env;

const TRUSTED_REF: &str = "refs/trusted";
const FETCH_PATIENCE: Duration = Duration::from_secs(30);
/// Each call would otherwise wait for a server that is down.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(60);

/// By path, the id that git gives each file's content or link's target.
type BlobIds = BTreeMap<PathBuf, String>;

/// One bundle, with the repository that it claims to come from.
pub(crate) struct Verification<'a> {
    pub source: &'a TrustedSource,
    pub claim: &'a Claim,
    pub bundle: &'a Bundle,
    pub digest: &'a str,
    pub places: &'a Places,
}

impl Verification<'_> {
    /// The error says why the bundle does not count as that repository's.
    pub(crate) fn run(&self) -> Result<(), String> {
        let TrustedSource { branch, signers, .. } = self.source;
        let key = serde_json::json!([self.claim.address, branch, signers, self.digest]).to_string();
        let dir = self.places.state_dir().join("sources");
        if self.places.is_in_checkout(&dir, &RealDisk) && self.places.project != self.places.home {
            return Err(format!(
                "{} lies in the project, so no source can be verified",
                dir.display()
            ));
        }
        let passed = dir.join(sha256_hex(key.as_bytes()));
        let failed = passed.with_extension("failed");
        if passed.exists() {
            return Ok(());
        }
        let _alone = lock_dir(&dir).map_err(|error| error.to_string())?;
        let age = failed
            .metadata()
            .and_then(|found| found.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if passed.exists() {
            return Ok(());
        } else if age.is_some_and(|age| age < FAILURE_KEPT_FOR) {
            return Err(std::fs::read_to_string(&failed).unwrap_or_default());
        }
        let mirror = dir.join(sha256_hex(self.claim.address.as_bytes())).with_extension("git");
        match self.published_commit(&mirror) {
            Ok(commit) => {
                replace_private_file(&passed, commit.as_bytes()).map_err(|error| error.to_string())
            }
            Err(cause) => {
                let cause =
                    format!("it is not approved as part of {}: {cause}", self.claim.shown());
                let _ = replace_private_file(&failed, cause.as_bytes());
                Err(cause)
            }
        }
    }

    fn published_commit(&self, mirror: &Path) -> io::Result<String> {
        let (git, files) = (Git::at(mirror), self.files()?);
        make_private_dir(mirror)?;
        git.run(&["init", "--quiet", "--bare", "--template="], b"")?;
        git.run(&["config", "--", "remote.origin.url", &self.claim.address], b"")?;
        self.check_address(mirror)?;
        self.fetch(mirror)?;
        // A host also serves the commits of forks and pull requests, so the branch must hold it.
        let is_on_branch = |commit: &&String| {
            commit.bytes().all(|byte| byte.is_ascii_hexdigit())
                && git.run(&["merge-base", "--is-ancestor", commit, TRUSTED_REF], b"").is_ok()
        };
        let newest = git.text(&["rev-parse", TRUSTED_REF], "")?.trim().to_owned();
        let mut cause = "its files differ from those on the trusted branch".to_owned();
        for commit in self.claim.commit.iter().filter(is_on_branch).chain([&newest]) {
            if !has_folder_with(&files_of(&git, commit)?, &files, &self.bundle.root) {
                continue;
            } else if self.source.signers.is_empty() || self.is_signed(&git, mirror, commit)? {
                return Ok(commit.clone());
            }
            cause = format!("the commit {commit} is not signed by a listed key");
        }
        Err(io::Error::other(cause))
    }

    /// A git command with the user's own settings, which hold the sign-in for a private repository.
    fn users_git(&self, mirror: &Path) -> Command {
        let mut git = Command::new("git");
        git.args(["-c", "core.hooksPath=/dev/null"])
            .env_clear()
            .envs(unconfined_env(self.places))
            .envs([("GIT_ALLOW_PROTOCOL", "file:https:ssh"), ("GIT_TERMINAL_PROMPT", "0")])
            .env("GIT_DIR", mirror)
            .current_dir("/")
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        git
    }

    /// `insteadOf` may turn HTTPS into SSH, but must not lead to a repository that is not trusted.
    fn check_address(&self, mirror: &Path) -> io::Result<()> {
        let used =
            self.users_git(mirror).args(["ls-remote", "--get-url", "origin"]).output()?.stdout;
        if self.source.repositories.matches(String::from_utf8_lossy(&used).trim_end()) {
            return Ok(());
        }
        Err(io::Error::other("git's `insteadOf` setting leads to a repository that is not trusted"))
    }

    fn fetch(&self, mirror: &Path) -> io::Result<()> {
        let branch =
            self.source.branch.as_ref().map_or("HEAD".into(), |name| format!("refs/heads/{name}"));
        let mut fetch = self
            .users_git(mirror)
            .args(["fetch", "--quiet", "--no-tags", "--no-auto-gc", "--filter=blob:none"])
            .args(["origin", &format!("+{branch}:{TRUSTED_REF}")])
            .stdout(Stdio::null())
            .spawn()?;
        let started = Instant::now();
        while fetch.try_wait()?.is_none() {
            if started.elapsed() > FETCH_PATIENCE {
                fetch.kill()?;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        match fetch.wait()?.success() {
            true => Ok(()),
            false => {
                Err(io::Error::other(format!("git cannot fetch its {branch} over HTTPS or SSH")))
            }
        }
    }

    fn files(&self) -> io::Result<BlobIds> {
        let bundle = self.bundle;
        let mut files = BlobIds::new();
        for (path, entry) in bundle.pinned_entries() {
            let content = match entry {
                BundleEntry::File { .. } => bundle.read(path).map_err(io::Error::other)?,
                BundleEntry::Link(target)
                    if real_path(&bundle.root.join(path)).starts_with(&bundle.root) =>
                {
                    target.as_os_str().as_bytes().to_vec()
                }
                BundleEntry::Link(_) => {
                    return Err(io::Error::other(format!(
                        "the link {} leads out of it",
                        path.display()
                    )));
                }
            };
            files.insert(path.clone(), blob_id(&content));
        }
        Ok(files)
    }

    fn is_signed(&self, git: &Git, mirror: &Path, commit: &str) -> io::Result<bool> {
        let list = mirror.join("allowed-signers");
        std::fs::write(
            &list,
            String::from_iter(self.source.signers.iter().map(|key| format!("* {key}\n"))),
        )?;
        // git would check any other kind of signature against the user's own key ring.
        let settings = [
            format!("gpg.ssh.allowedSignersFile={}", list.display()),
            "gpg.minTrustLevel=fully".into(),
            "gpg.openpgp.program=false".into(),
            "gpg.x509.program=false".into(),
        ];
        let flags = settings.iter().flat_map(|setting| ["-c", setting]);
        Ok(git.run(&Vec::from_iter(flags.chain(["verify-commit", commit])), b"").is_ok())
    }
}

fn files_of(git: &Git, commit: &str) -> io::Result<BlobIds> {
    let listing = git.run(&["ls-tree", "-r", "-z", commit], b"")?;
    let file = |line: &[u8]| {
        let (facts, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        let id = std::str::from_utf8(facts).ok()?.split_once(" blob ")?.1.to_owned();
        Some((std::ffi::OsStr::from_bytes(&path[1..]).into(), id))
    };
    Ok(listing.split(|byte| *byte == 0).filter_map(file).collect())
}

/// Whether a folder of `published` holds just these `files`. A bundle that is one command's file has no folder of its own.
fn has_folder_with(published: &BlobIds, files: &BlobIds, root: &Path) -> bool {
    let Some((first, first_id)) = files.first_key_value() else { return false };
    let is_lone_file = files.len() == 1
        && root.join(first).extension().is_some_and(|end| end == "md")
        && !first.ends_with("SKILL.md");
    let holds_just_these = |folder: &Path| {
        let below = published
            .range(folder.to_owned()..)
            .map_while(|(path, id)| Some((path.strip_prefix(folder).ok()?, id)));
        below
            .filter(|(path, _)| Bundle::is_pinned(path))
            .eq(files.iter().map(|(path, id)| (path.as_path(), id)))
    };
    let copies = published.iter().filter(|(path, id)| *id == first_id && path.ends_with(first));
    let mut folders = copies.filter_map(|(path, _)| path.ancestors().nth(first.iter().count()));
    folders.any(|folder| is_lone_file || holds_just_these(folder))
}
