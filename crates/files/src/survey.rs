//! One walk before a run, to find what must be kept out of Landlock's grants.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use skillcage_base::{InputError, Last, real_path, resolve};
use skillcage_grants::secrets::{has_secret_name, is_local_secrets_folder, is_secrets_folder};
use skillcage_grants::system::PROGRAM_TREES;
use skillcage_grants::{DenyPattern, FileReason, FileRules, PathPattern};

use crate::imports::{imports_of, is_instructions_name, is_rules_folder};
use crate::large_folders::LargeFolders;
use crate::listings::{EntryType, Listing, Listings};
use crate::secrets::{Secrets, looks_secret};
use crate::wanted_files::WantedFiles;

/// Below this many directories a thread costs more than it saves.
const DIRECTORIES_PER_THREAD: usize = 32;

/// Past this many links behind links, every link counts as protected.
const MAX_LINK_ROUNDS: usize = 16;

/// What matches this name matches any.
const ANY_NAME: &str = "\u{1}";

#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// The project's secret files, and the files that links with such names lead to.
    pub secrets: BTreeSet<PathBuf>,
    /// What deny rules name, and directories that could not be listed.
    pub closed: BTreeSet<PathBuf>,
    /// Where the links that deny rules name lead.
    pub denied_targets: Vec<DenyPattern>,
    /// Where the links lead that rules against changes name.
    pub unchangeable_targets: Vec<DenyPattern>,
    /// A folder of the user's that can be entered and not listed, so that a link in it may hide a secret.
    unlistable: Option<PathBuf>,
    /// The project's files of instructions, which may import others.
    instructions: Vec<PathBuf>,
    /// What those import, where protected links lead, and each link on the way.
    pub protected_targets: BTreeSet<PathBuf>,
    /// The links in the project.
    pub links: Vec<PathBuf>,
    /// The files with a secret's name that are open, for their content.
    open_files: Vec<PathBuf>,
    /// The folders that belong to another user or group than this process.
    pub foreign_folders: Vec<PathBuf>,
    /// The git directories of the project's repositories, bare or not.
    pub git_dirs: Vec<PathBuf>,
    /// Whether it has passed over folders in which a secret may have been put since an earlier walk.
    pub is_partial: bool,
}

/// Gets each path before it is looked at, and whether that is a folder.
pub type BeforeLooking<'a> = &'a (dyn Fn(&Path, bool) + Sync);

struct Walk<'a> {
    rules: &'a FileRules,
    secrets: &'a Secrets,
    saved: &'a Listings,
    large: &'a LargeFolders,
    before_looking: BeforeLooking<'a>,
}

impl Survey {
    pub(crate) fn of(
        rules: &FileRules,
        secrets: &Secrets,
        before_looking: BeforeLooking<'_>,
    ) -> Result<Self, InputError> {
        let mut survey = Self::default();
        let mut roots: BTreeSet<&Path> = rules.project.as_deref().into_iter().collect();
        let system =
            PROGRAM_TREES.iter().map(Path::new).chain(rules.system.iter().map(PathBuf::as_path));
        let trees: Vec<_> =
            rules.readable_trees().chain(system.filter(|tree| !tree.is_symlink())).collect();
        for pattern in rules.deny_read.iter().map(|deny| &deny.pattern) {
            if pattern.is_tree() {
                survey.closed.insert(pattern.base().to_owned());
                continue;
            }
            roots.extend(trees.iter().copied().filter(|tree| tree.starts_with(pattern.base())));
            if trees.iter().any(|tree| pattern.base().starts_with(tree)) {
                roots.insert(pattern.base());
            }
        }
        let (denied, roots): (Vec<_>, Vec<_>) =
            roots.into_iter().partition(|root| rules.check_read_denials(root).is_err());
        survey.closed.extend(denied.into_iter().map(Path::to_owned));
        let is_outermost =
            |root: &&&Path| !roots.iter().any(|other| root.starts_with(other) && **root != *other);
        let mut level: Vec<PathBuf> = roots
            .iter()
            .filter(is_outermost)
            .filter(|root| root.is_dir())
            .map(|root| root.to_path_buf())
            .collect();
        let store = rules.listings.as_deref().zip(rules.project.as_deref());
        let saved = Listings::open(store, WantedFiles::of(rules));
        let large = LargeFolders::load(rules, &saved.wanted.key);
        let (began, mut listings, mut visited) = (SystemTime::now(), Vec::new(), Vec::new());
        let walk = Walk { rules, secrets, saved: &saved, large: &large, before_looking };
        while !level.is_empty() {
            let next = survey.visit_level(&walk, &level, &mut listings);
            visited.extend(std::mem::replace(&mut level, next));
        }
        saved.save(&listings);
        survey.is_partial = large.may_hide_secrets(rules);
        large.update(rules, began, &visited, survey.notable_folders(rules, &saved.wanted));
        if let Some(folder) = &survey.unlistable {
            let cause = format!("cannot be listed; run `chmod u+r {}`", folder.display());
            return Err(InputError::in_file(folder, cause));
        }
        survey.protected_targets =
            imports_of(std::mem::take(&mut survey.instructions), &rules.home)?;
        survey.protect_link_targets(rules);
        Ok(survey)
    }

    /// The folders in which a later walk must look again.
    fn notable_folders(
        &self,
        rules: &FileRules,
        wanted: &WantedFiles,
    ) -> impl Iterator<Item = PathBuf> {
        let is_notable = |link: &&PathBuf| {
            link.file_name().is_some_and(|name| wanted.has(name)) || rules.is_protected(link)
        };
        let files = self
            .secrets
            .iter()
            .chain(&self.closed)
            .chain(&self.open_files)
            .chain(&self.instructions);
        let folders =
            files.chain(self.links.iter().filter(is_notable)).filter_map(|path| path.parent());
        folders.map(Path::to_owned).chain(self.git_dirs.iter().cloned())
    }

    /// A protected link's target may hold further links, which are then protected too.
    fn protect_link_targets(&mut self, rules: &FileRules) {
        let mut links = std::mem::take(&mut self.links);
        for round in 0.. {
            let is_protected = |link: &mut PathBuf| {
                round >= MAX_LINK_ROUNDS
                    || rules.is_protected(link)
                    || link.ancestors().any(|above| self.protected_targets.contains(above))
            };
            let found: Vec<_> = links.extract_if(.., is_protected).collect();
            if found.is_empty() {
                return self.links.append(&mut links);
            }
            for link in found {
                let mut hops = Vec::new();
                let end = resolve(Path::new("/"), &link, Last::Follow, &mut |hop| {
                    hop.read_link().ok().inspect(|_| hops.push(hop.to_owned()))
                });
                // A skill that is linked to the project itself must still be able to write its results.
                let is_project =
                    |path: &PathBuf| rules.project.iter().any(|project| project.starts_with(path));
                self.protected_targets
                    .extend(hops.into_iter().chain(end).filter(|path| !is_project(path)));
                self.links.push(link);
            }
        }
    }

    fn visit_level(
        &mut self,
        walk: &Walk<'_>,
        dirs: &[PathBuf],
        listings: &mut Vec<Listing>,
    ) -> Vec<PathBuf> {
        let visit_all = |dirs: &[PathBuf]| {
            let (mut found, mut below) = (Self::default(), Vec::new());
            let listed = dirs.iter().filter_map(|dir| found.visit(walk, dir, &mut below));
            let listed: Vec<_> = listed.collect();
            (found, below, listed)
        };
        let parts = if dirs.len() < 2 * DIRECTORIES_PER_THREAD {
            vec![visit_all(dirs)]
        } else {
            let threads = std::thread::available_parallelism()
                .map_or(1, usize::from)
                .min(dirs.len() / DIRECTORIES_PER_THREAD);
            std::thread::scope(|scope| {
                let workers: Vec<_> = dirs
                    .chunks(dirs.len().div_ceil(threads))
                    .map(|part| scope.spawn(move || visit_all(part)))
                    .collect();
                workers
                    .into_iter()
                    .map(|worker| {
                        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    })
                    .collect()
            })
        };
        let mut next = Vec::new();
        for (found, below, listed) in parts {
            listings.extend(listed);
            self.secrets.extend(found.secrets);
            self.closed.extend(found.closed);
            self.denied_targets.extend(found.denied_targets);
            self.unchangeable_targets.extend(found.unchangeable_targets);
            self.unlistable = self.unlistable.take().or(found.unlistable);
            self.links.extend(found.links);
            self.instructions.extend(found.instructions);
            self.git_dirs.extend(found.git_dirs);
            self.foreign_folders.extend(found.foreign_folders);
            self.open_files.extend(found.open_files);
            next.extend(below);
        }
        next
    }

    /// Gives the listing, if there is one.
    fn visit(&mut self, walk: &Walk<'_>, dir: &Path, below: &mut Vec<PathBuf>) -> Option<Listing> {
        let Walk { rules, secrets, saved, large, before_looking } = walk;
        let is_gits = dir.iter().any(|name| name == ".git");
        if !is_gits || dir.ends_with(".git") {
            before_looking(dir, true);
        }
        let has_rules = rules.deny_read.iter().any(|deny| dir.starts_with(deny.pattern.base()));
        let in_project = rules.project.as_ref().and_then(|project| dir.strip_prefix(project).ok());
        let has_only_instructions = in_project.is_some_and(is_rules_folder);
        let needs_all = has_only_instructions
            || in_project.is_some_and(|relative| {
                let is_local = |name: &OsStr| is_local_secrets_folder(name.as_encoded_bytes());
                dir.iter().any(|name| is_secrets_folder(name.as_encoded_bytes()))
                    || (rules.with_own_folder(dir).iter().any(is_local)
                        && !relative.iter().any(|name| name == "site-packages"))
            })
            || (has_rules && rules.check_read_denials(&dir.join(ANY_NAME)).is_err());
        let Ok(listing) = (if needs_all { Listing::whole(dir) } else { saved.of(dir) }) else {
            let is_own = dir
                .metadata()
                .is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw());
            if in_project.is_some()
                && is_own
                && rustix::fs::access(dir, rustix::fs::Access::EXEC_OK).is_ok()
            {
                self.unlistable = Some(dir.to_owned());
            }
            self.closed.insert(dir.to_owned());
            return None;
        };
        if listing.is_foreign && in_project.is_some() {
            self.foreign_folders.push(dir.to_owned());
        }
        let has_folder = |wanted: &str| {
            listing.entries().any(|(kind, name)| kind == EntryType::Directory && name == wanted)
        };
        // A bare repository can have any name.
        if dir.ends_with(".git") || (has_folder("objects") && has_folder("refs")) {
            self.git_dirs.push(dir.to_owned());
        }
        let known_subfolders = large.in_place_of_subfolders(dir);
        // git's objects have no names of their own.
        let descends = |name: &OsStr| {
            known_subfolders.is_none()
                && !(name == "objects" && dir.ends_with(".git") && !has_rules)
        };
        for (kind, name) in listing.entries() {
            let path = dir.join(name);
            if has_only_instructions || (in_project.is_some() && is_instructions_name(name)) {
                self.instructions.push(path.clone());
            }
            // The folder is open, so only a name that some rule ends in can be closed.
            let may_be_denied = has_rules && (needs_all || saved.wanted.may_be_denied(name));
            if kind == EntryType::Link {
                self.follow(
                    walk,
                    &path,
                    may_be_denied.then(|| rules.check_read_denials(&path).err()).flatten(),
                );
            } else if may_be_denied && rules.check_read_denials(&path).is_err() {
                self.closed.insert(path);
            } else if kind == EntryType::Directory {
                if descends(name) {
                    below.push(path);
                }
            } else if rules.may_be_closed_by_name(&path) {
                before_looking(&path, false);
                if secrets.is_secret_at_start(rules, &path) {
                    self.secrets.insert(path);
                } else {
                    self.open_files.push(path);
                }
            }
        }
        below.extend(known_subfolders.into_iter().flatten());
        Some(listing)
    }

    /// A link's name says what its target is used as. `denial` is that of the link itself.
    fn follow(&mut self, walk: &Walk<'_>, link: &Path, denial: Option<FileReason>) {
        let Walk { rules, secrets, .. } = walk;
        let in_project = rules.in_project(link);
        if in_project {
            self.links.push(link.to_owned());
        }
        let target = std::cell::LazyCell::new(|| real_path(link));
        if looks_secret(rules, link)
            && !rules.is_named_by_read_grant(link)
            && !is_sample(&target)
            && !rules.is_named_by_read_grant(&target)
            && !secrets.is_committed(rules, &target)
        {
            self.secrets.insert(target.clone());
        }
        let name = link.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let unchangeable = rules.deny_write.iter().find(|deny| deny.closes(link));
        let lists = [
            (&rules.deny_read, denial, &mut self.denied_targets),
            (
                &rules.deny_write,
                unchangeable.map(|deny| FileReason::Rule(deny.rule.clone())),
                &mut self.unchangeable_targets,
            ),
        ];
        for (denials, own, found) in lists {
            if let Some(FileReason::Rule(rule)) = own {
                found.extend(
                    PathPattern::new(&target, "").map(|pattern| DenyPattern { pattern, rule }),
                );
            }
            for deny in denials.iter().filter(|deny| deny.pattern.mentions(name)) {
                let beyond = deny.pattern.through_link(link, &target).into_iter();
                found
                    .extend(beyond.map(|pattern| DenyPattern { pattern, rule: deny.rule.clone() }));
            }
        }
    }
}

/// `.env.example` and the like: named as a secret is, and yet none.
fn is_sample(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b".env") && !has_secret_name(name)
}
