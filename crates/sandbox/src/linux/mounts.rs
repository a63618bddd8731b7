//! Builds the private view's root: read-only binds, and for a preview, overlays that take its change.
//!
//! The topmost lower layer of each overlay is a tmpfs that only this code fills. It holds every mount
//! point and stand-in, so nothing that lies in the real folder below can redirect a mount.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{CString, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change};
use skillcage_base::real_path;
use skillcage_files::{Entry, copy_file};
use skillcage_grants::SandboxSpec;
use skillcage_grants::system::DEVICES;

use super::own_home::Furnishing;
use super::sys;
use super::view::{Layout, Shown, inside, outside};
use crate::job::Setup;

/// Each one's root, with the folder that takes its changes.
type Overlays = Vec<(PathBuf, PathBuf)>;

pub(super) const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID;
const WRITABLE: u64 = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "fd/2"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
];

struct ViewBuilder<'a> {
    layout: &'a Layout,
    /// A tmpfs with the top layers, and the place of the new root.
    stage: PathBuf,
    overlays: Overlays,
    /// The folders that have been made in the top layers.
    made: RefCell<HashSet<OsString>>,
    /// The call's own folder, on the disk.
    call_dir: &'a Path,
}

/// What is left in hand of a view that has been entered.
#[derive(Default)]
pub(super) struct Entered {
    pub overlays: Overlays,
    /// A handle on each upper folder.
    pub uppers: Vec<OwnedFd>,
    /// The stand-in for `/etc/hosts`, if there is one.
    pub hosts_file: Option<File>,
}

/// Where a path of a live view is for the supervisor's parent: as it is shown, and where it can be made.
pub(super) fn places_in_stage(stage: &Path, relative: &Path) -> (PathBuf, PathBuf) {
    (stage.join("root").join(relative), stage.join("0").join(relative))
}

/// Makes the view this process's root.
pub(super) fn enter(layout: &Layout, spec: &SandboxSpec, setup: &Setup) -> io::Result<Entered> {
    let roots = layout
        .trees
        .iter()
        .filter(|(_, shown)| **shown == Shown::CopyOnWrite)
        .map(|(root, _)| root.clone());
    let roots = [PathBuf::from("/")].into_iter().chain(roots).enumerate();
    let stage = setup.mount_point.clone();
    // What lines that only read leave behind is of no use, and folders on a disk are slow to make.
    let scratch = if spec.only_reads { &stage } else { &setup.dir };
    let overlays =
        roots.map(|(index, root)| (root, scratch.join(format!("upper{index}")))).collect();
    let builder =
        ViewBuilder { layout, stage, overlays, made: RefCell::default(), call_dir: &setup.dir };
    // Nothing may reach the machine's own mounts, nor come from them later.
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;

    mount("tmpfs", &builder.stage, "tmpfs", PLAIN, c"mode=700").map_err(at(&builder.stage))?;
    // The view's folders get the modes of the real ones.
    let umask = rustix::process::umask(Mode::empty());
    let furnishing = builder.fill_top_layers(spec)?;
    builder.mount_all()?;
    rustix::process::umask(umask);
    let hosts_file = builder.mount_substitutes()?;
    if let Some(home) = &layout.home {
        let place = builder.stage.join("root").join(relative(home));
        bind(&setup.home, &place, WRITABLE)
            .and_then(|()| furnishing.carry_out(layout, spec, setup, &place))
            .map_err(at(home))?;
    }
    let uppers = builder.overlays.iter().filter(|_| !layout.is_live);
    let handles = uppers.map(|(_, upper)| open_dir(upper)).collect::<io::Result<_>>()?;
    // A job can neither call chroot nor have the capability, so it cannot leave.
    rustix::process::chroot(builder.in_root(Path::new("/")))?;
    rustix::process::chdir("/")?;
    let has_changes = !layout.is_live && !spec.only_reads;
    Ok(Entered {
        overlays: if has_changes { builder.overlays } else { Vec::new() },
        uppers: handles,
        hosts_file,
    })
}

impl ViewBuilder<'_> {
    /// Where `path` is built. What lies in the home is moved to its place in the end.
    fn in_root(&self, path: &Path) -> PathBuf {
        match self.below_own_home(path) {
            Some(rest) => self.stage.join("home").join(rest),
            None => self.stage.join("root").join(relative(path)),
        }
    }

    fn below_own_home<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.strip_prefix(self.layout.home.as_ref()?)
            .ok()
            .filter(|rest| !rest.as_os_str().is_empty())
    }

    /// Where `path` lies in the top layer of the overlay around it. `None` within a bind.
    fn in_top_layer(&self, path: &Path) -> Option<PathBuf> {
        let above = path.parent().unwrap_or(path);
        let is_bound = match self.layout.shown_at(above) {
            None if self.below_own_home(path).is_some() => return Some(self.in_root(path)),
            None => self.layout.unlisted.iter().any(|dir| above.starts_with(dir)),
            Some(shown) => matches!(shown, Shown::ReadOnly | Shown::Writable),
        };
        let (index, (root, _)) =
            self.overlays.iter().enumerate().rfind(|(_, (root, _))| above.starts_with(root))?;
        Some(self.stage.join(index.to_string()).join(path.strip_prefix(root).ok()?))
            .filter(|_| !is_bound)
    }

    /// Makes a directory and those above it, each with the mode of the real one.
    fn make_dir(&self, path: &Path) -> io::Result<()> {
        let is_new =
            |place: &PathBuf| self.made.borrow_mut().insert(place.clone().into_os_string());
        let Some(place) = self.in_top_layer(path).filter(is_new) else { return Ok(()) };
        if let Some(parent) =
            path.parent().filter(|parent| self.overlays.iter().all(|(root, _)| root != parent))
        {
            self.make_dir(parent)?;
        }
        make_dir_like(&place, &inside(path))
            .or_else(|error| if place.symlink_metadata().is_ok() { Ok(()) } else { Err(error) })
    }

    /// Has `create` make something in the top layer, unless that place is taken.
    fn make(&self, path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let Some(place) = self.in_top_layer(path).filter(|place| place.symlink_metadata().is_err())
        else {
            return Ok(());
        };
        if place.ancestors().take_while(|above| *above != self.stage).any(Path::is_symlink) {
            return Ok(());
        }
        self.make_dir(path.parent().unwrap_or(path)).and_then(|()| create(&place)).map_err(at(path))
    }

    fn make_mount_point(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            self.make_dir(path).map_err(at(path))
        } else {
            self.make(path, |place| File::create(place).map(drop))
        }
    }

    /// Gives what goes into the home instead.
    fn fill_top_layers(&self, spec: &SandboxSpec) -> io::Result<Furnishing> {
        let (layout, home) = (self.layout, &spec.files.home);
        let numbers = (0..self.overlays.len()).map(|index| index.to_string());
        numbers
            .chain(["root".into(), "home".into()])
            .try_for_each(|name| fs::create_dir(self.stage.join(name)))?;
        let folders = layout
            .own
            .iter()
            .chain(&layout.unlisted)
            .chain(&layout.for_late_mounts)
            .chain(&layout.foreign_folders)
            .cloned();
        let others = ["/proc".into(), "/dev/pts".into()]
            .into_iter()
            .chain((!layout.is_live).then(|| outside(home)));
        folders.chain(others).try_for_each(|dir| self.make_dir(&dir))?;
        let (mut furnishing, mut links) = (Furnishing::default(), Vec::new());
        for (tree, shown) in &layout.trees {
            let in_home = self
                .below_own_home(tree)
                .filter(|_| tree.parent().is_some_and(|dir| layout.shown_at(dir).is_none()));
            match (tree.read_link(), shown) {
                (Ok(target), _) => links.push((tree.clone(), target)),
                (_, Shown::Copy) => self.make_copy(
                    tree,
                    &if in_home.is_some() { outside(tree) } else { tree.clone() },
                )?,
                _ => {
                    self.make_mount_point(tree)?;
                    furnishing
                        .trees
                        .extend(in_home.map(|rest| (rest.to_owned(), self.in_root(tree))));
                }
            }
        }
        layout.own_secrets.iter().try_for_each(|secret| self.make_copy(secret, secret))?;
        devices()
            .chain(layout.closed.iter().chain(&layout.emptied).map(PathBuf::as_path))
            .try_for_each(|path| self.make_mount_point(path))?;
        let device_links =
            DEVICE_LINKS.iter().map(|(link, target)| (PathBuf::from(link), PathBuf::from(target)));
        let shown_caches =
            spec.files.caches.iter().filter(|cache| layout.shown_at(&cache.real).is_some());
        let moved = spec
            .home_links
            .iter()
            .map(|(relative, target)| (home.join(relative), target.clone()))
            .chain(shown_caches.map(|cache| (home.join(&cache.in_home), cache.real.clone())))
            .filter(|(link, target)| link != target);
        let others =
            device_links.chain(spec.links.clone()).chain(self.links_into_view(home)).chain(moved);
        for (link, target) in
            links.into_iter().chain(others.filter(|(link, _)| layout.shown_at(link).is_none()))
        {
            match self.below_own_home(&link) {
                Some(rest) => furnishing.links.push((rest.to_owned(), target)),
                None => self.make(&link, |place| symlink(target, place))?,
            }
        }
        Ok(furnishing)
    }

    fn make_copy(&self, real: &Path, path: &Path) -> io::Result<()> {
        self.make(path, |place| copy_file(&Entry::at(real)?, &Entry::at(place)?))
    }

    /// People reach what is granted through links at the top of the disk and of their home.
    fn links_into_view(&self, home: &Path) -> Vec<(PathBuf, PathBuf)> {
        let entries = [Path::new("/"), home]
            .into_iter()
            .flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
        let links = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path());
        let leads_in = |(_, end): &(PathBuf, PathBuf)| {
            self.layout.shown_at(end).is_some()
                || self
                    .layout
                    .trees
                    .keys()
                    .chain(&self.layout.own)
                    .any(|tree| tree.starts_with(end))
        };
        links.map(|link| (link.clone(), real_path(&link))).filter(leads_in).collect()
    }

    fn mount_all(&self) -> io::Result<()> {
        if self.layout.is_live {
            self.bind(&self.stage.join("0"), Path::new("/"), READ_ONLY | libc::MOUNT_ATTR_NODEV)?;
        } else {
            self.mount_overlay(0)?;
        }
        for dir in &self.layout.unlisted {
            self.bind(
                &inside(dir),
                dir,
                READ_ONLY | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOEXEC,
            )?;
        }
        for (tree, shown) in self.layout.trees.iter().filter(|(tree, _)| !tree.is_symlink()) {
            match (shown, self.overlays.iter().position(|(root, _)| root == tree)) {
                (_, Some(index)) => self.mount_overlay(index)?,
                (Shown::ReadOnly, _) => {
                    self.bind(tree, tree, READ_ONLY | libc::MOUNT_ATTR_NODEV)?
                }
                (Shown::Writable, _) if self.layout.caches.contains_key(tree) => {
                    // Not every file system can lie below an overlay.
                    self.mount_cache(tree)
                        .or_else(|_| self.bind(tree, tree, READ_ONLY | libc::MOUNT_ATTR_NODEV))?
                }
                (Shown::Writable, _) => self.bind(tree, tree, WRITABLE)?,
                _ => {}
            }
        }
        devices().try_for_each(|device| self.bind(device, device, READ_ONLY))?;
        self.mount_stand_ins()?;
        let (proc, terminals) =
            (self.in_root(Path::new("/proc")), self.in_root(Path::new("/dev/pts")));
        let flags = PLAIN | MountFlags::NOEXEC | MountFlags::RDONLY;
        mount("proc", &proc, "proc", flags, c"hidepid=ptraceable")
            .map_err(at(Path::new("/proc")))?;
        mount(
            "devpts",
            &terminals,
            "devpts",
            MountFlags::NOSUID | MountFlags::NOEXEC,
            c"newinstance,ptmxmode=600",
        )
        .map_err(at(Path::new("/dev/pts")))
    }

    fn mount_stand_ins(&self) -> io::Result<()> {
        let is_in_bind = |path: &&PathBuf| {
            self.layout.trees.contains_key(*path) || self.in_top_layer(path).is_none()
        };
        let mut stand_ins: Vec<_> =
            self.layout.emptied.iter().filter(is_in_bind).map(|path| (path, 0o400)).collect();
        stand_ins.extend(self.layout.closed.iter().map(|path| (path, 0)));
        for (index, (path, mode)) in stand_ins.into_iter().enumerate() {
            let source = self.stage.join(format!("stand-in{index}"));
            if path.is_dir() {
                fs::create_dir(&source)?;
            } else if self.layout.own_secrets.contains(path) {
                copy_file(&Entry::at(path)?, &Entry::at(&source)?)?;
            } else {
                fs::write(&source, "")?;
            }
            // git lists every directory of the project, and an empty one tells nothing.
            fs::set_permissions(
                &source,
                Permissions::from_mode(if path.is_dir() { 0o500 } else { mode }),
            )?;
            self.bind(&source, path, READ_ONLY)?;
        }
        Ok(())
    }

    /// Gives the one for `/etc/hosts`, open to add to.
    fn mount_substitutes(&self) -> io::Result<Option<File>> {
        let mut hosts_file = None;
        let in_proc = self.layout.closed_in_proc.iter().map(|file| (file, &[][..]));
        let substitutes =
            self.layout.substitutes.iter().map(|(path, content)| (path, &content[..]));
        for (index, (path, content)) in substitutes.chain(in_proc).enumerate() {
            let source = self.stage.join(format!("substitute{index}"));
            let mut file = File::create(&source)?;
            file.write_all(content)?;
            self.bind(&source, path, READ_ONLY)?;
            if path.ends_with("hosts") {
                hosts_file = Some(file);
            }
        }
        Ok(hosts_file)
    }

    fn bind(&self, source: &Path, path: &Path, attributes: u64) -> io::Result<()> {
        bind(source, &self.in_root(path), attributes).map_err(at(path))
    }

    fn mount_overlay(&self, index: usize) -> io::Result<()> {
        let Some((root, upper)) = self.overlays.get(index) else { return Ok(()) };
        let work = upper.with_file_name(format!("work{index}"));
        make_dir_like(upper, root).and_then(|()| fs::create_dir(&work))?;
        let mut lower = vec![open_dir(&self.stage.join(index.to_string()))?];
        if index > 0 {
            lower.push(open_dir(root)?);
        }
        self.mount_layers(root, &lower, upper, &work)
    }

    fn mount_cache(&self, cache: &Path) -> io::Result<()> {
        let Some(upper) = self.layout.caches.get(cache) else { return Ok(()) };
        let work = self.call_dir.join(upper.file_name().unwrap_or_default()).with_extension("work");
        fs::create_dir_all(upper).and_then(|()| fs::create_dir(&work))?;
        self.mount_layers(cache, &[open_dir(cache)?], upper, &work)
    }

    fn mount_layers(
        &self,
        root: &Path,
        lower: &[OwnedFd],
        upper: &Path,
        work: &Path,
    ) -> io::Result<()> {
        let (upper, work) = (open_dir(upper)?, open_dir(work)?);
        let name = |dir: &OwnedFd| format!("/proc/self/fd/{}", dir.as_raw_fd());
        let lower_names = lower.iter().map(name).collect::<Vec<_>>().join(":");
        let options = format!(
            "lowerdir={lower_names},upperdir={},workdir={},userxattr,volatile,index=off,xino=off",
            name(&upper),
            name(&work)
        );
        mount("overlay", self.in_root(root), "overlay", PLAIN, CString::new(options)?.as_c_str())
            .map_err(|errno| {
                io::Error::other(format!(
                    "no overlay can be mounted on {} ({errno})",
                    root.display()
                ))
            })
    }
}

fn bind(source: &Path, place: &Path, attributes: u64) -> io::Result<()> {
    mount_bind_recursive(source, place)?;
    Ok(sys::set_mount_attributes(CWD, &CString::new(place.as_os_str().as_bytes())?, attributes)?)
}

/// Whether an overlay can have `project` below it. Call it in namespaces that are then left.
pub(super) fn try_overlay(project: Option<&Path>) -> io::Result<()> {
    let stage = Path::new("/sys");
    let lower = open_dir(project.unwrap_or(Path::new("/usr")))?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount("proc", "/proc", "proc", PLAIN | MountFlags::NOEXEC, c"hidepid=ptraceable")
        .map_err(at(Path::new("/proc")))?;
    mount("tmpfs", stage, "tmpfs", PLAIN, c"mode=700")?;
    let options =
        CString::new(format!("lowerdir=/sys:/proc/self/fd/{},userxattr", lower.as_raw_fd()))?;
    mount("overlay", stage, "overlay", PLAIN, options.as_c_str()).map_err(|errno| {
        io::Error::other(format!(
            "no overlay can be mounted on the project, which may hold a mount ({errno})"
        ))
    })
}

fn devices<'a>() -> impl Iterator<Item = &'a Path> {
    DEVICES.iter().map(Path::new).filter(|device| device.exists())
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn open_dir(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

/// An overlay shows the mode of the topmost directory.
fn make_dir_like(place: &Path, real: &Path) -> io::Result<()> {
    let mode = real.metadata().map_or(0o755, |found| found.mode() & 0o3777 | 0o700);
    fs::DirBuilder::new().mode(mode).create(place)?;
    // mkdir takes no set-group-ID bit.
    if mode & 0o2000 == 0 {
        Ok(())
    } else {
        fs::set_permissions(place, Permissions::from_mode(mode))
    }
}

fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> io::Error {
    move |cause| io::Error::other(format!("{}: {}", path.display(), cause.into()))
}
