//! The settings that `git-write` may change. Any other could start a program, or send a push elsewhere.

use std::collections::HashSet;
use std::path::Path;

use skillcage_base::real_path;
use skillcage_files::Access;
use skillcage_git::{ConfigFile, Repository, Setting};

/// The settings whose values are only ever words or numbers to git.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "advice.*", "branch.*.description", "branch.*.merge", "branch.*.rebase", "branch.*.vscode-merge-base", "color.*",
    "core.autocrlf", "core.eol", "core.quotepath", "init.defaultbranch", "lfs.repositoryformatversion", "merge.conflictstyle",
    "pull.ff", "pull.rebase", "push.autosetupremote", "remote.*.tagopt", "rerere.enabled", "submodule.*.active",
    "submodule.active", "user.email", "user.name",
];
/// `git init` and `git clone` set these. In the user's repository they would change what its files mean.
#[rustfmt::skip]
const OF_A_NEW_REPOSITORY: &[&str] = &[
    "branch.*.remote", "core.bare", "core.filemode", "core.ignorecase", "core.logallrefupdates", "core.precomposeunicode",
    "core.repositoryformatversion", "core.sparsecheckout", "core.sparsecheckoutcone", "core.symlinks", "extensions.objectformat",
    "extensions.partialclone", "extensions.refstorage", "extensions.worktreeconfig", "index.sparse", "remote.*.partialclonefilter",
    "remote.*.promisor",
];
const NETWORK_SCHEMES: &[&str] = &["git://", "http://", "https://", "ssh://"];

struct SettingsCheck<'a> {
    access: &'a Access,
    repository: &'a Repository,
    is_new: bool,
    /// Whatever a branch may name as its remote.
    remotes: HashSet<&'a [u8]>,
}

/// `is_new` says that the call itself has made the repository.
pub(crate) fn objections_to_settings(
    old: &[u8],
    new: &[u8],
    repository: &Repository,
    is_new: bool,
    access: &Access,
) -> Vec<String> {
    // git cuts a name at a NUL, so one parser's harmless key can be another's.
    let has_control_bytes =
        new.iter().any(|byte| byte.is_ascii_control() && !b"\t\r\n".contains(byte));
    let is_readable =
        !has_control_bytes && ConfigFile::parse(Path::new("config"), new.to_vec()).is_ok();
    let (Ok(old), Ok(new), true) =
        (Setting::read_by_git(old), Setting::read_by_git(new), is_readable)
    else {
        return vec!["it leaves settings that cannot be read".into()];
    };
    let named = if is_new { &new } else { &old }.iter().filter(|one| one.is("remote", "url"));
    let remotes =
        named.filter_map(|one| one.subsection.as_deref()).chain([b".".as_slice()]).collect();
    let check = SettingsCheck { access, repository, is_new, remotes };
    // Of two values for one key the last counts, so their order matters too.
    let weighty = |settings: &[Setting]| -> Vec<Setting> {
        settings.iter().filter(|one| !check.is_harmless(one)).cloned().collect()
    };
    let (old, new) = (weighty(&old), weighty(&new));
    let shown = |one: &Setting| {
        String::from_utf8_lossy(&skillcage_git::without_tokens(&one.value)).into_owned()
    };
    let set = new
        .iter()
        .filter(|one| !old.contains(one))
        .map(|one| format!("it sets {} to {}", one.name(), shown(one)));
    let unset = old.iter().filter(|one| new.iter().all(|other| other.name() != one.name()));
    let mut objections: Vec<_> =
        set.chain(unset.map(|one| format!("it unsets {}", one.name()))).collect();
    if objections.is_empty() && old != new {
        objections.push("it drops or reorders settings".into());
    }
    objections
}

impl SettingsCheck<'_> {
    fn is_harmless(&self, setting: &Setting) -> bool {
        let middle = if setting.subsection.is_some() { "*." } else { "" };
        let name = format!("{}.{middle}{}", setting.section, setting.key);
        let is_listed = |list: &[&str]| {
            list.contains(&name.as_str())
                || list.contains(&format!("{}.*", setting.section).as_str())
        };
        let value = String::from_utf8_lossy(&setting.value);
        match name.as_str() {
            // A URL in the place of a remote's name would send the user's next push there.
            "branch.*.remote" | "branch.*.pushremote" => {
                self.remotes.contains(setting.value.as_slice())
            }
            "remote.*.fetch" => {
                let target = value.split_once(':').map(|(_, target)| target);
                target.is_some_and(|target| {
                    target.starts_with("refs/remotes/") || target.starts_with("refs/tags/")
                })
            }
            "remote.*.url" => self.is_new && self.is_foreign_repository(&value),
            "submodule.*.url" => self.is_foreign_repository(&value),
            "core.worktree" => self.is_new && self.is_submodules_folder(setting.path()),
            _ => is_listed(HARMLESS) || (self.is_new && is_listed(OF_A_NEW_REPOSITORY)),
        }
    }

    /// Whether the skill cannot have put hooks there, which a push would run.
    fn is_foreign_repository(&self, url: &str) -> bool {
        let rules = &self.access.rules;
        let local = Path::new(url.strip_prefix("file://").unwrap_or(url));
        if !local.is_absolute() {
            let is_like_scp = url.split_once(':').is_some_and(|(host, rest)| {
                host.contains('@') && !host.contains('/') && !rest.starts_with([':', '/'])
            });
            return !url.starts_with('-')
                && (is_like_scp || NETWORK_SCHEMES.iter().any(|scheme| url.starts_with(scheme)));
        }
        let real = real_path(local);
        self.access.may_read(&real).is_ok()
            && rules.data_dir.iter().all(|own| !real.starts_with(own))
    }

    fn is_submodules_folder(&self, relative: &Path) -> bool {
        let (git_dir, rules) = (&self.repository.git_dir, &self.access.rules);
        let folder = real_path(&git_dir.join(relative));
        !git_dir.ends_with(".git")
            && rules.in_project(&folder)
            && !rules.is_protected(&folder)
            && !rules.is_above_protected(&folder)
    }
}

/// `info/exclude` may only grow, since a pattern that goes could let a secret be committed.
pub(crate) fn objections_to_exclusions(old: &[u8], new: &[u8]) -> Vec<String> {
    let added = new
        .strip_prefix(old)
        .filter(|added| old.is_empty() || old.ends_with(b"\n") || added.starts_with(b"\n"));
    let only_adds = added.is_some_and(|added| {
        added.split(|&byte| byte == b'\n').all(|line| !line.starts_with(b"!"))
    });
    if only_adds { Vec::new() } else { vec!["it makes git ignore less".into()] }
}
