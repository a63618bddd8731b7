//! Compiles the table of [`super::syscalls`] into a classic BPF filter, and installs it.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use rustix::io::Errno;

use super::checked;

/// Without `WAIT_KILLABLE_RECV` a signal could restart a call that the supervisor has carried out.
pub(super) const FLAGS: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

/// What happens to a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Allow,
    /// The supervisor answers it.
    Notify,
    /// It returns this error number. Zero pretends success.
    Fail(i32),
    If {
        argument: u32,
        test: Test,
        then: &'static Action,
        otherwise: &'static Action,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    /// Of the low 32 bits, which is all that the kernel reads of an `int`.
    HasAnyBit(u32),
    IsOneOf(&'static [u32]),
    /// Of all 64 bits.
    IsNull,
}

/// Calls that are not in `table`, the x32 ABI's among them, get ENOSYS, as on an older kernel.
pub(super) fn compile(mut table: Vec<(i64, Action)>) -> Vec<sock_filter> {
    let unknown = Action::Fail(libc::ENOSYS);
    table.sort_by_key(|(number, _)| *number);
    let mut ranges = vec![(0, unknown)];
    for (number, action) in table {
        let number = number as u32;
        ranges.pop_if(|(start, _)| *start == number);
        if ranges.last().is_none_or(|(_, last)| *last != action) {
            ranges.push((number, action));
        }
        ranges.push((number + 1, unknown));
    }
    let mut program = vec![load(ARCH_OFFSET)];
    let native = [vec![load(NUMBER_OFFSET)], search(&ranges)].concat();
    program.extend(branch(
        BPF_JEQ,
        AUDIT_ARCH_X86_64,
        native,
        vec![finish(libc::SECCOMP_RET_KILL_PROCESS)],
    ));
    program
}

/// A binary search over ranges of call numbers, each given by its start.
fn search(ranges: &[(u32, Action)]) -> Vec<sock_filter> {
    match ranges.split_at(ranges.len() / 2) {
        ([], [(_, action), ..]) => act(action),
        (low, high) => branch(BPF_JGE, high[0].0, search(high), search(low)),
    }
}

fn act(action: &Action) -> Vec<sock_filter> {
    let (offset, test, then, otherwise) = match *action {
        Action::Allow => return vec![finish(libc::SECCOMP_RET_ALLOW)],
        Action::Notify => return vec![finish(libc::SECCOMP_RET_USER_NOTIF)],
        Action::Fail(errno) => return vec![finish(libc::SECCOMP_RET_ERRNO | errno as u32)],
        Action::If { argument, test, then, otherwise } => {
            (ARGUMENTS_OFFSET + 8 * argument, test, act(then), act(otherwise))
        }
    };
    let tested = match test {
        Test::HasAnyBit(mask) => branch(BPF_JSET, mask, then, otherwise),
        Test::IsOneOf(values) => {
            let to_then = |index: usize| (values.len() - 1 - index + otherwise.len()) as u8;
            let tests = values.iter().enumerate().map(|(index, value)| {
                instruction(BPF_JMP | BPF_JEQ | BPF_K, *value, to_then(index), 0)
            });
            [tests.collect(), otherwise, then].concat()
        }
        Test::IsNull => {
            let high =
                [vec![load(offset + 4)], branch(BPF_JEQ, 0, then, otherwise.clone())].concat();
            branch(BPF_JEQ, 0, high, otherwise)
        }
    };
    [vec![load(offset)], tested].concat()
}

/// Each side ends in a return. A conditional jump reaches only 255 instructions.
fn branch(
    comparison: u32,
    operand: u32,
    then: Vec<sock_filter>,
    otherwise: Vec<sock_filter>,
) -> Vec<sock_filter> {
    let test =
        |if_true, if_false| instruction(BPF_JMP | comparison | BPF_K, operand, if_true, if_false);
    let head = match u8::try_from(otherwise.len()) {
        Ok(distance) => vec![test(distance, 0)],
        Err(_) => vec![test(0, 1), instruction(BPF_JMP | BPF_JA, otherwise.len() as u32, 0, 0)],
    };
    [head, otherwise, then].concat()
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn finish(verdict: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, verdict, 0, 0)
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// Gives the descriptor on which the notifications arrive. A forked child may call it.
pub(super) fn install(filter: &[sock_filter]) -> Result<OwnedFd, Errno> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: `program` points at `len` instructions, which the kernel only reads, during the call.
    let listener = checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, FLAGS, &raw const program)
    })?;
    // SAFETY: with NEW_LISTENER the result is a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}
