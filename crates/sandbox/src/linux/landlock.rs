//! Landlock: the rules of the jobs, and the wider ones of the supervisor.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr,
    Scope,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::sys;
use super::view::{Layout, Shown};
use skillcage_files::Access;
use skillcage_grants::PathPattern;
use skillcage_grants::system::{self, DEVICES, PROGRAM_TREES, TEMP_DIRS};

pub(super) const ABI_WITH_TRUNCATE: u32 = 3;
const ABI_WITH_TCP: u32 = 4;
pub(super) const ABI_WITH_SIGNALS: u32 = 6;
/// Where private data is usually kept among programs. The supervisor checks each file.
const DATA_IN_PROGRAM_TREES: &[&str] =
    &["/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src", "/usr/local/var"];

/// The newest ABI that the kernel has and `limit` allows. Zero means no Landlock.
pub(super) fn abi(limit: Option<u32>) -> u32 {
    sys::landlock_abi().min(limit.unwrap_or(u32::MAX))
}

/// The paths below which a job can open files without the supervisor's help. They are kept as
/// bytes, since this is asked on every open.
#[derive(Default)]
pub(super) struct Covered(HashSet<Vec<u8>>);

impl Covered {
    fn insert(&mut self, path: &Path) {
        self.0.insert(path.components().collect::<PathBuf>().into_os_string().into_encoded_bytes());
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        let mut above = path.as_os_str().as_bytes();
        while !self.0.contains(above) {
            match above.iter().rposition(|&byte| byte == b'/') {
                Some(slash) if above.len() > 1 => above = above.split_at(slash.max(1)).0,
                _ => return false,
            }
        }
        true
    }

    pub(super) fn remove_tree(&mut self, tree: &Path) {
        self.0.retain(|granted| !Path::new(OsStr::from_bytes(granted)).starts_with(tree));
    }
}

struct RulesetBuilder {
    ruleset: OwnedFd,
    handled: BitFlags<AccessFs>,
}

impl RulesetBuilder {
    fn new(abi: u32, ruleset: Ruleset) -> io::Result<Self> {
        let handled = AccessFs::from_all(match abi {
            ..=2 => ABI::V2,
            3 | 4 => ABI::V3,
            _ => ABI::V5,
        });
        let created = ruleset.handle_access(handled).and_then(Ruleset::create);
        let ruleset: Option<OwnedFd> = created.map_err(io::Error::other)?.into();
        Ok(Self { ruleset: ruleset.ok_or(io::ErrorKind::Unsupported)?, handled })
    }

    /// Grants nothing for a path that is missing or has a link in it.
    fn grant(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> io::Result<bool> {
        let open = |flags| {
            openat2(
                CWD,
                path,
                flags | OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
                ResolveFlags::NO_SYMLINKS,
            )
        };
        let (handle, rights) = match open(OFlags::DIRECTORY) {
            Err(Errno::NOTDIR) => (open(OFlags::empty()), rights & AccessFs::from_file(ABI::V5)),
            handle => (handle, rights),
        };
        let Ok(handle) = handle else { return Ok(false) };
        let rights = (rights & self.handled).bits();
        if rights != 0 {
            sys::landlock_grant(self.ruleset.as_fd(), handle.as_fd(), rights)?;
        }
        Ok(true)
    }

    /// Writes there go to an overlay or to the skill's own folders, so all of them are granted.
    fn grant_private_view(
        &mut self,
        view: &Layout,
        holes: &BTreeSet<PathBuf>,
        covered: &mut Covered,
    ) -> io::Result<()> {
        let writable =
            view.trees.iter().filter(|(_, shown)| **shown != Shown::ReadOnly).map(|(tree, _)| tree);
        for tree in writable.chain(&view.own) {
            self.grant(tree, write_rights() & !read_rights())?;
        }
        // The mount refuses it. Without this right, Landlock looks for it up to the root at each open.
        for (tree, _) in view.trees.iter().filter(|(_, shown)| **shown == Shown::ReadOnly) {
            self.grant(tree, AccessFs::Truncate.into())?;
        }
        // An own folder that has a tree of the system's below it is only a folder above a grant.
        let is_plain =
            |own: &&PathBuf| !system::trees().any(|tree| Path::new(tree).starts_with(own));
        view.own.iter().filter(is_plain).try_for_each(|own| self.grant_around(own, holes, covered))
    }

    /// Landlock cannot subtract, so a tree with holes is granted as the siblings of each hole.
    fn grant_around(
        &mut self,
        path: &Path,
        holes: &BTreeSet<PathBuf>,
        covered: &mut Covered,
    ) -> io::Result<()> {
        let mut pending = vec![path.to_owned()];
        while let Some(path) = pending.pop() {
            match holes
                .range::<Path, _>((
                    std::ops::Bound::Included(path.as_path()),
                    std::ops::Bound::Unbounded,
                ))
                .next()
            {
                Some(hole) if *hole == path => {}
                Some(hole) if hole.starts_with(&path) => {
                    // The supervisor can open the other files, but cannot start a program.
                    let needs_rule = |entry: &std::fs::DirEntry| {
                        entry.file_type().is_ok_and(|kind| {
                            kind.is_dir()
                                || (kind.is_file()
                                    && entry.metadata().is_ok_and(|file| file.mode() & 0o111 != 0))
                        })
                    };
                    pending.extend(
                        path.read_dir()
                            .into_iter()
                            .flatten()
                            .flatten()
                            .filter(needs_rule)
                            .map(|entry| entry.path()),
                    );
                }
                _ if self.grant(&path, read_rights())? => covered.insert(&path),
                _ => {}
            }
        }
        Ok(())
    }
}

fn strict_ruleset() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn read_rights() -> BitFlags<AccessFs> {
    AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir
}

fn write_rights() -> BitFlags<AccessFs> {
    AccessFs::from_all(ABI::V3) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
}

fn device_rights() -> BitFlags<AccessFs> {
    AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev
}

pub(super) fn job_ruleset(
    abi: u32,
    access: &Access,
    view: Option<&Layout>,
) -> io::Result<(OwnedFd, Covered)> {
    let mut ruleset = strict_ruleset();
    // seccomp already stops these. Landlock is the second check.
    if abi >= ABI_WITH_TCP && view.is_none() {
        ruleset = ruleset
            .handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)
            .map_err(io::Error::other)?;
    }
    if abi >= ABI_WITH_SIGNALS {
        ruleset =
            ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket).map_err(io::Error::other)?;
    }
    let mut builder = RulesetBuilder::new(abi, ruleset)?;
    let mut covered = Covered::default();
    let rules = &access.rules;

    let closed_credentials =
        rules.credentials.iter().filter(|path| rules.is_closed_credential(path, &rules.allow_read));
    let mut holes: BTreeSet<_> = view.map_or_else(
        || access.closed_paths().chain(&rules.never_granted).cloned().collect(),
        |view| view.holes.clone(),
    );
    let is_closed = |tree: &Path, holes: &BTreeSet<PathBuf>| {
        tree.ancestors().any(|above| holes.contains(above))
    };
    let trees: Vec<_> = rules.readable_trees().filter(|tree| !is_closed(tree, &holes)).collect();
    let system =
        PROGRAM_TREES.iter().map(Path::new).chain(rules.system.iter().map(PathBuf::as_path));
    let system: Vec<_> = system.filter(|tree| !is_closed(tree, &holes)).collect();

    // Whatever is granted, the supervisor keeps the say over other processes' files.
    holes.extend(closed_credentials.filter(|_| view.is_none()).cloned().chain(["/proc".into()]));
    for tree in trees.into_iter().filter(|tree| !tree.starts_with("/proc")) {
        builder.grant_around(tree, &holes, &mut covered)?;
    }
    if let Some(view) = view {
        builder.grant_private_view(view, &holes, &mut covered)?;
    }
    if let Some(project) = &rules.project {
        builder.grant(project, AccessFs::ReadDir.into())?;
    }
    holes.extend(DATA_IN_PROGRAM_TREES.iter().map(PathBuf::from).chain([rules.home.clone()]));
    for tree in system {
        builder.grant_around(tree, &holes, &mut covered)?;
    }
    if view.is_some_and(|view| view.has_unchecked_reads) {
        // All that is closed has a stand-in, and all that is not granted is missing.
        builder.grant(Path::new("/"), AccessFs::ReadFile | AccessFs::ReadDir)?;
    }
    for (path, rights) in DEVICES
        .iter()
        .map(|device| (Path::new(device), device_rights()))
        .chain(access.private.iter().map(|dir| (dir.as_path(), write_rights())))
    {
        builder.grant(path, rights)?;
        covered.insert(path);
    }
    Ok((builder.ruleset, covered))
}

/// All that the supervisor may have to touch. A fault in it reaches no other file, and changes none of the user's.
pub(super) fn supervisor_ruleset(abi: u32, access: &Access) -> io::Result<OwnedFd> {
    let mut builder = RulesetBuilder::new(abi, strict_ruleset())?;
    let rules = &access.rules;
    let existing_dir =
        |path: &'_ Path| path.ancestors().find(|dir| dir.is_dir()).unwrap_or(path).to_owned();

    let globbed = rules.allow_read.iter().chain(&rules.allow_write).map(PathPattern::base);
    for tree in rules
        .readable_trees()
        .chain(rules.system.iter().map(PathBuf::as_path))
        .chain(system::trees().map(|tree| -> &Path { Path::new(tree) }))
    {
        builder.grant(tree, read_rights())?;
    }
    for base in globbed {
        builder.grant(&existing_dir(base), read_rights())?;
    }
    for device in DEVICES.iter().chain(&["/dev/ptmx", "/dev/pts"]) {
        builder.grant(Path::new(device), device_rights())?;
    }
    // It lists the skill's own folders there, once its caller has found them to be so.
    for dir in TEMP_DIRS {
        builder.grant(Path::new(dir), AccessFs::ReadDir.into())?;
    }
    for dir in &access.private {
        builder.grant(dir, write_rights())?;
    }
    Ok(builder.ruleset)
}
