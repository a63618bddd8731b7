//! Turns a job's `execve` of one of the skill's WASM helpers into one of the program that runs helpers.
//!
//! The new call is the job's own, and passes every check again, so nothing here widens the sandbox.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::io::Errno;

use super::task::Task;
use super::{arch, sys};

/// The task's code may be using this much below its stack pointer.
const RED_ZONE: u64 = 256;
const MAX_ARGUMENTS: u64 = 2000;

/// A call that the broker has failed, and that the tracer makes again at the task's next stop.
pub(super) struct HelperCall {
    pub module: PathBuf,
    pub argv: u64,
    pub env: u64,
}

impl HelperCall {
    /// The new words are put on the task's stack.
    pub(super) fn repeat(&self, task: Task, runner: &[String]) -> Result<(), Errno> {
        let mut registers = sys::registers(task.0).ok_or(Errno::SRCH)?;
        let mut free = arch::stack_pointer(&registers).wrapping_sub(RED_ZONE);
        let mut push = |bytes: &[u8]| {
            free = free.wrapping_sub(bytes.len() as u64) & !0xf;
            task.write(free, bytes).map(|()| free)
        };
        let words = runner.iter().map(String::as_bytes).chain([self.module.as_os_str().as_bytes()]);
        let mut pointers =
            words.map(|word| push(&[word, b"\0"].concat())).collect::<Result<Vec<_>, _>>()?;
        let program = *pointers.first().ok_or(Errno::NOEXEC)?;
        for index in 1..=MAX_ARGUMENTS {
            pointers.push(task.read_word(self.argv.wrapping_add(8 * index))?);
            if pointers.last() == Some(&0) {
                let argv = push(
                    &pointers.iter().flat_map(|pointer| pointer.to_ne_bytes()).collect::<Vec<_>>(),
                )?;
                arch::repeat_as_execve(&mut registers, [program, argv, self.env]);
                return sys::set_registers(task.0, &registers);
            }
        }
        Err(Errno::TOOBIG)
    }
}
