//! arm64: its registers, and its way to restart a call. It has no older system calls.

use std::collections::HashMap;

use libc::{SYS_execve, c_long, user_regs_struct};

use super::super::sys::{self, TraceRequest};
use super::super::syscall::Syscall;
use super::super::task::Task;

pub(in super::super) const AUDIT_ARCH: u32 = 0xc000_00b7;
/// `fadvise64` and `sendfile`, which libc does not name for every C library.
pub(in super::super) const ALLOWED: &[c_long] = &[223, 71];
pub(in super::super) const OLDER_READS: Option<[c_long; 3]> = None;
pub(in super::super) const LINK_READS: &[c_long] = &[libc::SYS_readlinkat];
pub(in super::super) const BROKERED: &[c_long] = &[];
const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
/// Where a signal's frame keeps `x0` and `pc`: after `siginfo`, the head of `ucontext` and `fault_address`.
const SAVED_X0: u64 = 128 + 176 + 8;
const SAVED_PC: u64 = SAVED_X0 + 32 * 8;

pub(in super::super) fn decode(_: c_long, _: [u64; 6]) -> Option<Syscall> {
    None
}

pub(in super::super) fn stack_pointer(registers: &user_regs_struct) -> u64 {
    registers.sp
}

/// Makes a task that has just left a system call make another, `execve` with these arguments.
pub(in super::super) fn repeat_as_execve(
    registers: &mut user_regs_struct,
    [path, argv, env]: [u64; 3],
) {
    let [x0, x1, x2, _, _, _, _, _, x8, ..] = &mut registers.regs;
    (*x0, *x1, *x2, *x8) = (path, argv, env, SYS_execve.cast_unsigned());
    registers.pc = registers.pc.wrapping_sub(4);
}

/// This kernel decides on EINTR only after the stop, from what no tracer can change. So the task is
/// stepped into its handler, and the frame that it will return to is set back to the call.
#[derive(Default)]
pub(in super::super) struct Restarts(HashMap<i32, (u64, u64)>);

impl Restarts {
    /// How to go on from a stop for `signal`, so that an interrupted call that `is_wanted` starts again.
    pub(in super::super) fn deliver(
        &mut self,
        task: Task,
        signal: i32,
        is_wanted: fn(c_long) -> bool,
    ) -> TraceRequest {
        let Some(user_regs_struct { regs: [x0, _, _, _, _, _, _, _, x8, ..], pc, sp, .. }) =
            sys::registers(task.0)
        else {
            return TraceRequest::Resume { signal };
        };
        if let Some((call, argument)) = self.0.remove(&task.0).filter(|_| signal == libc::SIGTRAP) {
            let saved = |offset: u64| task.read_word(sp.wrapping_add(offset));
            if saved(SAVED_PC) == Ok(call.wrapping_add(4))
                && saved(SAVED_X0) == Ok(i64::from(-libc::EINTR).cast_unsigned())
            {
                let _ = task
                    .write(sp.wrapping_add(SAVED_X0), &argument.to_ne_bytes())
                    .and(task.write(sp.wrapping_add(SAVED_PC), &call.to_ne_bytes()));
            }
            return TraceRequest::Resume { signal: 0 };
        }
        let mut instruction = [0; 4];
        if is_wanted(x8.cast_signed())
            && task.read(pc, &mut instruction).is_ok()
            && instruction == SVC
            && has_handler(task, signal)
        {
            self.0.insert(task.0, (pc, x0));
            return TraceRequest::Step { signal };
        }
        TraceRequest::Resume { signal }
    }
}

/// Without one the kernel restarts the call by itself.
fn has_handler(task: Task, signal: i32) -> bool {
    let caught =
        task.field("status", "SigCgt:").and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    caught
        .and_then(|caught| caught.checked_shr(signal.cast_unsigned().wrapping_sub(1)))
        .is_some_and(|bits| bits & 1 == 1)
}
