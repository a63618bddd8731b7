//! Changes of mode, owner and times. Landlock does not see them, so none is left to the kernel.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid, chmod, chownat,
    utimensat,
};
use rustix::io::Errno;

use super::super::listener::Answer;
use super::super::syscall::{Attribute, PathArgument, TimeUnit};

use super::paths::is_named;
use super::request::{Answered, Request};
use skillcage_base::Last;
use skillcage_files::Refusal;

impl Request<'_> {
    pub(super) fn set_attribute(
        &self,
        argument: PathArgument,
        flags: AtFlags,
        change: Attribute,
    ) -> Answered {
        let spelled =
            (argument.address != 0).then(|| self.task.read_path(argument.address)).transpose()?;
        let Some(spelled) = spelled
            .filter(|path| !(path.as_os_str().is_empty() && flags.contains(AtFlags::EMPTY_PATH)))
        else {
            return self.change_descriptor(argument.dir, change);
        };
        let last =
            if flags.contains(AtFlags::SYMLINK_NOFOLLOW) { Last::Keep } else { Last::Follow };
        let target = self.resolve(argument.dir, &spelled, last)?.ok_or(Errno::NOENT)?;
        self.change_path(&target.path, change)
    }

    fn change_path(&self, path: &Path, change: Attribute) -> Answered {
        if super::super::tree::lock(&self.broker.terminals).contains_key(path) {
            return Ok(Answer::Done);
        }
        let files = &self.sandbox.files;
        // `tar` and `cp -a` restore the directory that they unpack into. New files move its times anyway.
        let is_moot = |dir: Metadata| match change {
            Attribute::Mode(mode) => mode.bits() == dir.mode() & 0o7777,
            Attribute::Owner { .. } | Attribute::Times(..) => true,
        };
        self.begin_change()?;
        if let Some(view) = &self.sandbox.private_view {
            self.check_writable(view, path)?;
            return self
                .apply(&skillcage_files::Entry::at(path)?.open_existing(OFlags::PATH)?, change);
        }
        let mode = if let Attribute::Mode(mode) = change { mode } else { Mode::empty() };
        match files.open_for_metadata(path, mode) {
            Err(Refusal::Denied(_))
                if path
                    .symlink_metadata()
                    .is_ok_and(|metadata| metadata.is_dir() && is_moot(metadata)) =>
            {
                Ok(Answer::Done)
            }
            file => self.apply(&file?, change),
        }
    }

    fn change_descriptor(&self, descriptor: i32, change: Attribute) -> Answered {
        let path = self.task.descriptor_path(descriptor)?;
        if is_named(&path) {
            return self.change_path(&path, change);
        }
        // A file without any name is nobody else's.
        let link = self.task.entry(&format!("fd/{descriptor}"));
        let file =
            File::from(rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.nlink() == 0 {
            self.apply(&file, change)
        } else {
            Err(Errno::PERM.into())
        }
    }

    fn apply(&self, file: &File, change: Attribute) -> Answered {
        // This leads to the very file that was checked, and no further if that is a link.
        let pinned = format!("/proc/self/fd/{}", file.as_raw_fd());
        match change {
            Attribute::Mode(_) if file.metadata()?.is_symlink() => Err(Errno::OPNOTSUPP),
            // Never set-user-ID or set-group-ID.
            Attribute::Mode(mode) => chmod(pinned, mode - (Mode::SUID | Mode::SGID)),
            Attribute::Owner { user, group } => {
                let given = |id: u32| Some(id).filter(|&id| id != u32::MAX);
                match chownat(
                    file,
                    "",
                    given(user).map(Uid::from_raw),
                    given(group).map(Gid::from_raw),
                    AtFlags::EMPTY_PATH,
                ) {
                    // As root, `tar` takes this for a fault. The file stays root's, as with `--no-same-owner`.
                    Err(Errno::PERM | Errno::INVAL) if rustix::process::geteuid().is_root() => {
                        Ok(())
                    }
                    result => result,
                }
            }
            Attribute::Times(address, unit) => {
                utimensat(CWD, pinned, &self.read_times(address, unit)?, AtFlags::empty())
            }
        }?;
        Ok(Answer::Done)
    }

    fn read_times(&self, address: u64, unit: TimeUnit) -> Result<Timestamps, Errno> {
        let mut words = [[0; 8]; 4];
        if address != 0 {
            let count = if unit == TimeUnit::Seconds { 2 } else { 4 };
            self.task.read(address, words.split_at_mut(count).0.as_flattened_mut())?;
        }
        let [a, b, c, d] = words.map(i64::from_ne_bytes);
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let (last_access, last_modification) = match unit {
            _ if address == 0 => (time(0, UTIME_NOW), time(0, UTIME_NOW)),
            TimeUnit::Seconds => (time(a, 0), time(b, 0)),
            TimeUnit::Microseconds => {
                (time(a, b.saturating_mul(1000)), time(c, d.saturating_mul(1000)))
            }
            TimeUnit::Nanoseconds => (time(a, b), time(c, d)),
        };
        Ok(Timestamps { last_access, last_modification })
    }
}
