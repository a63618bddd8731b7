//! Changes of mode, owner and times. Landlock does not see them, so none is left to the kernel.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, UTIME_NOW};
use rustix::io::Errno;
use skillcage_base::Last;
use skillcage_files::{Attribute, Entry, Operation, set_attribute, set_attribute_of};

use super::super::listener::SyscallResult;
use super::super::syscall::{self, PathArgument, TimeUnit};
use super::paths::is_named;
use super::places::Place;
use super::request::{Answered, BrokeredCall};

impl BrokeredCall<'_> {
    pub(super) fn set_attribute(
        &self,
        argument: PathArgument,
        flags: AtFlags,
        argument_of_change: syscall::AttributeArgument,
    ) -> Answered {
        let change = match argument_of_change {
            syscall::AttributeArgument::Mode(mode) => Attribute::Mode(mode.bits()),
            syscall::AttributeArgument::Owner { user, group } => Attribute::Owner(user, group),
            syscall::AttributeArgument::Times(address, unit) => {
                Attribute::Times(self.read_times(address, unit)?)
            }
        };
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
            return Ok(SyscallResult::Done);
        }
        self.begin_change()?;
        match (self.place_of(path), &self.sandbox.private_view) {
            (Place::Real(real), _) => {
                self.perform(
                    &Operation::SetAttribute { path: real.as_path().into(), attribute: change },
                    &[(path, &real)],
                )?;
            }
            (place, view) => {
                let path = self.prepared_path_in_view(place, path);
                view.iter().try_for_each(|view| {
                    self.check_writable(view, &path).and_then(|()| self.adopt_foreign_file(&path))
                })?;
                set_attribute(&Entry::at(&path)?, change)?;
            }
        }
        Ok(SyscallResult::Done)
    }

    fn change_descriptor(&self, descriptor: i32, change: Attribute) -> Answered {
        let path = self.behind_draft(self.task.descriptor_path(descriptor)?);
        if is_named(&path) {
            return self.change_path(&path, change);
        }
        // A file without any name is nobody else's.
        let link = self.task.entry(&format!("fd/{descriptor}"));
        let file =
            File::from(rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.nlink() == 0 {
            Ok(set_attribute_of(&file, change).map(|()| SyscallResult::Done)?)
        } else {
            Err(Errno::PERM.into())
        }
    }

    fn read_times(&self, address: u64, unit: TimeUnit) -> Result<[(i64, i64); 2], Errno> {
        let mut words = [[0; 8]; 4];
        if address != 0 {
            let count = if unit == TimeUnit::Seconds { 2 } else { 4 };
            self.task.read(address, words.split_at_mut(count).0.as_flattened_mut())?;
        }
        let [a, b, c, d] = words.map(i64::from_ne_bytes);
        Ok(match unit {
            _ if address == 0 => [(0, UTIME_NOW); 2],
            TimeUnit::Seconds => [(a, 0), (b, 0)],
            TimeUnit::Microseconds => [(a, b.saturating_mul(1000)), (c, d.saturating_mul(1000))],
            TimeUnit::Nanoseconds => [(a, b), (c, d)],
        })
    }
}
