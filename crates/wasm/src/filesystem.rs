//! Replaces each WASI call that takes a path, so that it goes through a [`HelperDisk`]. A preopened
//! directory cannot express hidden files or the new-files rule.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use rustix::fs::{AtFlags, OFlags, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;
use skillcage_base::{Last, resolve};
use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower, Resource};
use wasmtime_wasi::filesystem::{Descriptor, Dir, File};
use wasmtime_wasi::p2::ReaddirIterator;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, ErrorCode, MetadataHashValue,
    NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::{FsPerms, OpenMode};

use crate::disk::HelperDisk;
use crate::limits::MemoryBudget;

const INTERFACE: &str = "wasi:filesystem/types@0.2.12";

/// The start of the year 2000.
pub(crate) const FIXED_TIME: Duration = Duration::from_secs(946_684_800);

pub(crate) struct HostState {
    pub table: ResourceTable,
    pub view: PathMapping,
    pub wasi: WasiCtx,
    pub budget: MemoryBudget,
    pub has_real_clock: Arc<AtomicBool>,
}

impl WasiView for HostState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

type Handle = Resource<Descriptor>;

/// How a helper's paths map to the host's.
pub(crate) struct PathMapping {
    pub disk: HelperDisk,
    pub cwd: PathBuf,
    /// Fixed names for the private directories, whose real ones differ on each run.
    pub aliases: Vec<(&'static str, PathBuf)>,
    /// Absolute paths that the helper has been given.
    pub given: Vec<PathBuf>,
    /// What each open descriptor is. One that is not here is preopened.
    pub opened: HashMap<u32, (PathBuf, std::sync::Weak<std::fs::File>)>,
}

impl PathMapping {
    /// WASI has no current directory, and C libraries send `a/b` and `/a/b` alike. A path is absolute
    /// only if it lies under one that was given. If the current directory has that one too, it is refused.
    fn anchor(&self, path: &str) -> Result<PathBuf, Errno> {
        let absolute = Path::new("/").join(path);
        if let Some(real) = self
            .aliases
            .iter()
            .find_map(|(alias, real)| Some(real.join(absolute.strip_prefix(alias).ok()?)))
        {
            return Ok(real);
        }
        let is_here_too = |given: &Path| {
            given.parent().is_some()
                && self.cwd.parent().is_some()
                && given.strip_prefix("/").is_ok_and(|relative| self.cwd.join(relative).exists())
        };
        match self.given.iter().find(|given| absolute.starts_with(given)) {
            Some(given) if is_here_too(given) => Err(Errno::INVAL),
            Some(_) => Ok(absolute),
            None => Ok(self.cwd.join(path)),
        }
    }
}

impl HostState {
    fn path_of(&self, handle: &Handle) -> Option<&Path> {
        let (path, file) = self.view.opened.get(&handle.rep())?;
        // A number is used again once its descriptor is closed.
        (file.strong_count() > 0).then_some(path.as_path())
    }

    fn locate(&self, dir: &Handle, path: &str, flags: PathFlags) -> Result<PathBuf, Errno> {
        let whole =
            self.path_of(dir).map_or_else(|| self.view.anchor(path), |dir| Ok(dir.join(path)))?;
        let last =
            if flags.contains(PathFlags::SYMLINK_FOLLOW) { Last::Follow } else { Last::Keep };
        // Its links and times tell of other processes.
        let is_open = |path: &Path| !path.starts_with("/proc");
        let path = resolve(Path::new("/"), &whole, last, &mut |link| {
            link.read_link().ok().filter(|_| is_open(link))
        })?;
        if is_open(&path) { Ok(path) } else { Err(Errno::ACCESS) }
    }

    fn entry(&self, dir: &Handle, path: &str) -> Result<PathBuf, Errno> {
        self.locate(dir, path, PathFlags::empty())
    }

    fn open(
        &mut self,
        path: PathBuf,
        how: OpenFlags,
        access: DescriptorFlags,
    ) -> Result<Handle, Errno> {
        let writes = access.contains(DescriptorFlags::WRITE);
        let mut flags = match (access.contains(DescriptorFlags::READ), writes) {
            (true, true) => OFlags::RDWR,
            (false, true) => OFlags::WRONLY,
            (_, false) => OFlags::RDONLY,
        };
        let meanings = [
            (OpenFlags::CREATE, OFlags::CREATE),
            (OpenFlags::DIRECTORY, OFlags::DIRECTORY),
            (OpenFlags::EXCLUSIVE, OFlags::EXCL),
            (OpenFlags::TRUNCATE, OFlags::TRUNC),
        ];
        meanings.into_iter().for_each(|(asked, meant)| flags.set(meant, how.contains(asked)));
        let file = self.view.disk.open(&path, flags)?;
        let (descriptor, shared) = if file.metadata().map_err(errno)?.is_dir() {
            let dir = Dir::new(file, FsPerms::ReadOnly, OpenMode::READ, true);
            (Descriptor::Dir(dir.clone()), dir.dir)
        } else {
            let (perms, mode) = if writes {
                (FsPerms::ReadWrite, OpenMode::all())
            } else {
                (FsPerms::ReadOnly, OpenMode::READ)
            };
            let file = File::new(file, perms, mode, true);
            (Descriptor::File(file.clone()), file.file)
        };
        let handle = self.table.push(descriptor).map_err(|_| Errno::MFILE)?;
        self.view.opened.insert(handle.rep(), (path, std::sync::Arc::downgrade(&shared)));
        Ok(handle)
    }

    /// Sorted, since the file system's own order differs between copies of one tree.
    fn list(&mut self, dir: &Handle) -> Result<Resource<ReaddirIterator>, Errno> {
        let path = self.entry(dir, ".")?;
        self.view.disk.open(&path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let entry = |entry: std::fs::DirEntry| {
            Some(DirectoryEntry {
                type_: kind(entry.file_type().ok()?),
                name: entry.file_name().into_string().ok()?,
            })
        };
        let mut entries: Vec<_> =
            path.read_dir().map_err(errno)?.flatten().filter_map(entry).collect();
        entries.sort_by(|a, b| b.name.cmp(&a.name));
        self.budget.hold(entries.iter().map(held_bytes).sum()).map_err(|_| Errno::NOMEM)?;
        // The guest only ever hands this back, to the function below and to be dropped.
        Ok(Resource::new_own(self.table.push(entries).map_err(|_| Errno::MFILE)?.rep()))
    }
}

fn held_bytes(entry: &DirectoryEntry) -> usize {
    size_of_val(entry) + entry.name.len()
}

pub(crate) fn replace_in(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    let types = &mut linker.allow_shadowing(true).instance(INTERFACE)?;
    replace_lookups(types)?;
    replace_changes(types)?;
    replace_listings(types)
}

fn replace_lookups(types: &mut LinkerInstance<'_, HostState>) -> wasmtime::Result<()> {
    method(
        types,
        "open-at",
        |state,
         (dir, flags, path, how, access): (
            Handle,
            PathFlags,
            String,
            OpenFlags,
            DescriptorFlags,
        )| { state.open(state.locate(&dir, &path, flags)?, how, access) },
    )?;
    method(types, "stat-at", |state, (dir, flags, path): (Handle, PathFlags, String)| {
        Ok(stat(&metadata(&state.locate(&dir, &path, flags)?)?))
    })?;
    method(types, "metadata-hash-at", |state, (dir, flags, path): (Handle, PathFlags, String)| {
        Ok(identity(&state.locate(&dir, &path, flags)?))
    })?;
    method(types, "metadata-hash", |state, (file,): (Handle,)| {
        Ok(identity(state.path_of(&file).unwrap_or(&state.view.cwd)))
    })?;
    method(types, "readlink-at", |state, (dir, path): (Handle, String)| {
        state
            .entry(&dir, &path)?
            .read_link()
            .map_err(errno)?
            .into_os_string()
            .into_string()
            .map_err(|_| Errno::ILSEQ)
    })
}

fn replace_changes(types: &mut LinkerInstance<'_, HostState>) -> wasmtime::Result<()> {
    method(types, "create-directory-at", |state, (dir, path): (Handle, String)| {
        state.view.disk.make_dir(&state.entry(&dir, &path)?)
    })?;
    for (name, flags) in
        [("remove-directory-at", AtFlags::REMOVEDIR), ("unlink-file-at", AtFlags::empty())]
    {
        method(types, name, move |state, (dir, path): (Handle, String)| {
            state.view.disk.remove(&state.entry(&dir, &path)?, flags)
        })?;
    }
    method(
        types,
        "rename-at",
        |state, (dir, from, other_dir, to): (Handle, String, Handle, String)| {
            state.view.disk.rename(&state.entry(&dir, &from)?, &state.entry(&other_dir, &to)?)
        },
    )?;
    method(
        types,
        "link-at",
        |state, (dir, flags, from, other_dir, to): (Handle, PathFlags, String, Handle, String)| {
            state.view.disk.link(&state.locate(&dir, &from, flags)?, &state.entry(&other_dir, &to)?)
        },
    )?;
    method(types, "symlink-at", |state, (dir, target, path): (Handle, String, String)| {
        state.view.disk.symlink(Path::new(&target), &state.entry(&dir, &path)?)
    })?;
    method(
        types,
        "set-times-at",
        |state,
         (dir, flags, path, read, changed): (
            Handle,
            PathFlags,
            String,
            NewTimestamp,
            NewTimestamp,
        )| {
            state.view.disk.set_times(&state.locate(&dir, &path, flags)?, &times(read, changed))
        },
    )?;
    method(
        types,
        "set-times",
        |state, (file, read, changed): (Handle, NewTimestamp, NewTimestamp)| {
            state
                .view
                .disk
                .set_times(state.path_of(&file).ok_or(Errno::ACCESS)?, &times(read, changed))
        },
    )
}

fn replace_listings(types: &mut LinkerInstance<'_, HostState>) -> wasmtime::Result<()> {
    method(types, "read-directory", |state, (dir,): (Handle,)| state.list(&dir))?;
    types.func_wrap(
        "[method]directory-entry-stream.read-directory-entry",
        |mut store, (stream,): (Resource<ReaddirIterator>,)| {
            let entries: &mut Vec<DirectoryEntry> =
                store.data_mut().table.get_mut(&Resource::new_borrow(stream.rep()))?;
            let entry = entries.pop();
            if entries.len() * 2 < entries.capacity() {
                entries.shrink_to_fit();
            }
            store.data_mut().budget.release(entry.iter().map(held_bytes).sum());
            Ok((Ok::<_, ErrorCode>(entry),))
        },
    )?;
    types.resource(
        "directory-entry-stream",
        wasmtime::component::ResourceType::host::<ReaddirIterator>(),
        |mut store, rep| {
            let rest =
                store.data_mut().table.delete(Resource::<Vec<DirectoryEntry>>::new_own(rep))?;
            store.data_mut().budget.release(rest.iter().map(held_bytes).sum());
            Ok(())
        },
    )
}

fn method<P, R>(
    types: &mut LinkerInstance<'_, HostState>,
    name: &str,
    body: impl Fn(&mut HostState, P) -> Result<R, Errno> + Send + Sync + 'static,
) -> wasmtime::Result<()>
where
    P: ComponentNamedList + Lift + 'static,
    (Result<R, ErrorCode>,): ComponentNamedList + Lower + 'static,
{
    types.func_wrap(&format!("[method]descriptor.{name}"), move |mut store, parameters: P| {
        Ok((body(store.data_mut(), parameters)
            .map_err(|errno| ErrorCode::from(std::io::Error::from(errno))),))
    })
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn metadata(path: &Path) -> Result<Metadata, Errno> {
    path.symlink_metadata().map_err(errno)
}

/// Stands in for the inode number, and is the same in each run.
fn identity(path: &Path) -> MetadataHashValue {
    let lower = std::hash::BuildHasher::hash_one(
        &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default(),
        path,
    );
    MetadataHashValue { lower, upper: 0 }
}

fn kind(file_type: std::fs::FileType) -> DescriptorType {
    match file_type {
        _ if file_type.is_dir() => DescriptorType::Directory,
        _ if file_type.is_file() => DescriptorType::RegularFile,
        _ if file_type.is_symlink() => DescriptorType::SymbolicLink,
        _ => DescriptorType::Unknown,
    }
}

fn stat(metadata: &Metadata) -> DescriptorStat {
    let time = |seconds: i64, nanoseconds: i64| {
        Some(Datetime { seconds: seconds.try_into().ok()?, nanoseconds: nanoseconds as u32 })
    };
    DescriptorStat {
        type_: kind(metadata.file_type()),
        link_count: metadata.nlink(),
        size: metadata.len(),
        data_access_timestamp: time(metadata.atime(), metadata.atime_nsec()),
        data_modification_timestamp: time(metadata.mtime(), metadata.mtime_nsec()),
        status_change_timestamp: time(metadata.ctime(), metadata.ctime_nsec()),
    }
}

fn times(read: NewTimestamp, changed: NewTimestamp) -> Timestamps {
    let time = |new| match new {
        NewTimestamp::NoChange => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        NewTimestamp::Now => Timespec { tv_sec: FIXED_TIME.as_secs().cast_signed(), tv_nsec: 0 },
        NewTimestamp::Timestamp(time) => Timespec {
            tv_sec: time.seconds.cast_signed(),
            tv_nsec: (time.nanoseconds % 1_000_000_000).into(),
        },
    };
    Timestamps { last_access: time(read), last_modification: time(changed) }
}
