//! Keeps calls that name a process, and the files of `/proc`, within the job.

use std::collections::HashMap;
use std::path::Path;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{Pid, getpgid};

use super::super::listener::SyscallResult;
use super::super::tree::lock;
use super::request::{Answered, BrokeredCall};
use skillcage_files::FileRefusal;
use skillcage_grants::{Denial, FileReason};

impl BrokeredCall<'_> {
    /// A process id is a register, so the kernel may continue.
    pub(super) fn act_on_process(&self, id: i32, if_exited: SyscallResult) -> Answered {
        let tree = lock(&self.broker.state.tree);
        if id == 0 || tree.tasks.contains(&id) {
            Ok(SyscallResult::Continue)
        } else if !Path::new(&format!("/proc/{id}")).exists() {
            Err(Errno::SRCH.into())
        } else if tree.exited.contains(&id) {
            Ok(if_exited)
        } else {
            drop(tree);
            self.note(Denial::OtherProcess);
            Err(Errno::PERM.into())
        }
    }

    /// Programs try many calls that they can do without, so it is reported only if this process then fails.
    pub(super) fn refuse_call(&self, name: &'static str, errno: Errno) -> Answered {
        let program = self.task.argv_text().into_iter().next().unwrap_or_default();
        let denial = Denial::SystemCall { name: name.into(), program };
        lock(&self.broker.state.tree).refused_calls.insert(self.task.process(), denial);
        Err(errno.into())
    }

    /// Threads share their umask, so what is known of any other may be outdated too.
    pub(super) fn set_umask(&self) -> Answered {
        lock(&self.broker.state.tree).umasks = Some(HashMap::new());
        Ok(SyscallResult::Continue)
    }

    /// `mode` without the bits of the calling thread's umask.
    pub(super) fn masked(&self, mode: Mode) -> Mode {
        let umasks = &mut lock(&self.broker.state.tree).umasks;
        let known = umasks
            .as_mut()
            .map(|umasks| *umasks.entry(self.task.0).or_insert_with(|| self.task.umask()));
        mode - known.unwrap_or(self.sandbox.umask)
    }

    /// Lets a signal reach only the job's own processes. As with `kill`, a negative id is a process group.
    pub(super) fn signal(&self, id: i32) -> Answered {
        if id >= 0 {
            return self.act_on_process(id, SyscallResult::Done);
        }
        // The job began a session of its own, so no outsider can be in a group with one of its processes.
        let is_in_group = |pid: &i32| {
            getpgid(Pid::from_raw(*pid))
                .is_ok_and(|group| Some(group.as_raw_nonzero().get()) == id.checked_neg())
        };
        match id != -1 && lock(&self.broker.state.tree).processes.iter().any(is_in_group) {
            true => Ok(SyscallResult::Continue),
            false => Err(Errno::SRCH.into()),
        }
    }

    /// The verdict on `/proc` itself and on the files of a process. `None` for any other path.
    pub(super) fn check_process_file(&self, path: &Path) -> Option<Result<(), FileRefusal>> {
        let mut parts = path.strip_prefix("/proc").ok()?.iter();
        let Some(first) = parts.next() else { return Some(Ok(())) };
        if first == "sysvipc" && self.sandbox.private_view.is_some() {
            return Some(Ok(()));
        }
        let id: i32 = first.to_str()?.parse().ok()?;
        let tree = lock(&self.broker.state.tree);
        let is_private = self.sandbox.private_view.is_some();
        Some(if tree.exited.contains(&id) || (is_private && !tree.tasks.contains(&id)) {
            Err(Errno::NOENT.into())
        } else if !tree.tasks.contains(&id) {
            Err(FileRefusal::Denied(Denial::OtherProcess))
        } else if parts.any(|part| part == "mem" || (part == "net" && !is_private)) {
            Err(FileRefusal::read(path)(FileReason::Reserved))
        } else {
            Ok(())
        })
    }
}
